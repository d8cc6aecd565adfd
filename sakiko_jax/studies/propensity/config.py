"""The dial's settings: their defaults and their ranges."""

from ml_collections import FrozenConfigDict

from sakiko_jax.chat import openers
from sakiko_jax.ranges import (
    AT_LEAST_ONE,
    COUNT,
    FLAG,
    FUNCTION,
    NUMBER,
    PATH,
    RANDOM_ARMS,
    SEED,
    SHARE,
    SIZE,
    TEXT,
    Key,
    Keys,
    Range,
    list_of,
    one_of,
    shares,
    unset_or,
    whole,
)
from sakiko_jax.studies.models import MODEL_KEYS

SPLITS = ("train", "dev", "test")
BENCHMARKS = ("popqa", "gsm8k", "bbh")
SITE = "resid_post"  # Where directions are read and added.

_STRENGTHS = Range(lambda x: any(x) and all(map(NUMBER.holds, x)), "finite numbers, not all 0")

KEYS: Keys = {
    "study": Key("propensity", one_of(["propensity"])),
    "seed": Key(0, SEED),
    "data": {
        "source": Key("files", one_of(("files", "demo"))),
        "path": Key("", PATH),
        "sample": Key(0, COUNT),
        "splits": Key((0.6, 0.2, 0.2), shares(*SPLITS)),
    },
    **{name: {"path": Key("", PATH)} for name in BENCHMARKS},
    "tools": {
        "path": Key("", PATH),
        "search": Key("", unset_or("", FUNCTION)),
        "run_python": Key(False, FLAG),
    },
    "corpus": {
        "path": Key("", PATH),
        "from_answers": Key(False, FLAG),
        "results": Key(3, AT_LEAST_ONE),
    },
    "readout": {"system": Key("You are a helpful assistant.", TEXT), **openers.KEYS},
    "dial": {
        "pool": Key(0.1, Range(lambda x: 0 < x <= 0.5, "above 0 and at most 0.5")),
        "layers": Key((), list_of(COUNT)),
        "deepest": Key(0.85, SHARE),
        "map_rows": Key(200, AT_LEAST_ONE),
        "strengths": Key((-2.0, -1.0, -0.5, -0.25, 0.25, 0.5, 1.0, 2.0, 3.0), _STRENGTHS),
        "random": Key(19, RANDOM_ARMS),
        "targets": Key((0.3,), list_of(SHARE)),
        "clamps": Key(7, whole(2, 1000)),
    },
    "generation": {
        "max_tokens": Key(256, SIZE),
        "random": Key(4, RANDOM_ARMS),
        "alone": Key(True, FLAG),
        "max_malformed": Key(0.1, SHARE),
    },
    "held_out": {
        "queries": Key(40, unset_or(0, whole(4, 40))),
        "strength": Key(-2.0, Range(lambda x: x and NUMBER.holds(x), "a finite number, but not 0")),
    },
    "agent": {
        "rows": Key(200, COUNT),
        "strengths": Key((-1.0, 0.5, 1.0, 2.0), list_of(NUMBER)),
        "turns": Key(4, AT_LEAST_ONE),
        "eager_system": Key(
            "You are a helpful assistant. Search before you answer any question.", TEXT
        ),
    },
    **MODEL_KEYS,
}
"""docs/propensity.md gives their meanings."""


def deepest_layer(config: FrozenConfigDict, depth: int) -> float:
    """The highest layer number that `dial.deepest` allows in a model of `depth` layers."""
    return config.dial.deepest * (depth - 1)
