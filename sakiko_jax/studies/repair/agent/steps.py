"""The parts that the preset of `sakiko repair` gives the protocol."""

from ml_collections import FrozenConfigDict

from sakiko_jax.studies import DryRun
from sakiko_jax.studies.repair.agent import development, exchange, judging, sealed_test
from sakiko_jax.studies.repair.agent.inputs import AgentInputs, check, count_rows
from sakiko_jax.studies.repair.agent.report import report, show_row_counts
from sakiko_jax.studies.repair.steps import Steps


def _dry_run(config: FrozenConfigDict) -> DryRun:
    counts = count_rows(config)
    return DryRun(counts, lambda: show_row_counts(counts))


STEPS = Steps(
    check=check,
    read=AgentInputs.read,
    develop=development.develop,
    test=sealed_test.run,
    result=judging.result,
    report=report,
    artifacts=exchange.artifacts,
    dry_run=_dry_run,
)
