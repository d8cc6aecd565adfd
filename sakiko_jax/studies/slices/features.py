"""One column of a table as flags, numbers or categories, or the reason to leave it out."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Shaped, UInt64

from sakiko_jax.data.columns import Column, DecimalMark
from sakiko_jax.data.headers import column_key

_ID_NAME = re.compile(r"(.*_)?(id|uuid|idx)|index|row|unnamed:_\d+")
_FREE_TEXT_LETTERS = 80

Mask = Bool[np.ndarray, " rows"]


class Feature(NamedTuple):
    """A column that may describe the rows.

    Attributes:
      name: Its header.
      values: `[rows]`. Numbers are floats, with NaN where one is missing. Flags are 0 or 1, and
        categories are indices into `categories`, both with -1 where one is missing.
      categories: In sorted order; None for flags and numbers.
      non_number: In a column of text that mostly looks like numbers, a value that is none.
      respelt: Values that were merged with a category that differs from them only in case.
    """

    name: str
    values: Shaped[np.ndarray, " rows"]
    categories: pd.Index | None = None
    non_number: str | None = None
    respelt: tuple[str, ...] = ()

    @property
    def is_number(self) -> bool:
        """Whether it holds numbers, as against flags or categories."""
        return self.values.dtype.kind == "f"

    @property
    def is_flag(self) -> bool:
        """Whether it holds only true and false."""
        return self.categories is None and not self.is_number

    @property
    def is_identifier(self) -> bool:
        """Whether its name, such as `id` or `row_id`, says that it only tells rows apart."""
        return not self.is_flag and bool(_ID_NAME.fullmatch(column_key(self.name)))

    @property
    def missing(self) -> Mask:
        """The rows that have no value."""
        return np.isnan(self.values) if self.is_number else self.values < 0

    def ranks(self) -> UInt64[np.ndarray, " rows"]:
        """Each row's value as a number that does not depend on how the file spelt it."""
        codes = np.unique(self.values, return_inverse=True)[1] if self.is_number else self.values
        return codes.astype(np.uint64)


def from_column(cells: pd.Series, mark: DecimalMark | None = None) -> Feature:
    """Reads a column as flags if it can, else as numbers, else as categories.

    Args:
      cells: The column.
      mark: As for `Column.numbers`. With it, letter case is ignored too. Results before format 4
        had neither.

    Raises:
      InputError: If it holds numbers whose separators could mark thousands or decimals.
    """
    name = str(cells.name)
    if pd.api.types.is_numeric_dtype(cells):  # Spared the trip through text.
        return _flags_or_numbers(name, cells.to_numpy(float, na_value=np.nan))
    column = Column.of(cells)
    if (numbers := column.flags()) is None:
        is_typed = cells.dtype == object and not any(isinstance(cell, str) for cell in cells)
        numbers = column.numbers(None if is_typed else mark)
    if numbers is not None:
        return _flags_or_numbers(name, numbers)
    spellings, column = column.values, column.without_case() if mark else column
    respelt = (
        tuple(spellings.difference(column.values)) if len(spellings) > len(column.values) else ()
    )
    sorted_index = np.argsort(column.values.argsort())
    codes = np.append(sorted_index, -1)[column.codes]  # A missing value's code, -1, stays -1.
    # Narrow, since every column is held at once.
    narrow = np.min_scalar_type(-len(column.values) - 2)
    return Feature(
        name, codes.astype(narrow), column.values.sort_values(), column.first_non_number(), respelt
    )


def why_left_out(feature: Feature, failed: Mask | None) -> str | None:
    """Why a column is of no use in describing the rows; None if it is of use.

    The whole column is judged, holdout rows included. So the outcome, `failed`, serves only to
    recognise an exact copy of itself or of its negation. It is None if no column can be one.
    """
    like_first = feature.missing if feature.missing[0] else feature.values == feature.values[0]
    if like_first.all():
        return "constant"
    if failed is not None and (like_first == (failed == failed[0])).all():
        return "a copy of the outcome"
    if feature.is_flag:
        return None
    if feature.is_identifier:
        return "identifier"
    if feature.categories is None:
        return None
    if np.mean(feature.categories.str.len()) > _FREE_TEXT_LETTERS:
        return "free text"
    if len(feature.categories) <= len(feature.values) / 2:
        return None
    if feature.non_number:
        return f"{feature.non_number!r} is no number"
    return "identifier or free text"


def _flags_or_numbers(name: str, numbers: Float[np.ndarray, " rows"]) -> Feature:
    missing = np.isnan(numbers)
    is_flag = (missing | (numbers == 0) | (numbers == 1)).all()
    return Feature(name, np.where(missing, -1, numbers).astype(np.int8) if is_flag else numbers)
