"""The config of a monitor run: its keys, their defaults and their ranges."""

from sakiko_jax.artifacts.monitor import TIERS
from sakiko_jax.chat import openers
from sakiko_jax.ranges import (
    AT_LEAST_ONE,
    COUNT,
    FLAG,
    LEVEL,
    PATH,
    POSITIVE,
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
    table_of,
)
from sakiko_jax.studies.models import MODEL_KEYS

SPLITS = ("train", "dev", "test")
TRANSFER = "transfer"  # The split of the rows of another data set, on which nothing is fitted.

_FILE = Range(lambda x: isinstance(x, str) and PATH.holds(x), "a path")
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

KEYS: Keys = {
    "study": Key("monitor", one_of(["monitor"])),
    "seed": Key(0, SEED),
    "data": {
        "source": Key("files", one_of(("files", "demo", "sgd"))),
        "path": Key("", PATH),
        "splits": Key((0.55, 0.15, 0.3), shares(*SPLITS)),
        "per_group": Key(0, COUNT),
        "sample": Key(0, COUNT),
        "max_tokens": Key(32768, AT_LEAST_ONE),
    },
    "extra": {"path": Key((), list_of(_FILE)), "sample": Key(0, COUNT)},
    "tools": {"path": Key("", PATH)},
    "readout": openers.KEYS,
    "transfer": {"path": Key("", PATH), "sample": Key(0, COUNT)},
    "features": {
        "layers": Key((), list_of(COUNT)),
        "last": Key(32, SIZE),
        "keep": Key(200, AT_LEAST_ONE),
    },
    "sae": {
        "path": Key("", PATH),
        "latents": Key(1024, SIZE),
        "k": Key(32, SIZE),
        "steps": Key(2000, SIZE),
        "learning_rate": Key(1e-3, POSITIVE),
    },
    "probe": {
        "c": Key((0.01, 0.1, 1.0), list_of(POSITIVE, empty=False)),
        "l1_ratio": Key(0.0, SHARE),
        "band": Key(0.1, SHARE),
    },
    "alerts": {"false_alarms": Key(0.05, LEVEL)},
    "risk": {
        **{tier: Key(tuple(text.split()), list_of(TEXT)) for tier, text in _WORDS_OF_TIER.items()},
        "tools": Key({}, table_of(one_of(TIERS))),
    },
    "explain": {"features": Key(10, COUNT), "contexts": Key(3, COUNT), "name": Key(False, FLAG)},
    "ablation": {
        "features": Key(10, AT_LEAST_ONE),
        "random": Key(19, RANDOM_ARMS),
        "rows": Key(200, COUNT),
    },
    "replay": {"trajectories": Key(50, COUNT), "max_tokens": Key(128, SIZE)},
    **MODEL_KEYS,
}
"""docs/monitor.md explains them."""
