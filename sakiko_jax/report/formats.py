"""Numbers and tables as people read them, for the terminal and the page alike."""

import datetime
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

_MOST_DECIMALS = 9
_FEW_GROUPS = 30


class Table(NamedTuple):
    """A table of plain text.

    Attributes:
      header: Each column's title.
      rows: Each row's cells.
      labels: How many of the first columns hold words, and are aligned left. The rest hold numbers.
    """

    header: list[str]
    rows: list[list[str]]
    labels: int = 1


def number(value: float | None, signed: bool = False) -> str:
    """An int with its thousands marked, or a float to three decimals. `signed` adds a plus sign.

    >>> number(1234), number(0.5, signed=True), number(None)
    ('1,234', '+0.500', 'undefined')
    """
    if value is None:
        return "undefined"
    sign = "+" if signed else ""
    digits = "," if isinstance(value, int) else ".3f"
    return format(value, sign + digits)


def interval(estimate: Mapping[str, Any]) -> str:
    """An estimate's value, with its bounds if it has any.

    Equal bounds are left out. Only an old result has them, where its bootstrap could not vary.

    >>> interval({"value": 0.5, "low": 0.25, "high": 0.75})
    '0.500 [0.250, 0.750]'
    """
    if estimate["low"] is None or estimate["low"] == estimate["high"]:
        return number(estimate["value"])
    return f"{number(estimate['value'])} {bounds(estimate['low'], estimate['high'])}"


def bounds(low: float, high: float, decimals: int = 3, signed: bool = False) -> str:
    """The ends of an interval.

    Args:
      low: The lower one.
      high: The upper one.
      decimals: The fewest to show. There are more if the ends would otherwise print alike.
      signed: Whether to add a plus sign.

    >>> bounds(0.0, 0.00018), bounds(-0.1, 0.25, decimals=2, signed=True)
    ('[0.0000, 0.0002]', '[-0.10, +0.25]')
    """
    while round(low, decimals) == round(high, decimals) and decimals < _MOST_DECIMALS:
        decimals += 1
    style = f"{'+' * signed}.{decimals}f"
    return f"[{low:{style}}, {high:{style}}]"


def channel_name(channel: Mapping[str, Any]) -> str:
    """Names a channel, which is one kind of error: the right action, then the one taken instead.

    >>> channel_name({"gold": "cannot_answer", "source": "tool_call"})
    'cannot_answer → tool_call'
    """
    return f"{channel['gold']} → {channel['source']}"


def counted(count: int, noun: str) -> str:
    """A count with its noun, whose plural must be made with an s.

    >>> counted(1, "row"), counted(1200, "row")
    ('1 row', '1,200 rows')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(words: Sequence[str], conjunction: str) -> str:
    """One or more words as they are listed in a sentence.

    >>> listed(["add", "clamp", "ablate"], "or"), listed(["add"], "and")
    ('add, clamp or ablate', 'add')
    """
    *others, last = words
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def clock(seconds: float) -> str:
    """A duration in hours, minutes and whole seconds.

    >>> clock(3725.4)
    '1:02:05'
    """
    return str(datetime.timedelta(seconds=round(seconds)))


def describe_groups(groups: int, rows: int) -> list[str]:
    """Sentences on what a bootstrap's intervals rest on: so many `groups` of test `rows`.

    >>> describe_groups(200, 200), describe_groups(50, 200)
    ([], ['The 200 test rows come in 50 groups, and intervals resample whole groups.'])
    """
    lines, units = [], counted(groups, "group" if groups < rows else "test row")
    if groups < rows:
        lines.append(
            f"The {rows:,} test rows come in {units}, and intervals resample whole groups."
        )
    if groups < _FEW_GROUPS:
        lines.append(f"With only {units}, the intervals are too narrow.")
    return lines


def marked_if_reused(headline: str, looks: int) -> str:
    """A `headline`, marked as exploratory if so many `looks` at the test rows are more than one.

    >>> marked_if_reused("It helps.", 2)
    'It helps. Exploratory: 2 plans have opened these test rows.'
    """
    return headline + f" Exploratory: {looks} plans have opened these test rows." * (looks > 1)


def describe_test_set_uses(result: Mapping[str, Any]) -> list[str]:
    """Sentences on how often a result's test rows were used, as `RunFolder.uses_of_test_set` says.

    >>> describe_test_set_uses({"looks": 2, "fitted_elsewhere": 0})
    ['By your ledger, 2 plans, this one included, have opened these test rows.']
    """
    lines = []
    if plans := result.get("looks"):
        who = "only this plan has" if plans == 1 else f"{plans} plans, this one included, have"
        lines.append(f"By your ledger, {who} opened these test rows.")
    if rows := result.get("fitted_elsewhere"):
        lines.append(
            f"WARNING: another plan was fitted on {counted(rows, 'test row')}. If this one uses a "
            "direction, layer or dose from that one, those rows are no test of it."
        )
    return lines
