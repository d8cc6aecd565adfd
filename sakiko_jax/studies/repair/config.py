"""The repair audit's settings. The defaults are the paper's."""

from ml_collections import ConfigDict, FrozenConfigDict

from sakiko_jax.chat import parsers
from sakiko_jax.chat.candidates import STANDARD
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import SITES
from sakiko_jax.studies import configs, examples
from sakiko_jax.studies.configs import NOT_NEGATIVE, POSITIVE, SHARE, between, one_of
from sakiko_jax.studies.models import model_keys
from sakiko_jax.studies.repair.verdicts.terms import (
    LICENCE_CHECKS,
    licence_keys,
    parse_cell,
    parse_channel,
    trains,
)

CONTROLS = ("reversed", "wrong_layer", "ungated", "score_shift", "difference_of_means")


def default_config() -> ConfigDict:
    shared = examples.keys((0.55, 0.30, 0.15))
    keys = {
        "study": "repair",
        "seed": 0,
        "go_on_past_gates": False,
        "data": shared["data"] | {"folds": 0, "hold_out_tools": False},
        "readout": shared["readout"] | {"parser": "", "max_tokens": 256},
        "channels": {"primary": "", "steered": 1, "priority": "order"},
        "support": {
            "train_errors": 60,
            "train_references": 60,
            "dev_errors": 30,
            "dev_references": 30,
        },
        "sites": {
            "site": "mlp_out",
            "observe_depth": 20 / 27,
            "inject_depth": 16 / 27,
            "observe_layer": None,
            "inject_layer": None,
            "experts": (),
        },
        "router": {
            "c": 1.0,
            "min_auc": 0.75,
            "thresholds": (0.4, 0.5, 0.6, 0.7, 0.8),
            "min_precision": 0.5,
            "min_miss": 0.05,
        },
        "direction": {"estimator": "gradient", "transition": "", "path": ""},
        "dose": {"grid": (0.125, 0.25, 0.5, 1.0, 2.0), "min_exits": 10},
        "training": {
            "rows": 64,
            "tokens": 20,
            "first_token_weight": 4.0,
            "steps": 40,
            "batch_size": 8,
        },
        "arms": {
            "random": 59,
            "random_rows": 20,
            "covariance": 0,
            "shuffled": 0,
            "controls": CONTROLS,
        },
        "zero_arm": {"factor": 4.0, "floor": 1e-3},
        "licence": licence_keys(),
    }
    return ConfigDict(keys | model_keys())


_RULES: dict[str, configs.Rule] = {
    "data.source": one_of(*examples.SOURCES, "log", "demo"),
    "data.splits": configs.shares("train", "dev", "test"),
    "data.folds": (lambda x: x == 0 or 3 <= x <= 20, "0, or from 3 to 20"),
    "readout.max_tokens": POSITIVE,
    "sites.experts": (lambda x: all(isinstance(e, int) for e in x), "whole numbers"),
    "arms.controls": (lambda x: set(x) <= set(CONTROLS), f"some of {', '.join(CONTROLS)}"),
    "channels.priority": one_of("order", "probability"),
    "sites.site": one_of(*SITES),
    "router.thresholds": (lambda x: x and 0 <= min(x) <= max(x) <= 1, "probabilities"),
    "direction.estimator": one_of(
        "gradient", "difference_of_means", "principal_component", "class_mean", "trained"
    ),
    "dose.grid": (lambda x: x and min(x) > 0, "numbers above 0"),
    **dict.fromkeys(("arms.random", "arms.covariance", "arms.shuffled"), between(0, 10_000)),
    **dict.fromkeys(("channels.steered", "router.c", "support.train_errors"), POSITIVE),
    **dict.fromkeys(("training.rows", "training.steps", "training.batch_size"), POSITIVE),
    **dict.fromkeys(("training.tokens", "training.first_token_weight"), POSITIVE),
    "arms.random_rows": POSITIVE,
    **dict.fromkeys(("zero_arm.factor", "zero_arm.floor", "dose.min_exits"), NOT_NEGATIVE),
    **dict.fromkeys(("sites.observe_depth", "sites.inject_depth"), SHARE),
    **dict.fromkeys(("router.min_auc", "router.min_precision", "router.min_miss"), SHARE),
}

# Parts of the paper's protocol that a trained edit has no use for. Setting one would do nothing.
_ONLY_WITHOUT_TRAINING = (
    "go_on_past_gates data.folds readout.call_syntax channels support.train_references "
    "support.dev_references sites.experts router.min_precision direction.transition direction.path "
    "dose.min_exits arms.covariance arms.shuffled arms.controls licence.min_errors "
    "licence.min_gain licence.min_hit licence.min_coverage"
)
_ONLY_WITH_TRAINING = "data.hold_out_tools router.min_miss training arms.random_rows"


def fits_gradient(config: FrozenConfigDict) -> bool:
    return config.direction.estimator == "gradient" and not config.direction.path


def check(config: FrozenConfigDict) -> None:
    configs.check(config, examples.RULES | _RULES | LICENCE_CHECKS)
    _check_parts_fit(config)
    if config.direction.path and config.arms.shuffled:
        raise InputError("arms.shuffled refits the direction, so it cannot go with direction.path.")
    if config.direction.transition and config.direction.estimator != "class_mean":
        raise InputError("direction.transition is only for direction.estimator=class_mean.")
    if config.data.folds and config.channels.steered > 1:
        raise InputError("A cross-fit steers one channel, so channels.steered must be 1.")
    if config.readout.parser and fits_gradient(config):
        raise InputError(
            "Generated decisions have no gradient. Set direction.estimator to difference_of_means."
        )


def _check_parts_fit(config: FrozenConfigDict) -> None:
    defaults, trained = FrozenConfigDict(default_config()), trains(config)
    for key in (_ONLY_WITHOUT_TRAINING if trained else _ONLY_WITH_TRAINING).split():
        if config[key] != defaults[key]:
            raise InputError(
                f"{key} has no effect {'with' if trained else 'without'} a trained edit "
                "(direction.estimator=trained, as in `sakiko repair`). Leave it at its default."
            )
    if not trained and (config.data.source == "demo" or config.readout.parser == "actions"):
        raise InputError("data.source=demo and readout.parser=actions are for `sakiko repair`.")
    if trained and not (config.readout.parser and config.licence.binding == "certified"):
        raise InputError(
            "A trained edit is judged on written replies under the certified licence, so it needs "
            "a readout.parser and licence.binding=certified. Start from the config agent_log."
        )
    if trained and config.readout.parser == "actions":
        named = {*config.readout.actions, *config.readout.candidates}
        if unknown := sorted(named - {*STANDARD, "no_call"}):
            raise InputError(
                f"readout.actions or readout.candidates names {unknown[0]!r}, and the parser's "
                f"actions are {', '.join(STANDARD)}."
            )
    if trained and config.data.source in ("toolbox", "log"):
        raise InputError(f"A trained edit cannot use data.source={config.data.source}.")


def check_actions(config: FrozenConfigDict) -> None:
    """Once the actions are known, which may be only after the rows are read."""
    actions = config.readout.actions
    if config.channels.primary:
        parse_channel(config.channels.primary, actions)
    if config.direction.transition:
        parse_cell(config.direction.transition, actions)
    for action in parsers.actions_of(config.readout.parser) if config.readout.parser else ():
        if action not in actions:
            raise InputError(f"With this readout.parser, readout.actions must include {action!r}.")
