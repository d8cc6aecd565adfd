import pytest

import sakiko_jax as sj
from sakiko_jax.cli import main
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
