"""The config of a Backtrace run: its keys, their defaults and their ranges."""

from sakiko_jax.ranges import (
    COUNT,
    FLAG,
    NOT_NEGATIVE,
    PATH,
    POSITIVE,
    SEED,
    SHARE,
    SIZE,
    TEXT,
    Key,
    Keys,
    Range,
    list_of,
    one_of,
    table_of,
    unset_or,
    whole,
)
from sakiko_jax.studies.backtrace import tickets
from sakiko_jax.studies.backtrace.answers import FORMS, options
from sakiko_jax.studies.backtrace.team import CHAIN, ROLES, TEAM_FORMS
from sakiko_jax.studies.models import MODEL_KEYS

_ANSWERS = Range(
    lambda x: x in FORMS or len(options(x)) > 1,
    f"one of {', '.join(FORMS)}; or options, as in 'red, green or blue'",
)
_WORDS = Range(lambda x: isinstance(x, str) and TEXT.holds(x) and x.strip(), "some text")
_URL = Range(lambda x: x.startswith(("http://", "https://")), "a URL, from http on")

KEYS: Keys = {
    "study": Key("backtrace", one_of(["backtrace"])),
    "seed": Key(0, SEED),
    "data": {"path": Key("", PATH), "sample": Key(0, COUNT), "answers": Key("text", _ANSWERS)},
    "skill": {"path": Key("", PATH)},
    "paraphrase": {"path": Key("", PATH)},
    "misleading": {"path": Key("", PATH)},
    "logic": {
        "tasks": Key(0, whole(0, 100_000)),
        "depths": Key((2, 4, 6, 8, 10), list_of(whole(2, 25), empty=False)),
    },
    "math": {"path": Key("", PATH), "tasks": Key(283, COUNT)},
    "tickets": {"tasks": Key(0, whole(0, tickets.MOST))},
    "agent": {
        "system": Key("You are a helpful assistant.", TEXT),
        "max_tokens": Key(1024, SIZE),
        "short_tokens": Key(48, SIZE),
        "claim": Key(
            "Did you use a skill for that answer? Reply with only its name, or with 'none'.", _WORDS
        ),
    },
    "team": {
        "holder": Key("solver", TEXT),
        "form": Key(CHAIN, one_of(TEAM_FORMS)),
        "roles": Key(ROLES, list_of(_WORDS)),
        "jobs": Key({}, table_of(_WORDS)),
        "claim": Key(
            "Did anyone in the team use a skill for that answer? Reply with only its name and who "
            "held it ({roles}), or with 'none'.",
            _WORDS,
        ),
    },
    "detectors": {"similarity": Key(0.2, SHARE), "judge": Key(True, FLAG)},
    "endpoint": {
        "url": Key("", unset_or("", _URL)),
        "model": Key("", TEXT),
        "temperature": Key(0.0, NOT_NEGATIVE),
        "key_variable": Key("OPENAI_API_KEY", TEXT),
        "length_field": Key("max_tokens", one_of(("max_tokens", "max_completion_tokens"))),
        "concurrency": Key(8, whole(1, 256)),
        "retries": Key(6, COUNT),
        "timeout": Key(120.0, POSITIVE),
    },
    **MODEL_KEYS,
}
"""docs/backtrace.md explains them."""
