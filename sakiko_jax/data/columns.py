"""Reading a table's columns as text, flags or numbers, the same whatever format held them."""

import json
import re
import unicodedata
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from sakiko_jax.data.tables import column_key
from sakiko_jax.errors import InputError

_FLAGS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0", "1,0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0", "0,0"), False),
}
# These mean a missing value only among numbers or flags. In text they mean themselves.
_GAPS = ("na", "n/a", "nan", "null", "none", "-", "#n/a", "#div/0!", "#value!", "#ref!", "#num!")
_NUMBER = r"[-+]?(((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][-+]?\d+)?|inf)"  # Not 007, which is a name.
_THOUSANDS = r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"  # 1,234.5
_SPACE = "[ \u00a0\u202f]"
_SPACED_THOUSANDS = rf"[-+]?[1-9]\d{{0,2}}({_SPACE}\d{{3}})+([.,]\d*)?"  # 1 234,5
_DOTTED_THOUSANDS = r"[-+]?[1-9]\d{0,2}(\.\d{3})+,\d+"  # 1.234,5


class Column(NamedTuple):
    """A column as its distinct values, so that each is parsed once however many rows have it.

    >>> column = Column.of(pd.Series(["1,5", " 2", None, "2"], name="price"))
    >>> column.codes.tolist(), column.values.tolist(), column.numbers().tolist()
    ([0, 1, -1, 1], ['1,5', '2'], [1.5, 2.0, nan, 2.0])

    Attributes:
      name: Its header.
      codes: Each row's index into `values`, `[rows]`; -1 for an empty cell.
      values: The distinct values, as stripped text.
    """

    name: str
    codes: Int[np.ndarray, " rows"]
    values: pd.Index

    @classmethod
    def of(cls, cells: pd.Series) -> "Column":
        """Reads cells of any dtype. Those that give the same text, such as 1.0 and "1", merge."""
        if isinstance(stored := cells.array, pd.Categorical):
            codes, distinct = stored.codes, stored.categories
        else:
            try:
                codes, distinct = pd.factorize(cells)
            except TypeError:  # Lists and objects cannot be hashed.
                codes, distinct = pd.factorize(cells.map(_text, na_action="ignore"))
        # A categorical may list values that no row has.
        counts = np.bincount(codes.astype(np.intp) + 1, minlength=len(distinct) + 1)[1:].tolist()
        code_of: dict[str, int] = {}
        new_codes = [
            code_of.setdefault(word, len(code_of)) if count and (word := _text(value)) else -1
            for value, count in zip(distinct.tolist(), counts, strict=True)
        ]
        values = pd.Index(list(code_of), "string")
        # An old code of -1 takes the last entry.
        return cls(str(cells.name), np.array([*new_codes, -1]).take(codes), values)

    def text(self) -> pd.api.extensions.ExtensionArray:
        """Each row's value, `[rows]`, with NA for an empty cell."""
        return self.values.array.take(self.codes, allow_fill=True)

    def flags(self) -> Float[np.ndarray, " rows"] | None:
        """Each row's true or false as 1 or 0, with NaN for a gap; None if any is something else."""
        if len(self.values) > 4 * len(_FLAGS):
            return None
        words = [value.casefold() for value in self.values.tolist()]
        if not all(word in _FLAGS or word in _GAPS for word in words):
            return None
        return np.array([*(_FLAGS.get(word, np.nan) for word in words), np.nan])[self.codes]

    def numbers(self) -> Float[np.ndarray, " rows"] | None:
        """Each row's number, with NaN for a gap; None if any is something else.

        It takes decimal commas and separators of thousands, and drops a final percent sign.

        Raises:
          InputError: If the column's commas could mark either thousands or decimals.
        """
        present = ~self.values.str.casefold().isin(_GAPS)
        words = self.values[present].str.removesuffix("%").str.replace("\u2212", "-")
        spaced = words.str.fullmatch(_SPACED_THOUSANDS)
        dotted = words.str.fullmatch(_DOTTED_THOUSANDS)
        words = words.where(~spaced, words.str.replace(_SPACE, "", regex=True))
        words = words.where(~dotted, words.str.replace(".", ""))
        plain = words.str.fullmatch(_NUMBER).astype(bool)
        if not plain.all():
            decimal = words.str.replace(",", ".")
            as_decimal = decimal.str.fullmatch(_NUMBER).all()
            as_thousands = words[~plain].str.fullmatch(_THOUSANDS).all()
            if as_decimal and as_thousands:
                raise InputError(
                    f"In the column {self.name!r}, the comma in {words[~plain][0]} could mark "
                    "thousands or decimals. Write it without the comma, or with a point."
                )
            if not (as_decimal or as_thousands):
                return None
            words = decimal if as_decimal else words.str.replace(",", "")
        parsed = np.full(len(self.values) + 1, np.nan)
        parsed[:-1][present] = words.astype(float)
        return parsed[self.codes]

    def first_non_number(self) -> str | None:
        """A value that is no number, such as "12 kg", if most values start like one; else None."""
        numeric = self.values.str.match("[-+$€£]?[1-9]")
        not_numbers = self.values[~self.values.str.fullmatch(_NUMBER).astype(bool)]
        return not_numbers[0] if len(not_numbers) and 2 * numeric.sum() > len(self.values) else None


def _text(value: Any) -> str:
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip())
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return json.dumps(value, default=str) if isinstance(value, list | dict) else str(value)


def find(frame: pd.DataFrame, name: str) -> str | None:
    """The header of `frame` that matches `name` by `column_key`; None if none does."""
    return next((c for c in frame.columns if column_key(c) == column_key(name)), None)


def header(frame: pd.DataFrame, name: str) -> str:
    """As `find`, for a column that must be there. `frame` is from `read_table`.

    Raises:
      InputError: If it is not. The message lists the headers.
    """
    if (match := find(frame, name)) is None:
        raise InputError(
            f"{frame.attrs['name']} has no column {name!r}. Its header, which must be the first "
            f"row, has: {', '.join(frame.columns[:30])}."
        )
    return match


def text(frame: pd.DataFrame, name: str, gaps: bool = False) -> pd.Series:
    """A column as stripped text.

    Args:
      frame: From `read_table`.
      name: The column's header, as for `find`.
      gaps: Whether cells may be empty. Those that are become NA.

    Returns:
      A string for each row, with the frame's index.

    Raises:
      InputError: If there is no such column, or a cell is empty that may not be.
    """
    column = Column.of(frame[header(frame, name)])
    if not gaps and (column.codes < 0).any():
        raise _bad_row(frame, column.codes < 0, f"{column.name!r} is empty")
    return pd.Series(column.text(), frame.index)


def flags(frame: pd.DataFrame, name: str) -> Bool[np.ndarray, " rows"]:
    """The column `name` of a frame from `read_table`, as booleans, `[rows]`.

    Raises:
      InputError: If there is no such column, or a cell is not true/false, yes/no or 1/0.
    """
    column = Column.of(frame[header(frame, name)])
    known = np.array([*(_FLAGS.get(v.casefold(), np.nan) for v in column.values), np.nan])
    if (bad := np.isnan(known[column.codes])).any():
        code = column.codes[bad.argmax()]
        content = "empty" if code < 0 else repr(column.values[code])
        raise _bad_row(frame, bad, f"{column.name!r} is {content}, not true/false, yes/no or 1/0")
    return known[column.codes] > 0


def natural_order(value: str) -> list:
    """A sort key that puts v2 before v10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d{1,99})", value))]


def _bad_row(frame: pd.DataFrame, bad: Bool[np.ndarray, " rows"], cause: str) -> InputError:
    others = f" (and so in {bad.sum() - 1:,} more rows)" if bad.sum() > 1 else ""
    return InputError(
        f"{frame.attrs['name']}, data row {frame.index[bad.argmax()]}: {cause}{others}."
    )
