"""The repair audit's settings. The defaults are the paper's."""

import datetime
import math

from ml_collections import ConfigDict, FrozenConfigDict

from sakiko_jax.data import benchmarks
from sakiko_jax.data.chat import DATE
from sakiko_jax.data.readers import UNPARSED
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import SITES
from sakiko_jax.studies import configs
from sakiko_jax.studies.configs import NOT_NEGATIVE, POSITIVE, SHARE, between, one_of
from sakiko_jax.studies.repair.terms import LICENCE_CHECKS, licence_keys, parse_cell, parse_channel
from sakiko_jax.studies.subject import model_keys


def default_config() -> ConfigDict:
    keys = {
        "study": "repair",
        "seed": 0,
        "go_on_past_gates": False,
        "data": {
            "source": "jsonl",
            "path": "",
            "splits": (0.55, 0.30, 0.15),
            "max_tokens": 8192,
            "sample": 0,
        },
        "readout": {
            "actions": ("tool_call", "request_for_info", "cannot_answer", "direct"),
            "candidates": {},
            "call_syntax": "dataset",
            "system": "You are a helpful assistant.",
            "date": DATE,
            "parser": "",
            "max_tokens": 256,
        },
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
        },
        "direction": {"estimator": "gradient", "transition": "", "path": ""},
        "dose": {"grid": (0.125, 0.25, 0.5, 1.0, 2.0), "min_exits": 10},
        "arms": {"random": 59, "covariance": 0, "shuffled": 0},
        "zero_arm": {"factor": 4.0, "floor": 1e-3},
        "licence": licence_keys(),
    }
    return ConfigDict(keys | model_keys())


def _is_date(text: str) -> bool:
    try:
        return bool(datetime.date.fromisoformat(text))
    except ValueError:
        return False


_RULES: dict[str, configs.Rule] = {
    "data.source": one_of("jsonl", "toolbox", "log", *benchmarks.NAMES),
    "data.sample": NOT_NEGATIVE,
    "readout.max_tokens": POSITIVE,
    "sites.experts": (lambda x: all(isinstance(e, int) for e in x), "whole numbers"),
    "data.splits": (
        lambda x: len(x) == 3 and min(x) > 0 and math.isclose(sum(x), 1),
        "three shares (train, dev, test) that add up to 1",
    ),
    "readout.actions": (lambda x: len(set(x)) == len(x) > 1, "two or more distinct names"),
    "readout.call_syntax": one_of("dataset", "native"),
    "readout.date": (_is_date, "a date such as 2026-01-01"),
    "channels.priority": one_of("order", "probability"),
    "sites.site": one_of(*SITES),
    "router.thresholds": (lambda x: x and 0 <= min(x) <= max(x) <= 1, "probabilities"),
    "direction.estimator": one_of(
        "gradient", "difference_of_means", "principal_component", "class_mean"
    ),
    "dose.grid": (lambda x: x and min(x) > 0, "numbers above 0"),
    "execution.checkpoint_tokens": NOT_NEGATIVE,
    **dict.fromkeys(("arms.random", "arms.covariance", "arms.shuffled"), between(0, 10_000)),
    **dict.fromkeys(
        ("data.max_tokens", "channels.steered", "router.c", "support.train_errors"), POSITIVE
    ),
    **dict.fromkeys(("zero_arm.factor", "zero_arm.floor", "dose.min_exits"), NOT_NEGATIVE),
    **dict.fromkeys(("sites.observe_depth", "sites.inject_depth"), SHARE),
    **dict.fromkeys(("router.min_auc", "router.min_precision"), SHARE),
}


def check(config: FrozenConfigDict) -> None:
    configs.check(config, _RULES | LICENCE_CHECKS)
    actions = config.readout.actions
    if config.channels.primary and config.data.source != "log":
        parse_channel(config.channels.primary, actions)
    if config.direction.transition:
        parse_cell(config.direction.transition, actions)
    if config.direction.path and config.arms.shuffled:
        raise InputError("arms.shuffled refits the direction, so it cannot go with direction.path.")
    if config.readout.parser and UNPARSED not in actions:
        raise InputError(f"With readout.parser, readout.actions must include {UNPARSED!r}.")
    fits_gradient = config.direction.estimator == "gradient" and not config.direction.path
    if config.readout.parser and fits_gradient:
        raise InputError(
            "Generated decisions have no gradient. Set direction.estimator to difference_of_means."
        )
    if unknown := sorted(set(config.readout.candidates) - set(actions)):
        raise InputError(
            f"readout.candidates names {unknown[0]!r}, which is not in readout.actions."
        )
