"""JSON objects as the rows of a data frame, within the limits on a table's size."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from sakiko_jax.data.text import MAX_COLUMNS, too_large
from sakiko_jax.errors import InputError

MAX_ABSENT_FIELDS = 100_000_000  # Each takes memory as a cell, though it took none in the file.


def from_records(records: Iterable[dict[str, Any]], name: str) -> pd.DataFrame:
    """A frame with a row for each object and a column for each key. No types are guessed.

    Args:
      records: The objects.
      name: Where they came from, for messages.

    Raises:
      InputError: Before the frame is built, if it would have too many columns or empty cells.
    """
    rows: list[dict[str, Any]] = []
    keys: set[str] = set()
    for record in records:
        rows.append(record)
        keys.update(record)
        if len(keys) > MAX_COLUMNS:
            raise too_large(name)
    if len(rows) * len(keys) - sum(map(len, rows)) > MAX_ABSENT_FIELDS:
        raise InputError(
            f"{name} has {len(rows):,} rows and {len(keys):,} different keys, which is over the "
            f"limit of {MAX_ABSENT_FIELDS:,} absent fields. Give the rows the same keys."
        )
    return pd.DataFrame(rows, dtype=object)
