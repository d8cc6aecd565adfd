"""The parts that the preset of `sakiko repair` gives the protocol."""

from sakiko_jax.studies.repair.agent import development, exchange, judging, sealed_test
from sakiko_jax.studies.repair.agent.dry_run import dry_run
from sakiko_jax.studies.repair.agent.inputs import AgentInputs, check
from sakiko_jax.studies.repair.agent.report import report
from sakiko_jax.studies.repair.steps import Steps

STEPS = Steps(
    check=check,
    read=AgentInputs.read,
    develop=development.develop,
    test=sealed_test.run,
    result=judging.result,
    report=report,
    artifacts=exchange.artifacts,
    dry_run=dry_run,
)
