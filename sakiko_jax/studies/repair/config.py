"""The repair study's settings. The defaults are the SAKIKO paper's."""

from ml_collections import ConfigDict, FrozenConfigDict

from sakiko_jax.errors import InputError
from sakiko_jax.interventions import SITES
from sakiko_jax.studies import configs, examples
from sakiko_jax.studies.configs import NOT_NEGATIVE, POSITIVE, SHARE, between, one_of
from sakiko_jax.studies.models import model_keys
from sakiko_jax.studies.repair.estimators import ESTIMATORS
from sakiko_jax.studies.repair.presets import preset_of
from sakiko_jax.studies.repair.verdicts.terms import LICENCE_CHECKS, licence_keys

CONTROLS = ("reversed", "wrong_layer", "ungated", "score_shift", "difference_of_means")
RIVALS = ("prompt", "bias", "force")


def default_config() -> ConfigDict:
    """Every key at its default. docs/repair.md and docs/agent-repair.md say what each does."""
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
            "arbitrary": 0,
            "controls": CONTROLS,
        },
        "contest": {"rivals": (), "line": "", "default_lines": 2, "scored_rows": 0},
        "side_effects": {"path": "", "rows": 0},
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
    "dose.grid": (lambda x: x and min(x) > 0, "numbers above 0"),
    **dict.fromkeys(("arms.random", "arms.covariance", "arms.shuffled"), between(0, 10_000)),
    **dict.fromkeys(("channels.steered", "router.c", "support.train_errors"), POSITIVE),
    **dict.fromkeys(("training.rows", "training.steps", "training.batch_size"), POSITIVE),
    **dict.fromkeys(("training.tokens", "training.first_token_weight"), POSITIVE),
    "arms.random_rows": POSITIVE,
    "arms.arbitrary": between(0, 10_000),
    "contest.rivals": (lambda x: set(x) <= set(RIVALS), f"some of {', '.join(RIVALS)}"),
    "contest.default_lines": between(0, 4),
    **dict.fromkeys(("contest.scored_rows", "side_effects.rows"), NOT_NEGATIVE),
    **dict.fromkeys(("zero_arm.factor", "zero_arm.floor", "dose.min_exits"), NOT_NEGATIVE),
    **dict.fromkeys(("sites.observe_depth", "sites.inject_depth"), SHARE),
    **dict.fromkeys(("router.min_auc", "router.min_precision", "router.min_miss"), SHARE),
}


def check(config: FrozenConfigDict) -> None:
    """Raises InputError for a setting that is out of range, or that the preset cannot use."""
    known = {"direction.estimator": one_of(*ESTIMATORS)}
    configs.check(config, examples.RULES | _RULES | known | LICENCE_CHECKS)
    preset, defaults = preset_of(config), FrozenConfigDict(default_config())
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
