"""Reading a table's columns as text, flags or numbers, the same whatever format held them."""

import json
import re
import unicodedata
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from sakiko_jax.data.headers import column_key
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
_GROUPED = r"[-+]?[1-9]\d{{0,2}}([{0}]\d{{3}})+"  # 1,234 or 1.234, given the mark.

DecimalMark: TypeAlias = Callable[[], str | None]
"""Gives what `decimal_mark` does. It is called only for a column that does not settle it alone."""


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

    def without_case(self) -> "Column":
        """Merges values that differ in case, width or a final period, under the commonest one."""
        plain = self.values.str.normalize("NFKC").str.casefold()
        keys, distinct = pd.factorize(plain.str.removesuffix("."))
        if len(distinct) == len(keys):
            return self
        rows = np.bincount(self.codes + 1, minlength=len(keys) + 1)[1:]
        spellings = pd.DataFrame({"key": keys, "rows": rows, "value": self.values})
        ranked = spellings.sort_values(["key", "rows", "value"], ascending=[True, False, False])
        values = pd.Index(ranked.drop_duplicates("key")["value"], "string").rename(None)
        return Column(self.name, np.append(keys, -1)[self.codes], values)

    def numbers(self, mark: DecimalMark | None = None) -> Float[np.ndarray, " rows"] | None:
        """Each row's number, with NaN for a gap; None if any is something else.

        It takes decimal commas and separators of thousands, and drops a final percent sign.

        Args:
          mark: The table's decimal mark, which settles what 1,200 and 2.030 are. Without it, a
            point that could be a decimal one is.

        Raises:
          InputError: If the column's commas or points could mark either thousands or decimals.
        """
        present = ~self.values.str.casefold().isin(_GAPS)
        words = self.values[present].str.removesuffix("%").str.replace("\u2212", "-")
        if mark:
            words = self._settled(words, mark)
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

    def _settled(self, words: pd.Index, mark: DecimalMark) -> pd.Index:
        """Rewrites numbers whose separator could mark thousands, so that it has one reading."""
        if not words[:9].str.normalize("NFKC").str.contains(r"\d").any():
            return words
        if not words.str.fullmatch("[ -~]*").all():
            words = words.str.normalize("NFKC")
        words = words.str.replace("['\u2019]", " ", regex=True)  # As in 1'234.5
        for sign, other, noun in ((".", ",", "point"), (",", ".", "comma")):
            has_sign = words.str.contains(sign, regex=False).astype(bool)
            has_other = words.str.contains(other, regex=False).astype(bool)
            unclear = words[has_sign & ~has_other]
            if unclear.empty or not unclear.str.fullmatch(_GROUPED.format(sign)).all():
                continue
            if not words.str.fullmatch(r"[-+]?[\d.,]+").all():
                break
            if has_other.any() or (unclear.str.count(f"[{sign}]") > 1).any():
                form = rf"({_GROUPED.format(sign)}|[-+]?\d+)([{other}]\d+)?"
                if words.str.fullmatch(form).all():
                    return words.str.replace(sign, "").str.replace(other, ".")
                continue
            if mark() == other:
                warnings.warn(
                    f"In the column {self.name!r}, the {noun} in {unclear[0]} is read as marking "
                    f"thousands, since the table's decimals are written with {other!r}.",
                    stacklevel=1,
                )
                return words.str.replace(sign, "")
            if mark() == sign:
                return words.str.replace(sign, ".")
            # No program writes decimals as both 2.030 and 126.
            whole = words[~has_sign].str.lstrip("+-").str.len()
            if sign == "." and len(whole) and (unclear.str.endswith("0").any() or max(whole) > 2):
                raise InputError(
                    f"In the column {self.name!r}, the point in {unclear[0]} could mark thousands "
                    "or decimals. Write it without the point, or give every number a decimal part."
                )
        return words

    def first_non_number(self) -> str | None:
        """A value that is no number, such as "12 kg", if most values start like one; else None."""
        numeric = self.values.str.match("[-+$€£]?[1-9]")
        not_numbers = self.values[~self.values.str.fullmatch(_NUMBER).astype(bool)]
        return not_numbers[0] if len(not_numbers) and 2 * numeric.sum() > len(self.values) else None


def decimal_mark(frame: pd.DataFrame) -> str | None:
    """The point or comma that a table's text marks decimals with; None if it shows neither or both.

    A column shows it if it holds only numbers, and one of them, such as 0,5, has no other reading.
    """
    marks = set()
    for _, cells in frame.items():
        if pd.api.types.is_numeric_dtype(cells):
            continue
        values = Column.of(cells).values
        words = values[~values.str.casefold().isin(_GAPS)].str.removesuffix("%")
        for sign, other in (".,", ",."):
            form = rf"({_GROUPED.format(other + _SPACE[1:-1])}|[-+]?\d+)([{sign}]\d+)?"
            if words.str.fullmatch(form).all():
                marked = words[words.str.contains(sign, regex=False).astype(bool)]
                if not marked.str.fullmatch(_GROUPED.format(sign)).all():
                    marks.add(sign)
    return marks.pop() if len(marks) == 1 else None


def _text(value: Any) -> str:
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip()).encode(errors="replace").decode()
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
            f"{frame.attrs['name']} has no column {name!r}. Its header has: "
            f"{', '.join(frame.columns[:30])}."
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
