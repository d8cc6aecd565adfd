"""The values that a setting may take, and the one check of them.

A config's keys are a tree of `Key`s. A dataclass gives its fields' ranges with `Annotated`.
"""

import dataclasses
import math
import numbers
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, TypeAlias

from sakiko_jax.errors import InputError


class Range(NamedTuple):
    """The values that a setting may take.

    Attributes:
      holds: Whether a value is one of them.
      wanted: Completes "The setting must be".
    """

    holds: Callable[[Any], Any]
    wanted: str

    def check(self, name: str, value: Any) -> None:
        """Raises InputError unless `value` is in range. The message calls the setting `name`."""
        try:
            holds = self.holds(value)
        except (TypeError, ValueError):  # Such as text, or an array, in place of a number.
            holds = False
        if not holds:
            raise InputError(f"The setting {name} must be {self.wanted}, not {value!r:.100}.")


class Key(NamedTuple):
    """One key of a config.

    Attributes:
      default: Its type is the key's.
      range: What it may be set to.
    """

    default: Any
    range: Range


Keys: TypeAlias = dict[str, Any]
"""By name, a `Key` or a section, which is more `Keys`."""


def between(low: float, high: float) -> Range:
    """Numbers from `low` to `high`, both included."""
    return Range(lambda x: low <= x <= high, f"from {low:,} to {high:,}")


def whole(low: int, high: float = math.inf) -> Range:
    """Whole numbers from `low` to `high`, both included."""
    limits = f", {low:,} or more" if high == math.inf else f" from {low:,} to {high:,}"
    return Range(
        lambda x: isinstance(x, numbers.Integral) and low <= int(x) <= high,
        f"a whole number{limits}",
    )


def one_of(names: Collection[str]) -> Range:
    """Any of the `names`. If they are a table's, entries that are added later count too."""
    return Range(lambda x: x in names, f"one of {', '.join(names)}")


def unset_or(unset: Any, otherwise: Range) -> Range:
    """The value `unset`, which turns a setting off or leaves it open, or one in `otherwise`."""
    name = "empty" if unset in ("", ()) else unset
    return Range(lambda x: x == unset or otherwise.holds(x), f"{name}, or {otherwise.wanted}")


def list_of(item: Range, empty: bool = True) -> Range:
    """Sequences whose items are each in the range `item`. They may have none only if `empty`."""
    return Range(
        lambda x: (empty or len(x)) and all(map(item.holds, x)),
        f"{'a list' if empty else 'one or more values'}, each {item.wanted}",
    )


def table_of(item: Range) -> Range:
    """Mappings from the user's own names to values in the range `item`."""
    return Range(lambda x: all(map(item.holds, x.values())), f"a table, each value {item.wanted}")


def shares(*names: str) -> Range:
    """A positive share for each of the `names`, adding up to 1."""
    return Range(
        lambda x: len(x) == len(names) and min(x) > 0 and math.isclose(sum(x), 1),
        f"shares of {' and '.join(names)} that add up to 1",
    )


# Each comparison is false for NaN.
NUMBER = Range(lambda x: -math.inf < x < math.inf, "a finite number")
POSITIVE = Range(lambda x: 0 < x < math.inf, "a finite number above 0")
NOT_NEGATIVE = Range(lambda x: 0 <= x < math.inf, "a finite number, 0 or more")
SHARE = between(0, 1)
LEVEL = Range(lambda x: 0 < x < 1, "above 0 and below 1")  # At 1, any p-value would pass.
COUNT, AT_LEAST_ONE = whole(0), whole(1)
SIZE = whole(1, 2**31 - 1)  # Of an array's axis, or of a compiled loop.
SEED = whole(0, 2**31 - 1)
RANDOM_ARMS = whole(0, 10_000)
FLAG = Range(lambda x: x in (False, True), "true or false")
# Bytes on a command line that are not UTF-8 arrive as lone surrogates, which no tokenizer takes.
TEXT = Range(lambda x: not re.search("[\ud800-\udfff]", str(x)), "valid Unicode text")
PATH = Range(lambda x: "\0" not in x, "a path")
FUNCTION = Range(lambda x: re.fullmatch(r"[^:]+:\w+", x), "module:function")


def defaults(keys: Keys) -> dict[str, Any]:
    """The tree `keys`, with each `Key` replaced by its default."""
    return {
        name: defaults(key) if isinstance(key, dict) else key.default for name, key in keys.items()
    }


def check(keys: Keys, values: Mapping[str, Any], prefix: str = "") -> None:
    """Raises InputError for the first value that is out of its key's range.

    Args:
      keys: With their ranges.
      values: A tree of the same shape.
      prefix: Goes before each name in a message.

    >>> check({"licence": {"max_p": Key(0.05, LEVEL)}}, {"licence": {"max_p": 5}})
    Traceback (most recent call last):
    sakiko_jax.errors.InputError: The setting licence.max_p must be above 0 and below 1, not 5.
    """
    for name, key in keys.items():
        if isinstance(key, dict):
            check(key, values[name], f"{prefix}{name}.")
        else:
            key.range.check(prefix + name, values[name])


def keys_of(settings: Any) -> Keys:
    """The fields of the dataclass `settings`, each declared as `Annotated[type, range]`."""
    fields: Any = dataclasses.fields(settings)
    return {field.name: Key(field.default, *field.type.__metadata__) for field in fields}
