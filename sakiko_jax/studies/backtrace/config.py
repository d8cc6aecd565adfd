"""The config of a Backtrace run: its keys, their defaults and their checks."""

from ml_collections import ConfigDict, FrozenConfigDict

from sakiko_jax.studies import configs
from sakiko_jax.studies.backtrace.answers import FORMS
from sakiko_jax.studies.configs import NOT_NEGATIVE, POSITIVE, between, one_of
from sakiko_jax.studies.models import model_keys

ROLES = ("solver", "checker", "decider")  # A team's members, in the order in which they speak.

_RULES: dict[str, configs.Rule] = {
    "seed": configs.SEED,
    "data.answers": one_of(*FORMS),
    "logic.tasks": between(0, 100_000),
    "logic.depths": (lambda x: x and 2 <= min(x) <= max(x) <= 25, "from 2 to 25"),
    "team.holder": one_of("", *ROLES),
    "detectors.similarity": configs.SHARE,
    "endpoint.concurrency": between(1, 256),
    "endpoint.length_field": one_of("max_tokens", "max_completion_tokens"),
    "agent.max_tokens": POSITIVE,
    "agent.short_tokens": POSITIVE,
    "endpoint.timeout": POSITIVE,
    "data.sample": NOT_NEGATIVE,
    "math.tasks": NOT_NEGATIVE,
    "endpoint.retries": NOT_NEGATIVE,
    "endpoint.temperature": NOT_NEGATIVE,
}


def default_config() -> ConfigDict:
    """Every key at its default. docs/backtrace.md explains them."""
    keys = {
        "study": "backtrace",
        "seed": 0,
        "data": {"path": "", "sample": 0, "answers": "text"},
        "skill": {"path": ""},
        "paraphrase": {"path": ""},
        "misleading": {"path": ""},
        "logic": {"tasks": 0, "depths": (2, 4, 6, 8, 10)},
        "math": {"path": "", "tasks": 283},
        "agent": {"system": "You are a helpful assistant.", "max_tokens": 1024, "short_tokens": 48},
        "team": {"holder": "solver"},
        "detectors": {"similarity": 0.2, "judge": True},
        "endpoint": {
            "url": "",
            "model": "",
            "temperature": 0.0,
            "key_variable": "OPENAI_API_KEY",
            "length_field": "max_tokens",
            "concurrency": 8,
            "retries": 6,
            "timeout": 120.0,
        },
    }
    return ConfigDict(keys | model_keys())


def check_config(config: FrozenConfigDict) -> None:
    """Raises InputError if a value is out of range."""
    configs.check(config, _RULES)
