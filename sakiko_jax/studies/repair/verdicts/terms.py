"""The terms on which a run or a log is judged: its channel and the licence's settings."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from sakiko_jax.errors import InputError
from sakiko_jax.stats.licence import LICENCES, Rules
from sakiko_jax.studies.configs import POSITIVE, SEED, SHARE, Rule, between, one_of

Channel = tuple[int, int]
"""(gold, source), as indices of actions."""

LICENCE_CHECKS: dict[str, Rule] = {
    "seed": SEED,
    "licence.binding": one_of(*LICENCES),
    "licence.draws": between(100, 1_000_000),
    "licence.worth": between(1, 1_000_000),
    "licence.confidence": (lambda x: 0.5 < x < 1, "between 0.5 and 1"),
    **dict.fromkeys(("licence.min_errors", "licence.max_p"), POSITIVE),
    **dict.fromkeys(("licence.min_gain", "licence.min_hit"), SHARE),
    **dict.fromkeys(("licence.max_collateral", "licence.min_coverage"), SHARE),
}


@dataclasses.dataclass(frozen=True)
class Terms:
    """What a verdict depends on besides the decisions.

    Attributes:
      rules: The thresholds.
      licence: The one that gives the verdict.
      exploratory: Whether the run was, so that no licence admits it.
      zero_arm: Whether a zero dose reproduced the baseline; None if there was none.
      channel_named: Whether the channel was chosen before these rows were seen.
      second_look: Whether another plan had opened these test rows. It binds only under `certified`.
      result_format: 1 gives the fields and verdict of a result stored in that format, which has
        neither the net gain condition nor the certified licence.
    """

    rules: Rules
    licence: str
    exploratory: bool
    zero_arm: bool | None
    channel_named: bool = True
    second_look: bool = False
    result_format: int = 2


def licence_keys() -> dict[str, Any]:
    """The `licence` section of a config."""
    thresholds = {k: v for k, v in dataclasses.asdict(Rules()).items() if k != "seed"}
    return {"binding": "paper", **thresholds}


def trains(config: Mapping[str, Any]) -> bool:
    """Whether a config, or a plan's copy of one, fits a gated fix by training."""
    return config.get("direction", {}).get("estimator") == "trained"


def rules_of(config: Mapping[str, Any]) -> Rules:
    thresholds = {key: value for key, value in config["licence"].items() if key != "binding"}
    return Rules(**thresholds, seed=config["seed"])


def parse_cell(text: str, actions: Sequence[str]) -> Channel:
    """A cell of the confusion matrix from "GOLD:SOURCE". Action names may hold colons."""
    for i in (i for i, letter in enumerate(text) if letter == ":"):
        gold, source = text[:i].strip(), text[i + 1 :].strip()
        if gold in actions and source in actions:
            return actions.index(gold), actions.index(source)
    raise InputError(f"{text!r} must be GOLD:SOURCE, each one of {', '.join(actions[:20])}.")


def parse_channel(text: str, actions: Sequence[str]) -> Channel:
    gold, source = parse_cell(text, actions)
    if gold == source:
        raise InputError(f"{text!r} is no channel: its gold action and source must differ.")
    return gold, source
