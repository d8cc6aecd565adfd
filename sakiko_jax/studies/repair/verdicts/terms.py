"""The terms on which a run or a log is judged: its channel and the licence's settings."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from sakiko_jax.errors import InputError
from sakiko_jax.ranges import Key, Keys, keys_of, one_of
from sakiko_jax.runs import formats
from sakiko_jax.stats.licence import LICENCES, Licence, Rules

Channel = tuple[int, int]
"""One kind of error, as the codes of two actions: (the right one, the baseline's wrong one)."""

LICENCE_KEYS: Keys = {
    "binding": Key("paper", one_of(LICENCES)),
    **{name: key for name, key in keys_of(Rules).items() if name != "seed"},
}
"""The `licence` section of a config."""


class _FrozenRules(Rules):
    """Thresholds that were checked at freezing, by the ranges of the release that froze them."""

    def __post_init__(self) -> None:
        """Checks nothing again, so that a stored run opens whatever its plan holds."""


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
      result_format: Gives the fields and verdict of a result stored in that format. Format 1 has
        neither the net gain condition nor the certified licence. Before format 4, rates ignore
        groups, and a secondary channel can be admitted.
    """

    rules: Rules
    licence: str
    exploratory: bool
    zero_arm: bool | None
    channel_named: bool = True
    second_look: bool = False
    result_format: int = formats.current("result")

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


def rules_of(config: Mapping[str, Any]) -> Rules:
    """The thresholds in a config, or in a plan's copy of one."""
    thresholds = {key: value for key, value in config["licence"].items() if key != "binding"}
    return _FrozenRules(**thresholds, seed=config["seed"])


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
