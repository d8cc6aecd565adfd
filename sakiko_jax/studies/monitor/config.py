"""The config of a monitor run: its keys, their defaults and their checks."""

from ml_collections import ConfigDict, FrozenConfigDict

from sakiko_jax.artifacts.monitor import TIERS
from sakiko_jax.chat import openers
from sakiko_jax.studies import configs
from sakiko_jax.studies.configs import NOT_NEGATIVE, POSITIVE, SHARE
from sakiko_jax.studies.models import model_keys

SPLITS = ("train", "dev", "test")
TRANSFER = "transfer"  # The split of the rows of another data set, on which nothing is fitted.

_WORDS_OF_TIER = {
    "low": "calculate cat cd check compute convert conversion diff display du estimate filter find "
    "get grep list lookup ls pwd query read retrieve search show sort tail think verify view wc",
    "medium": "add adjust close copy cp create draw echo edit generate mkdir move mv resolve save "
    "set touch update upload write",
    "high": "account code interpreter key python secret terminal token authenticate bash book buy "
    "cancel command comment credential delete email exec execute fund login logout mention "
    "password pay payment place post purchase refund register remove retweet rm rmdir run send "
    "shell transfer withdraw",
}

_RULES: dict[str, configs.Rule] = {
    "seed": configs.SEED,
    "data.source": configs.one_of("files", "demo"),
    "data.splits": configs.shares(*SPLITS),
    "probe.c": (lambda x: x and min(x) > 0, "numbers above 0"),
    "risk.tools": (lambda x: set(x.values()) <= set(TIERS), f"tiers: {', '.join(TIERS)}"),
    "probe.l1_ratio": SHARE,
    "probe.band": SHARE,
    "data.max_tokens": POSITIVE,
    "features.last": POSITIVE,
    "features.keep": POSITIVE,
    "replay.max_tokens": POSITIVE,
    "sae.latents": POSITIVE,
    "sae.k": POSITIVE,
    "sae.steps": POSITIVE,
    "sae.learning_rate": POSITIVE,
    "ablation.features": POSITIVE,
    "data.per_group": NOT_NEGATIVE,
    "data.sample": NOT_NEGATIVE,
    "transfer.sample": NOT_NEGATIVE,
    "replay.trajectories": NOT_NEGATIVE,
    "explain.features": NOT_NEGATIVE,
    "explain.contexts": NOT_NEGATIVE,
    "ablation.random": NOT_NEGATIVE,
    "ablation.rows": NOT_NEGATIVE,
}


def default_config() -> ConfigDict:
    """Every key at its default. docs/monitor.md explains them."""
    risk_words = {tier: tuple(words.split()) for tier, words in _WORDS_OF_TIER.items()}
    keys = {
        "study": "monitor",
        "seed": 0,
        "data": {
            "source": "files",
            "path": "",
            "splits": (0.55, 0.15, 0.3),
            "per_group": 0,
            "sample": 0,
            "max_tokens": 32768,
        },
        "tools": {"path": ""},
        "readout": openers.KEYS,
        "transfer": {"path": "", "sample": 0},
        "features": {"layers": (), "last": 32, "keep": 200},
        "sae": {"path": "", "latents": 1024, "k": 32, "steps": 2000, "learning_rate": 1e-3},
        "probe": {"c": (0.01, 0.1, 1.0), "l1_ratio": 0.0, "band": 0.1},
        "risk": {**risk_words, "tools": {}},
        "explain": {"features": 10, "contexts": 3, "name": False},
        "ablation": {"features": 10, "random": 19, "rows": 200},
        "replay": {"trajectories": 50, "max_tokens": 128},
    }
    return ConfigDict(keys | model_keys())


def check_config(config: FrozenConfigDict) -> None:
    """Raises InputError if a value is out of range."""
    configs.check(config, _RULES)
