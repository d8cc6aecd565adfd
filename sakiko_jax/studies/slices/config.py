"""The config of a Janus run: its keys, their defaults and their checks."""

from ml_collections import ConfigDict, FrozenConfigDict

from sakiko_jax.errors import InputError
from sakiko_jax.studies import configs
from sakiko_jax.studies.models import model_keys
from sakiko_jax.studies.slices.settings import Settings

_RULES: dict[str, configs.Rule] = {
    "data.source": configs.one_of("table", "lookups"),
    "data.lookups": configs.POSITIVE,
}


def default_config() -> ConfigDict:
    """Every key at its default. `columns` and `janus` hold arguments of `janus.slices`."""
    keys = {
        "study": "slices",
        "seed": 0,
        "data": {"source": "table", "path": "", "lookups": 160},
        "columns": {"error": "", "correct": "", "group": "", "ignore": ()},
        "janus": {key: value for key, value in vars(Settings()).items() if key != "seed"},
    }
    return ConfigDict(keys | model_keys())


def check_config(config: FrozenConfigDict) -> None:
    """Raises InputError if a value is out of range, or does not suit `data.source`."""
    configs.check(config, _RULES)
    Settings(config.seed, **config.janus)
    if config.data.source == "table" and not config.data.path:
        raise InputError("Name your table with --config.data.path=FILE.")
    outcome_is_error = config.columns.error == "error" and not config.columns.correct
    if config.data.source == "lookups" and not outcome_is_error:
        raise InputError('The look-ups have one outcome: set columns.error to "error".')
