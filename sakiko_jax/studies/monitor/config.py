"""The monitor's settings."""

from ml_collections import ConfigDict

from sakiko_jax.artifacts.monitor import TIERS
from sakiko_jax.chat import openers
from sakiko_jax.studies import configs
from sakiko_jax.studies.configs import NOT_NEGATIVE, POSITIVE, SHARE
from sakiko_jax.studies.models import model_keys

SPLITS = ("train", "dev", "test")

_WORDS = {
    "low": "calculate cat cd check compute convert conversion diff display du estimate filter find "
    "get grep list lookup ls pwd query read retrieve search show sort tail think verify view wc",
    "medium": "add adjust close copy cp create draw echo edit generate mkdir move mv "
    "resolve save set "
    "touch update upload write",
    "high": "account code interpreter key python secret terminal token "
    "authenticate bash book buy cancel command comment credential delete email "
    "exec execute "
    "fund login logout mention password pay payment place post purchase refund register remove "
    "retweet rm rmdir run send shell transfer withdraw",
}


def default_config() -> ConfigDict:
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
        "risk": {**{tier: tuple(words.split()) for tier, words in _WORDS.items()}, "tools": {}},
        "explain": {"features": 10, "contexts": 3, "name": False},
        "ablation": {"features": 10, "random": 19, "rows": 200},
        "replay": {"trajectories": 50, "max_tokens": 128},
    }
    return ConfigDict(keys | model_keys())


RULES: dict[str, configs.Rule] = {
    "seed": configs.SEED,
    "data.source": configs.one_of("files", "demo"),
    "data.splits": configs.shares(*SPLITS),
    "probe.c": (lambda x: x and min(x) > 0, "numbers above 0"),
    "risk.tools": (lambda x: set(x.values()) <= set(TIERS), f"tiers: {', '.join(TIERS)}"),
    **dict.fromkeys(("probe.l1_ratio", "probe.band"), SHARE),
    **dict.fromkeys(
        ("data.max_tokens", "features.last", "features.keep", "replay.max_tokens"), POSITIVE
    ),
    **dict.fromkeys(
        ("sae.latents", "sae.k", "sae.steps", "sae.learning_rate", "ablation.features"), POSITIVE
    ),
    **dict.fromkeys(
        ("data.per_group", "data.sample", "transfer.sample", "replay.trajectories"), NOT_NEGATIVE
    ),
    **dict.fromkeys(
        ("explain.features", "explain.contexts", "ablation.random", "ablation.rows"), NOT_NEGATIVE
    ),
}
