"""A sweep's settings: their defaults, and the checks of their values."""

from ml_collections import ConfigDict

from sakiko_jax.interventions import SITES
from sakiko_jax.studies import configs, examples
from sakiko_jax.studies.grid import STRENGTHS
from sakiko_jax.studies.models import model_keys

SPLITS = ("dev", "test")


def default_config() -> ConfigDict:
    """Every key at its default. docs/sweep.md gives their meanings."""
    shared = examples.keys((0.5, 0.5))
    keys = {
        "study": "sweep",
        "seed": 0,
        "data": shared["data"],
        "readout": shared["readout"] | {"actions": (), "token": "", "goal": "raise"},
        "direction": {"path": "", "site": ""},
        "sweep": {
            "layers": (),
            "ops": ("add",),
            "strengths": STRENGTHS,
            "random": 59,
            "max_p": 0.05,
        },
    }
    return ConfigDict(keys | model_keys())


# `Grid.of` checks the rest of the `sweep` section, since `sj.sweep` needs the same checks.
RULES: dict[str, configs.Rule] = examples.RULES | {
    "seed": configs.SEED,
    "data.splits": configs.shares(*SPLITS),
    "readout.goal": configs.one_of("raise", "lower"),
    "direction.path": (bool, "the direction's file"),
    "direction.site": configs.one_of("", *SITES),
    "sweep.max_p": configs.SHARE,
}
