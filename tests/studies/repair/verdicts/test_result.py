import pytest

import sakiko_jax as sj
from sakiko_jax.cli import main
from sakiko_jax.studies.repair.verdicts import log
from sakiko_jax.studies.repair.verdicts.assessment import assess
from sakiko_jax.studies.repair.verdicts.result import Adjudication, Assessment
from sakiko_jax.studies.repair.verdicts.terms import Terms
from tests.studies.repair.verdicts.logs import CHANNEL, log_of
from tests.typed import assert_typed


@pytest.mark.parametrize("result_format", [1, 2, 4])
def test_an_assessment_has_its_declared_fields(result_format):
    terms = Terms(sj.stats.Rules(), "paper", False, True, result_format=result_format)
    assert_typed(assess(log.code(log_of()), [(0, 1)], terms), Assessment)


def test_an_adjudication_has_its_declared_fields(tmp_path):
    assert_typed(sj.adjudicate(log_of(), licence="certified"), Adjudication)
    channel = f"--config.channels.primary={CHANNEL}"
    assert main(["freeze", "own_log", "--workdir", str(tmp_path), channel]) == 0
    assert_typed(sj.adjudicate(log_of().assign(day="1"), plan=tmp_path, by="day"), Adjudication)
