"""A table's columns sorted by role: the outcome, the groups, and those that describe the rows."""

import functools
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from sakiko_jax.data import columns
from sakiko_jax.data.headers import column_key
from sakiko_jax.errors import InputError
from sakiko_jax.studies.slices import hashes
from sakiko_jax.studies.slices.features import Feature, Mask, from_column, why_left_out

Groups = Int[np.ndarray, " rows"] | None


class Inputs(NamedTuple):
    """A checked table.

    Attributes:
      failed: Whether each row is an error, `[rows]`.
      groups: Each row's group, numbered from 0, `[rows]`; None if the rows are independent.
      features: The columns that describe the rows, in order of name.
      left_out: For each column that is of no use, the reason.
      unit_hashes: Of each row's group or, with none, of the row itself, `[rows]`. None before
        result format 4.
    """

    failed: Mask
    groups: Groups
    features: list[Feature]
    left_out: dict[str, str]
    unit_hashes: hashes.Hashes | None = None


def check_table(
    frame: pd.DataFrame,
    error: str | None,
    correct: str | None,
    group: str | None,
    ignore: Sequence[str],
    result_format: int,
) -> Inputs:
    """Reads each column of a table in its role.

    Args:
      frame: From `read_table`.
      error: The column that is true for a failure.
      correct: Instead of `error`, the column that is true for a success.
      group: The column that names each row's group, if there is one.
      ignore: Columns to leave out.
      result_format: Before format 4, letter case counts, each column's numbers are read without
        regard to the others', and rows are not hashed.

    Raises:
      InputError: If the outcome is not named just once, or a column is absent or cannot be read.
    """
    if bool(error) == bool(correct):
        raise InputError("Name the outcome once: either an error column or a correctness column.")
    failed = columns.flags(frame, error) if error else ~columns.flags(frame, str(correct))
    named = {columns.header(frame, name) for name in (error, correct, group, *ignore) if name}
    mark = functools.cache(lambda: columns.decimal_mark(frame)) if result_format >= 4 else None
    names = sorted(set(frame.columns) - named, key=column_key)
    read = [from_column(frame[name], mark) for name in names]
    # What remains of an evaluation tool's log was there before the outcome, so is no copy of it.
    outcome = None if frame.attrs.get("tool") else failed
    left_out = {x.name: reason for x in read if (reason := why_left_out(x, outcome))}
    features = [feature for feature in read if feature.name not in left_out]
    for feature in features:
        if feature.respelt:
            warnings.warn(
                f"In the column {feature.name!r}, values that differ in case or a final period are "
                f"one. Respelt: {', '.join(feature.respelt[:6])}.",
                stacklevel=1,
            )
    groups, group_names = (
        pd.factorize(columns.text(frame, group), sort=True) if group else (None, ())
    )
    if result_format < 4:
        return Inputs(failed, groups, features, left_out)
    units = hashes.of_texts(group_names)[groups] if group else hashes.of_rows(read, failed)
    return Inputs(failed, groups, features, left_out, units)
