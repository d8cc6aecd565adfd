"""The config of a Janus run: its keys, their defaults and their ranges."""

from ml_collections import FrozenConfigDict

from sakiko_jax.errors import InputError
from sakiko_jax.ranges import PATH, SEED, SIZE, TEXT, Key, Keys, keys_of, list_of, one_of
from sakiko_jax.studies.models import MODEL_KEYS
from sakiko_jax.studies.slices.settings import Settings

KEYS: Keys = {
    "study": Key("slices", one_of(["slices"])),
    "seed": Key(0, SEED),
    "data": {
        "source": Key("table", one_of(("table", "lookups"))),
        "path": Key("", PATH),
        "lookups": Key(160, SIZE),
        "filter": Key("", TEXT),
    },
    "columns": {
        "error": Key("", TEXT),
        "correct": Key("", TEXT),
        "group": Key("", TEXT),
        "ignore": Key((), list_of(TEXT)),
    },
    "janus": {name: key for name, key in keys_of(Settings).items() if name != "seed"},
    **MODEL_KEYS,
}
"""`columns` and `janus` hold arguments of `janus.slices`; `data.filter` is its `answer_filter`."""


def check_config(config: FrozenConfigDict) -> None:
    """Raises InputError if a value does not suit `data.source`."""
    if config.data.source == "table" and not config.data.path:
        raise InputError("Name your table with --config.data.path=FILE.")
    outcome_is_error = config.columns.error == "error" and not config.columns.correct
    if config.data.source == "lookups" and not outcome_is_error:
        raise InputError('The look-ups have one outcome: set columns.error to "error".')
