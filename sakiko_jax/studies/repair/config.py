"""The repair study's settings. The defaults are the SAKIKO paper's."""

from ml_collections import FrozenConfigDict

from sakiko_jax import ranges
from sakiko_jax.chat.parsers import PARSERS
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import SITES
from sakiko_jax.ranges import (
    AT_LEAST_ONE,
    COUNT,
    FLAG,
    FUNCTION,
    NOT_NEGATIVE,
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
    unset_or,
    whole,
)
from sakiko_jax.studies import examples
from sakiko_jax.studies.models import MODEL_KEYS
from sakiko_jax.studies.repair.estimators import ESTIMATORS
from sakiko_jax.studies.repair.presets import preset_of
from sakiko_jax.studies.repair.verdicts.terms import LICENCE_KEYS

CONTROLS = ("reversed", "wrong_layer", "ungated", "score_shift", "difference_of_means")
RIVALS = ("prompt", "bias", "force")

_CELL = unset_or("", Range(lambda x: ":" in x and TEXT.holds(x), "GOLD:SOURCE"))
_PARSER = Range(
    lambda x: x in PARSERS or FUNCTION.holds(x), f"{', '.join(PARSERS)} or module:function"
)

KEYS: Keys = {
    "study": Key("repair", one_of(["repair"])),
    "seed": Key(0, SEED),
    "go_on_past_gates": Key(False, FLAG),
    "data": {
        **examples.DATA_KEYS,
        "source": Key("jsonl", one_of((*examples.SOURCES, "log", "demo"))),
        "splits": Key((0.55, 0.30, 0.15), shares("train", "dev", "test")),
        "folds": Key(0, unset_or(0, whole(3, 20))),
        "hold_out_tools": Key(False, FLAG),
    },
    "readout": {
        **examples.READOUT_KEYS,
        "parser": Key("", unset_or("", _PARSER)),
        "max_tokens": Key(256, SIZE),
    },
    "channels": {
        "primary": Key("", _CELL),
        "steered": Key(1, AT_LEAST_ONE),
        "priority": Key("order", one_of(("order", "probability"))),
    },
    "support": {
        "train_errors": Key(60, AT_LEAST_ONE),
        "train_references": Key(60, COUNT),
        "dev_errors": Key(30, COUNT),
        "dev_references": Key(30, COUNT),
    },
    "sites": {
        "site": Key("mlp_out", one_of(SITES)),
        "observe_depth": Key(20 / 27, SHARE),
        "inject_depth": Key(16 / 27, SHARE),
        "observe_layer": Key(None, unset_or(None, COUNT)),
        "inject_layer": Key(None, unset_or(None, COUNT)),
        "more_layers": Key((), list_of(COUNT)),
        "experts": Key((), list_of(COUNT)),
    },
    "router": {
        "c": Key(1.0, POSITIVE),
        "min_auc": Key(0.75, SHARE),
        "thresholds": Key((0.4, 0.5, 0.6, 0.7, 0.8), list_of(SHARE, empty=False)),
        "min_precision": Key(0.5, SHARE),
        "min_miss": Key(0.05, SHARE),
    },
    "direction": {
        "estimator": Key("gradient", one_of(ESTIMATORS)),
        "transition": Key("", _CELL),
        "path": Key("", PATH),
    },
    "dose": {
        "grid": Key((0.125, 0.25, 0.5, 1.0, 2.0), list_of(POSITIVE, empty=False)),
        "min_exits": Key(10, COUNT),
    },
    "training": {
        "rows": Key(64, AT_LEAST_ONE),
        "tokens": Key(20, AT_LEAST_ONE),
        "first_token_weight": Key(4.0, POSITIVE),
        "steps": Key(40, SIZE),
        "batch_size": Key(8, SIZE),
    },
    "arms": {
        "random": Key(59, RANDOM_ARMS),
        "random_rows": Key(20, AT_LEAST_ONE),
        "covariance": Key(0, RANDOM_ARMS),
        "shuffled": Key(0, RANDOM_ARMS),
        "arbitrary": Key(0, RANDOM_ARMS),
        "controls": Key(CONTROLS, list_of(one_of(CONTROLS))),
    },
    "contest": {
        "rivals": Key((), list_of(one_of(RIVALS))),
        "entrants": Key({}, table_of(PATH)),
        "line": Key("", TEXT),
        "default_lines": Key(2, whole(0, 4)),
        "scored_rows": Key(0, COUNT),
    },
    "side_effects": {"path": Key("", PATH), "rows": Key(0, COUNT)},
    "zero_arm": {"factor": Key(4.0, NOT_NEGATIVE), "floor": Key(1e-3, NOT_NEGATIVE)},
    "licence": LICENCE_KEYS,
    **MODEL_KEYS,
}
"""docs/repair.md and docs/agent-repair.md say what each does."""


def check(config: FrozenConfigDict) -> None:
    """Raises InputError for a setting that the preset or the estimator cannot use."""
    preset, defaults = preset_of(config), FrozenConfigDict(ranges.defaults(KEYS))
    preset.steps.check(config)
    for key in preset.unused_keys:
        if config[key] != defaults[key]:
            raise InputError(
                f"{key} has no effect {preset.description} (direction.estimator=trained, as in "
                "`sakiko repair`). Leave it at its default."
            )
    for key in {key for estimator in ESTIMATORS.values() for key in estimator.keys}:
        owners = [name for name, estimator in ESTIMATORS.items() if key in estimator.keys]
        is_set = config.direction[key] != defaults.direction[key]
        if is_set and config.direction.estimator not in owners:
            raise InputError(
                f"direction.{key} is only for direction.estimator={' or '.join(owners)}."
            )
