"""A sweep's settings: their defaults and their ranges."""

from sakiko_jax.interventions import SITES
from sakiko_jax.ranges import (
    COUNT,
    LEVEL,
    PATH,
    SEED,
    TEXT,
    Key,
    Keys,
    list_of,
    one_of,
    shares,
    unset_or,
)
from sakiko_jax.studies import examples
from sakiko_jax.studies.grid import GRID_KEYS
from sakiko_jax.studies.models import MODEL_KEYS

SPLITS = ("dev", "test")

KEYS: Keys = {
    "study": Key("sweep", one_of(["sweep"])),
    "seed": Key(0, SEED),
    "data": {**examples.DATA_KEYS, "splits": Key((0.5, 0.5), shares(*SPLITS))},
    "readout": {
        **examples.READOUT_KEYS,
        "actions": Key((), examples.ACTION_NAMES),
        "token": Key("", TEXT),
        "goal": Key("raise", one_of(("raise", "lower"))),
    },
    "direction": {"path": Key("", PATH), "site": Key("", unset_or("", one_of(SITES)))},
    "sweep": {"layers": Key((), list_of(COUNT)), **GRID_KEYS, "max_p": Key(0.05, LEVEL)},
    **MODEL_KEYS,
}
"""docs/sweep.md gives their meanings."""
