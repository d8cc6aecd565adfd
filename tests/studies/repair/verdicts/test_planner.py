import sakiko_jax as sj
from sakiko_jax.cli import main
from sakiko_jax.studies.repair.verdicts.result import SamplePlan
from tests.studies.repair.verdicts.logs import CHANNEL, cli, log_of
from tests.typed import assert_typed


def test_a_decline_on_intervals_says_how_many_rows_would_do():
    log = log_of(37, 27, 124, 214, 50, 1)
    result = sj.adjudicate(log, CHANNEL)
    assert result["failed"] == ["gain_interval", "hit_interval"]
    assert 250 < result["rows_needed"] * 64 / 338 < 380
    planned = sj.plan(log, CHANNEL)
    assert_typed(planned, SamplePlan)
    assert planned["paper"]["rows"] == result["rows_needed"]
    assert (
        result["certified"]["groups_needed"] < planned["certified"]["rows"] < result["rows_needed"]
    )


def test_the_planner_needs_its_rates(capsys):
    assert "exposure, harm" in cli(capsys, "plan", "--hit=0.7", "--exit=0.5")[1]
    assert main(["plan", "--hit=0.73", "--exit=0.6", "--exposure=0.3", "--harm=0.1"]) == 0
    assert "would not satisfy the strict licence" in capsys.readouterr().out
