"""Values inside a table's objects and lists, as columns named by a dotted path."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from sakiko_jax.data import columns
from sakiko_jax.data.headers import column_key

_MAX_FIELDS = 200  # Objects with more keys between them are lookup tables, not records.


def with_paths(frame: pd.DataFrame, names: Iterable[str | None]) -> pd.DataFrame:
    """Adds a column for each name that is no header, but is a path to values in some rows.

    >>> frame = pd.DataFrame({"reply": [{"calls": ["search"]}, {"calls": []}]})
    >>> with_paths(frame, ["reply.calls.0"])["reply.calls.0"].tolist()
    ['search', None]

    Args:
      frame: From `read_table`.
      names: Keys and positions in lists, joined by dots. Any other name is passed over.
    """
    for name in filter(None, names):
        if "." not in name or columns.find(frame, name):
            continue
        for header in frame.columns:
            if column_key(name).startswith(f"{column_key(header)}."):
                steps = name.split(".")[header.count(".") + 1 :]
                cells = pd.Series([at(cell, *steps) for cell in frame[header]], frame.index, object)
                if cells.notna().any():
                    frame = frame.assign(**{name: cells})
                    break
    return frame


def at(value: Any, *steps: str) -> Any:
    """What lies at these keys or positions inside `value`; None if nothing does."""
    for i, step in enumerate(steps):
        if isinstance(value, dict):
            if (rest := ".".join(steps[i:])) in value:  # A key may hold dots.
                return value[rest]
            value = value.get(step)
        elif isinstance(value, list | np.ndarray) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            return None
    return value


def flattened(frame: pd.DataFrame, whole: Collection[str]) -> pd.DataFrame:
    """Replaces each column of objects by a column for each of their fields, at every depth.

    Args:
      frame: From `read_table`.
      whole: Columns, or paths, to leave as they are.
    """
    if not (frame.dtypes == np.dtype(object)).any():
        return frame
    kept = set(map(column_key, whole))
    leaves: dict[str, pd.Series] = {}
    for header, cells in frame.items():
        for name, leaf in _leaves(str(header), cells, kept):
            leaves.setdefault(column_key(name), leaf.rename(name))
    flat = pd.DataFrame({leaf.name: leaf for leaf in leaves.values()})
    flat.attrs = frame.attrs
    return flat


def _leaves(name: str, cells: pd.Series, whole: set[str]) -> Iterator[tuple[str, pd.Series]]:
    objects = cells.dropna() if cells.dtype == object and column_key(name) not in whole else []
    are_objects = all(isinstance(cell, dict) for cell in objects)
    keys = dict.fromkeys(key for cell in objects for key in cell) if are_objects else {}
    if not 0 < len(keys) <= _MAX_FIELDS:
        yield name, cells
        return
    for key in keys:
        values = [cell.get(key) if isinstance(cell, dict) else None for cell in cells]
        yield from _leaves(f"{name}.{key}", pd.Series(values, cells.index, object), whole)
