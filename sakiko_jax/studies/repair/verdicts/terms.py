"""The terms on which a run or a log is judged: its channel and the licence's settings."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from sakiko_jax.errors import InputError
from sakiko_jax.stats.licence import LICENCES, Licence, Rules
from sakiko_jax.studies.configs import POSITIVE, SEED, SHARE, Rule, between

Channel = tuple[int, int]
"""One kind of error, as the codes of two actions: (the right one, the baseline's wrong one)."""

LICENCE_CHECKS: dict[str, Rule] = {
    "seed": SEED,
    "licence.binding": (lambda name: name in LICENCES, f"one of {', '.join(LICENCES)}"),
    "licence.draws": between(100, 1_000_000),
    "licence.worth": between(1, 1_000_000),
    "licence.confidence": (lambda x: 0.5 < x < 1, "between 0.5 and 1"),
    **dict.fromkeys(("licence.min_errors", "licence.max_p"), POSITIVE),
    **dict.fromkeys(("licence.min_gain", "licence.min_hit"), SHARE),
    **dict.fromkeys(("licence.max_collateral", "licence.min_coverage"), SHARE),
}
"""What a config's values must be, for the keys that `rules_of` reads and for the licence."""


@dataclasses.dataclass(frozen=True)
class Terms:
    """What a verdict depends on besides the decisions.

    Attributes:
      rules: The thresholds.
      licence: The name of the one that binds, which is the one that gives the verdict.
      exploratory: Whether the run was, so that no licence admits it.
      zero_arm: Whether a zero dose reproduced the baseline; None if there was none.
      channel_named: Whether the channel was chosen before these rows were seen.
      second_look: Whether another plan had opened these test rows. It matters only to a licence
        that `needs_unopened_rows`.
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

    def reported_licences(self) -> dict[str, Licence]:
        """Those whose rulings the result gives, by name, as they were in its format."""
        return {
            name: licence.in_format(self.result_format)
            for name, licence in LICENCES.items()
            if name == self.licence
            or (licence.since_format is not None and licence.since_format <= self.result_format)
        }

    def scope(self, licence: Licence, primary: Channel) -> Channel | None:
        """What `licence` gives its verdict on: the `primary` channel, or None for all errors."""
        return None if licence.judges_whole_change and not self.channel_named else primary

    def is_exploratory(self, licence: Licence, scope: Channel | None) -> bool:
        """Whether `licence` can never admit `scope`, a channel or None for the whole change."""
        chosen_beforehand = self.channel_named or (scope is None and licence.judges_whole_change)
        rows_were_opened = self.second_look and licence.needs_unopened_rows
        return self.exploratory or rows_were_opened or not chosen_beforehand


def licence_keys() -> dict[str, Any]:
    """The `licence` section of a config, at its defaults: `binding`, and the fields of `Rules`."""
    thresholds = {k: v for k, v in dataclasses.asdict(Rules()).items() if k != "seed"}
    return {"binding": "paper", **thresholds}


def rules_of(config: Mapping[str, Any]) -> Rules:
    """The thresholds in a config, or in a plan's copy of one."""
    thresholds = {key: value for key, value in config["licence"].items() if key != "binding"}
    return Rules(**thresholds, seed=config["seed"])


def parse_cell(text: str, actions: Sequence[str]) -> Channel:
    """Reads a cell of the confusion matrix.

    Args:
      text: "GOLD:SOURCE". Action names may hold colons.
      actions: Their names, by code.

    Returns:
      The two actions' codes.

    Raises:
      InputError: If no colon splits `text` into two actions.

    >>> parse_cell("call:search:ask", ["ask", "call:search"])
    (1, 0)
    """
    for i in (i for i, letter in enumerate(text) if letter == ":"):
        gold, source = text[:i].strip(), text[i + 1 :].strip()
        if gold in actions and source in actions:
            return actions.index(gold), actions.index(source)
    raise InputError(f"{text!r} must be GOLD:SOURCE, each one of {', '.join(actions[:20])}.")


def parse_channel(text: str, actions: Sequence[str]) -> Channel:
    """As `parse_cell`, but the two actions must differ, since a channel is a kind of error."""
    gold, source = parse_cell(text, actions)
    if gold == source:
        raise InputError(f"{text!r} is no channel: its gold action and source must differ.")
    return gold, source
