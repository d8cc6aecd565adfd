import pandas as pd
import pytest

import sakiko_jax as sj
from sakiko_jax.cli import main
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies.repair.verdicts import words
from tests.studies.repair.verdicts.logs import CHANNEL, log_of


def test_a_frozen_plan_fixes_the_certified_thresholds(tmp_path):
    keys = f"channels.primary={CHANNEL}", "licence.binding=certified", "licence.worth=50"
    freeze = ["freeze", "own_log", "--workdir", str(tmp_path), *(f"--config.{k}" for k in keys)]
    assert main([*freeze[:-1], "--config.licence.worth=0.5"]) == 2
    assert main(freeze) == 0
    result = sj.adjudicate(log_of(), plan=tmp_path)
    assert (result["licence"], result["failed"]) == ("certified", ["worth"])


def test_a_frozen_plan_fixes_the_terms_and_counts_the_logs(tmp_path):
    settings = f"--config.channels.primary={CHANNEL}", "--config.licence.min_errors=100"
    assert main(["freeze", "own_log", "--workdir", str(tmp_path), *settings]) == 0
    result = sj.adjudicate(log_of(), plan=tmp_path)
    assert (result["preregistered"], result["failed"], result["logs_judged"]) == (
        True,
        ["support"],
        1,
    )
    assert sj.adjudicate(log_of()[::-1], plan=tmp_path)["logs_judged"] == 1
    assert sj.adjudicate(log_of(39), plan=tmp_path)["logs_judged"] == 2
    with pytest.raises(sj.InputError, match="fixes the licence as paper"):
        sj.adjudicate(log_of(), licence="strict", plan=tmp_path)
    assert sj.verify(tmp_path) == []


def test_a_runs_records_adjudicate_to_its_own_result(audit):
    workdir, result = audit
    again = sj.adjudicate(workdir / "records", "cannot_answer:tool_call")
    assert again["channels"] == result["channels"]


def frozen(workdir):
    channel = f"--config.channels.primary={CHANNEL}"
    assert main(["freeze", "own_log", "--workdir", str(workdir), channel]) == 0
    return lambda log: sj.adjudicate(log, plan=workdir)


def test_a_change_to_any_field_makes_another_log(tmp_path):
    judge = frozen(tmp_path)
    log = log_of().assign(group=lambda rows: rows["id"], arm_role=None, text="")
    assert "Exploratory" not in words.headline(judge(log))
    cell = (log["id"] == "290") & (log["arm"] == "real")
    changes = {"id": "x", "arm": "zero", "gold": "ask", "baseline": "ask", "prediction": "ask"}
    changes |= {"fired": True, "group": "291"}
    logs = [log.assign(**{name: log[name].mask(cell, value)}) for name, value in changes.items()]
    logs.append(log.assign(arm_role=log["arm_role"].mask(log["arm"] == "random_3", "control")))
    assert [judge(changed)["logs_judged"] for changed in logs] == list(range(2, 10))
    same = judge(log.assign(text="other", arm_role=log["arm"].str.split("_").str[0]))
    assert same["logs_judged"] == 9
    assert "Exploratory: this plan has judged 9 logs" in words.headline(same)


def test_a_log_that_an_earlier_release_noted_is_not_counted_twice(tmp_path):
    frozen(tmp_path / "new")(log_of())
    entries = RunFolder(tmp_path / "new").ledger.entries()
    judge, old = frozen(tmp_path / "old"), RunFolder(tmp_path / "old")
    with old.writing():
        old.note("adjudicated", log=entries[-1]["log"])
    assert [judge(log)["logs_judged"] for log in (log_of(), log_of(exposed=7))] == [1, 2]
    assert judge(log_of().assign(group="one"))["logs_judged"] == 3


def test_a_channel_that_the_run_did_not_set_out_to_test_is_exploratory(audit):
    records = audit[0] / "records"
    other = sj.adjudicate(records, "request_for_info:tool_call")
    assert other["exploratory"] and "not the channel that its run" in words.headline(other)
    assert not sj.adjudicate(pd.read_parquet(records), "request_for_info:tool_call")["exploratory"]


def test_a_headline_says_when_the_channel_may_have_come_from_the_rows():
    assert "Exploratory: no channel was named" in words.headline(sj.adjudicate(log_of()))
    assert "Exploratory, unless the channel" in words.headline(sj.adjudicate(log_of(), CHANNEL))
    assert "Exploratory" not in words.headline(sj.adjudicate(log_of(), licence="certified"))
