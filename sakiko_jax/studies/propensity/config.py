"""The dial's settings: their defaults, and the checks of their values."""

from ml_collections import ConfigDict, FrozenConfigDict

from sakiko_jax.chat import openers
from sakiko_jax.studies import configs
from sakiko_jax.studies.configs import NOT_NEGATIVE, POSITIVE, SHARE, between
from sakiko_jax.studies.models import model_keys

SPLITS = ("train", "dev", "test")
BENCHMARKS = ("popqa", "gsm8k", "bbh")
SITE = "resid_post"  # Where directions are read and added.


def default_config() -> ConfigDict:
    """Every key at its default. docs/propensity.md gives their meanings."""
    keys = {
        "study": "propensity",
        "seed": 0,
        "data": {"source": "files", "path": "", "sample": 0, "splits": (0.6, 0.2, 0.2)},
        **{name: {"path": ""} for name in BENCHMARKS},
        "tools": {"path": "", "search": "", "run_python": False},
        "corpus": {"path": "", "from_answers": False, "results": 3},
        "readout": {"system": "You are a helpful assistant.", **openers.KEYS},
        "dial": {
            "pool": 0.1,
            "layers": (),
            "deepest": 0.85,
            "map_rows": 200,
            "strengths": (-2.0, -1.0, -0.5, -0.25, 0.25, 0.5, 1.0, 2.0, 3.0),
            "random": 19,
            "targets": (0.3,),
        },
        "generation": {"max_tokens": 256, "random": 4, "alone": True, "max_malformed": 0.1},
        "held_out": {"queries": 40, "strength": -2.0},
        "agent": {
            "rows": 200,
            "strengths": (-1.0, 0.5, 1.0, 2.0),
            "turns": 4,
            "eager_system": "You are a helpful assistant. Search before you answer any question.",
        },
    }
    return ConfigDict(keys | model_keys())


RULES: dict[str, configs.Rule] = {
    "seed": configs.SEED,
    "data.source": configs.one_of("files", "demo"),
    "data.splits": configs.shares(*SPLITS),
    "dial.pool": (lambda x: 0 < x <= 0.5, "above 0 and at most 0.5"),
    "dial.strengths": (any, "numbers, not all 0"),
    "held_out.strength": (bool, "other than 0"),
    "dial.targets": (lambda x: all(0 <= rate <= 1 for rate in x), "rates from 0 to 1"),
    "held_out.queries": (lambda x: x == 0 or 4 <= x <= 40, "0, or from 4 to 40"),
    **dict.fromkeys(("dial.random", "generation.random"), between(0, 10_000)),
    **dict.fromkeys(("dial.deepest", "generation.max_malformed"), SHARE),
    **dict.fromkeys(("data.sample", "agent.rows"), NOT_NEGATIVE),
    **dict.fromkeys(
        ("corpus.results", "dial.map_rows", "generation.max_tokens", "agent.turns"), POSITIVE
    ),
}


def deepest_layer(config: FrozenConfigDict, depth: int) -> float:
    """The highest layer number that `dial.deepest` allows in a model of `depth` layers."""
    return config.dial.deepest * (depth - 1)
