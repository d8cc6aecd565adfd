"""A table's columns as flags, numbers or categories, or the reason to leave them out."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Shaped, UInt64

from sakiko_jax.data.columns import Column
from sakiko_jax.data.tables import column_key

_ID_NAME = re.compile(r"(.*_)?(id|uuid|idx)|index|row|unnamed:_\d+")
_FREE_TEXT_LETTERS = 80

Mask = Bool[np.ndarray, " rows"]


class Feature(NamedTuple):
    """Numbers are floats, with NaN for a gap. Flags and categories are codes, with -1."""

    name: str
    values: Shaped[np.ndarray, " rows"]
    categories: pd.Index | None = None  # Sorted.
    spoiler: str | None = None  # A value that kept it from being read as numbers.

    @property
    def is_number(self) -> bool:
        return self.values.dtype.kind == "f"

    @property
    def gaps(self) -> Mask:
        return np.isnan(self.values) if self.is_number else self.values < 0

    def ranks(self) -> UInt64[np.ndarray, " rows"]:
        """Each row's value as a number that does not depend on how the file spelt it."""
        codes = np.unique(self.values, return_inverse=True)[1] if self.is_number else self.values
        return codes.astype(np.uint64)


def of(cells: pd.Series) -> Feature:
    name = str(cells.name)
    if pd.api.types.is_numeric_dtype(cells):  # Spared the trip through text.
        return _numeric(name, cells.to_numpy(float, na_value=np.nan))
    column = Column.of(cells)
    for read in (column.flags, column.numbers):
        if (numbers := read()) is not None:
            return _numeric(name, numbers)
    codes = np.append(np.argsort(column.values.argsort()), -1)[column.codes]
    # Narrow, since every column is held at once.
    narrow = np.min_scalar_type(-len(column.values) - 2)
    return Feature(name, codes.astype(narrow), column.values.sort_values(), column.spoiler())


def _numeric(name: str, numbers: np.ndarray) -> Feature:
    gaps = np.isnan(numbers)
    is_flag = (gaps | (numbers == 0) | (numbers == 1)).all()
    return Feature(name, np.where(gaps, -1, numbers).astype(np.int8) if is_flag else numbers)


def why_left_out(feature: Feature, outcome: Mask) -> str | None:
    """Judged on the whole column. Only an exact copy of the outcome is judged by the outcome."""
    like_first = feature.gaps if feature.gaps[0] else feature.values == feature.values[0]
    if like_first.all():
        return "constant"
    if (like_first == (outcome == outcome[0])).all():
        return "a copy of the outcome"
    if feature.categories is None and not feature.is_number:
        return None
    if _ID_NAME.fullmatch(column_key(feature.name)):
        return "identifier"
    if feature.categories is None:
        return None
    if np.mean(feature.categories.str.len()) > _FREE_TEXT_LETTERS:
        return "free text"
    if len(feature.categories) <= len(outcome) / 2:
        return None
    return f"{feature.spoiler!r} is no number" if feature.spoiler else "identifier or free text"
