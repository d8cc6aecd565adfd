"""A table's columns sorted by role: the outcome, the groups, and those that describe the rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from sakiko_jax.data import columns
from sakiko_jax.data.tables import column_key
from sakiko_jax.errors import InputError
from sakiko_jax.studies.slices.features import Feature, Mask, from_column, why_left_out

Groups = Int[np.ndarray, " rows"] | None


class Inputs(NamedTuple):
    """A checked table.

    Attributes:
      failed: Whether each row is an error, `[rows]`.
      groups: Each row's group, numbered from 0, `[rows]`; None if the rows are independent.
      features: The columns that describe the rows, in order of name.
      left_out: For each column that is of no use, the reason.
    """

    failed: Mask
    groups: Groups
    features: list[Feature]
    left_out: dict[str, str]


def check_table(
    frame: pd.DataFrame,
    error: str | None,
    correct: str | None,
    group: str | None,
    ignore: Sequence[str],
) -> Inputs:
    """Reads each column of a table in its role.

    Args:
      frame: From `read_table`.
      error: The column that is true for a failure.
      correct: Instead of `error`, the column that is true for a success.
      group: The column that names each row's group, if there is one.
      ignore: Columns to leave out.

    Raises:
      InputError: If the outcome is not named just once, or a column is absent or cannot be read.
    """
    if bool(error) == bool(correct):
        raise InputError("Name the outcome once: either an error column or a correctness column.")
    failed = columns.flags(frame, error) if error else ~columns.flags(frame, str(correct))
    named = {columns.header(frame, name) for name in (error, correct, group, *ignore) if name}
    features, left_out = [], {}
    for name in sorted(set(frame.columns) - named, key=column_key):
        feature = from_column(frame[name])
        if reason := why_left_out(feature, failed):
            left_out[name] = reason
        else:
            features.append(feature)
    groups = pd.factorize(columns.text(frame, group), sort=True)[0] if group else None
    return Inputs(failed, groups, features, left_out)
