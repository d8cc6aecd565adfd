"""Where an arm's role comes from: a run's own arms, the column `arm_role`, or the arm's name."""

import pandas as pd
import pytest

import sakiko_jax as sj
from sakiko_jax.studies.arms import Arm, Role
from sakiko_jax.studies.repair.verdicts import log
from sakiko_jax.studies.repair.verdicts.assessment import assess
from sakiko_jax.studies.repair.verdicts.terms import Terms
from tests.studies.repair.verdicts.logs import CHANNEL, cli, log_of


def with_twin(name):
    """The admitted log, with one more arm that does just what the real one does."""
    frame = log_of()
    return pd.concat([frame, frame.query("arm == 'real'").assign(arm=name)], ignore_index=True)


def families(result):
    return {arm["name"]: arm["family"] for arm in result["arms"]}


@pytest.mark.parametrize(
    ("name", "family"),
    [("random_x", "random"), ("shuffled", "shuffled"), ("randomised", None), ("zero_x", None)],
)
def test_by_default_the_name_gives_the_role(name, family):
    result = sj.adjudicate(with_twin(name), CHANNEL)
    assert families(result)[name] == family
    assert result["verdict"] == ("DECLINE" if family == "random" else "ADMIT")


def test_a_runs_control_is_no_null_whatever_its_name():
    coded = log.code(with_twin("random_x"), ["NA", "None"], [Arm("random_x", Role.CONTROL)])
    result = assess(coded, [(0, 1)], Terms(sj.stats.Rules(), "paper", False, zero_arm=True))
    assert (result["p_value"], families(result)["random_x"]) == (1 / 20, None)


def test_a_role_on_one_row_is_the_whole_arms_and_other_arms_go_by_name():
    frame = with_twin("random_x")
    frame.loc[frame.index[-1], "Arm Role"] = " Control"
    result = sj.adjudicate(frame, CHANNEL)
    assert (result["verdict"], result["p_value"]) == ("ADMIT", 1 / 20)


def test_with_roles_arms_may_have_any_names(tmp_path):
    named = log_of(broken=1).assign(day="1")
    renamed = named.assign(arm="a " + named["arm"], arm_role=named["arm"].str.partition("_")[0])
    renamed["fired"] = named["fired"].where(named["arm"] == "real")
    result = sj.adjudicate(renamed, CHANNEL, by="day", report=tmp_path / "r.html")
    assert result | {"arms": None} == sj.adjudicate(named, CHANNEL, by="day") | {"arms": None}
    assert "Broken rows: 1" in (tmp_path / "r.html").read_text()


def test_every_zero_arm_must_reproduce_the_baseline():
    frame = with_twin("zz")
    result = sj.adjudicate(frame.assign(arm_role=frame["arm"].map({"zz": "zero"})), CHANNEL)
    assert (result["verdict"], result["failed"]) == ("VOID", ["zero_arm"])


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        (["", "placebo", ""], "log.csv: the arm 'b' has the unknown arm_role 'placebo'. Use one"),
        (
            ["", "zero", "random"],
            "data row 3: the arm 'b' has the arm_role 'random' here and 'zero'",
        ),
        (["", "real", ""], "The arms b, real all have the role 'real'"),
        (["control", "", ""], "no arm with the role 'real'"),
    ],
    ids=["unknown", "two for an arm", "two real arms", "no real arm"],
)
def test_bad_roles_are_refused(tmp_path, capsys, roles, message):
    columns = {"id": [1, 1, 2], "arm": ["real", "b", "b"], "arm_role": roles}
    frame = pd.DataFrame(columns).assign(gold="x", baseline="y", prediction="x")
    frame.to_csv(tmp_path / "log.csv", index=False)
    code, text = cli(capsys, "adjudicate", tmp_path / "log.csv")
    assert code == 2
    assert message in " ".join(text.split())


def test_two_tables_are_one_real_arm_whatever_roles_they_list():
    before = pd.DataFrame({"id": [1], "gold": "x", "prediction": "y", "arm_role": "control"})
    result = sj.adjudicate(sj.pair_logs(before, before.assign(prediction="x")))
    assert result["counts"]["fixed"] == 1
