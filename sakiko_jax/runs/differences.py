"""Says where two JSON values differ, such as a frozen plan and the one now asked for."""

from typing import Any

_MOST_CHARACTERS = 100  # Of two values that are worth showing.


def differences(old: Any, new: Any, key: str = "", tolerance: float = 0.0) -> list[str]:
    """Compares two JSON values at every depth.

    >>> differences({"dose": {"grid": [1, 2]}, "seed": 0}, {"dose": {"grid": [1, 4]}, "seed": 0})
    ['dose.grid (was [1, 2], now [1, 4])']

    Args:
      old: The stored value. A key that it lacks counts as None.
      new: The value to compare with it.
      key: The dotted key at which the two stand; empty at the top.
      tolerance: By how much two floats may differ.

    Returns:
      Each dotted key that differs, with both values where they are short. A list is one value.
    """
    if isinstance(old, dict) and isinstance(new, dict):
        prefix = f"{key}." if key else ""
        dropped = [prefix + name for name in old if name not in new and old[name] is None]
        return dropped + [
            line
            for name in sorted({*old, *new})
            for line in differences(old.get(name), new.get(name), prefix + name, tolerance)
        ]
    if isinstance(old, list) and isinstance(new, list | tuple) and len(old) == len(new):
        by_item = (differences(a, b, key, tolerance) for a, b in zip(old, new, strict=True))
        return [_described(key, old, list(new))] if any(by_item) else []
    if isinstance(old, float) and isinstance(new, float):
        is_close = old == new or abs(old - new) <= tolerance  # Never so for NaN.
        return [] if is_close else [_described(key, old, new)]
    return [] if old == new else [_described(key, old, new)]


def _described(key: str, old: Any, new: Any) -> str:
    values = f" (was {old!r}, now {new!r})"
    return key + values if len(values) < _MOST_CHARACTERS else key
