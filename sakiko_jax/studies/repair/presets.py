"""The presets: each is a set of parts for the one protocol in `protocol.py`."""

import dataclasses
import importlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from sakiko_jax.errors import InputError
from sakiko_jax.studies.repair.estimators import ESTIMATORS, Contrast, Gradients, Targets
from sakiko_jax.studies.repair.gates import GATES, Gate

if TYPE_CHECKING:
    from sakiko_jax.studies.repair.steps import Steps


@dataclasses.dataclass(frozen=True)
class Preset:
    """What sets one kind of repair run apart from another.

    Attributes:
      package: Beside this file. Its `steps.STEPS` does the work.
      evidence: The kinds that it gathers for an estimator.
      gate: That decides where its edits fire.
      audits_a_channel: Whether it chooses a channel and judges that, and not the whole change.
      curtails_arms: Whether its control arms run on only some of the rows that fired.
      description: Completes "This setting has no effect".
      unused_keys: Settings that would do nothing, so that changing one is an error.
    """

    package: str
    evidence: tuple[type, ...]
    gate: type[Gate]
    audits_a_channel: bool
    curtails_arms: bool
    description: str
    unused_keys: tuple[str, ...]

    @property
    def steps(self) -> "Steps[Any, Any, Any]":
        """Imported on demand, since `adjudicate` reads a preset and runs no model."""
        return importlib.import_module(f"{__package__}.{self.package}.steps").STEPS


PAPER = Preset(
    package="paper",
    evidence=(Contrast, Gradients),
    gate=GATES["router"],
    audits_a_channel=True,
    curtails_arms=False,
    description="without a trained edit",
    unused_keys=(
        *("data.hold_out_tools", "router.min_miss", "training", "contest", "side_effects"),
        *("arms.random_rows", "arms.arbitrary"),
    ),
)

AGENT = Preset(
    package="agent",
    evidence=(Targets,),
    gate=GATES["need_and_miss"],
    audits_a_channel=False,
    curtails_arms=True,
    description="with a trained edit",
    unused_keys=(
        *("go_on_past_gates", "data.folds", "readout.call_syntax", "channels"),
        *("support.train_references", "support.dev_references", "sites.experts"),
        "sites.more_layers",
        *("router.min_precision", "direction.transition", "direction.path", "dose.min_exits"),
        *("arms.covariance", "arms.controls"),
        *("licence.min_errors", "licence.min_gain", "licence.min_hit", "licence.min_coverage"),
    ),
)

PRESETS = (PAPER, AGENT)


def preset_of(config: Mapping[str, Any]) -> Preset:
    """The preset that gathers the evidence for a config's estimator.

    Args:
      config: A checked config, or a plan's copy of one.

    Raises:
      InputError: If a stored plan names an estimator that this installation lacks.
    """
    if "direction" not in config:  # A plan for logs, which fits nothing.
        return PAPER
    if (name := config["direction"]["estimator"]) not in ESTIMATORS:
        raise InputError(
            f"This run used the estimator {name!r}, and this installation has only "
            f"{', '.join(ESTIMATORS)}. Open it with the version of sakiko_jax that made it."
        )
    return next(preset for preset in PRESETS if ESTIMATORS[name].evidence in preset.evidence)
