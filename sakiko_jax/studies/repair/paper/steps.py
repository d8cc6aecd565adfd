"""The parts that the paper's preset gives the protocol."""

from ml_collections import FrozenConfigDict

from sakiko_jax.errors import InputError
from sakiko_jax.studies import DryRun
from sakiko_jax.studies.repair.paper import development, exchange, sealed_test
from sakiko_jax.studies.repair.paper.inputs import PaperInputs, check
from sakiko_jax.studies.repair.paper.report import report
from sakiko_jax.studies.repair.paper.result import result
from sakiko_jax.studies.repair.steps import Steps


def _dry_run(config: FrozenConfigDict) -> DryRun:
    raise InputError("A dry run is for a sweep. For an audit, use `sakiko preflight`.")


STEPS = Steps(
    check=check,
    read=PaperInputs.read,
    develop=development.develop,
    test=sealed_test.run,
    result=result,
    report=report,
    artifacts=exchange.artifacts,
    dry_run=_dry_run,
)
