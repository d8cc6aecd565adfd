"""The one table reader: CSV, TSV, JSON, JSON Lines, Parquet and workbooks. It guesses no types."""

import csv
import json
import os
import re
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.dataset

from sakiko_jax.data import delimited, text, workbook
from sakiko_jax.data.evaluations import bfcl, inspect_ai, promptfoo
from sakiko_jax.data.headers import column_key
from sakiko_jax.data.records import from_records
from sakiko_jax.data.text import MAX_COLUMNS, MAX_ROWS, too_large
from sakiko_jax.errors import InputError
from sakiko_jax.home import user_path
from sakiko_jax.json_text import parse_json

Source: TypeAlias = pd.DataFrame | str | os.PathLike

_TOTAL = re.compile(r"(grand )?totals?:?|sum", re.IGNORECASE)


def read_table(source: Source, wanted: Collection[str | None] = ()) -> pd.DataFrame:
    """Reads a table, and drops its blank rows and unnamed columns.

    Args:
      source: A data frame, a file whose ending names its format, or a folder of Parquet shards.
      wanted: Columns that the caller will ask for. They tell a header from a title above it.

    Returns:
      A frame with stripped headers. For error messages, its index counts data rows from 1, and
      `attrs["name"]` says where it came from. `attrs["spreadsheet"]` is set for a CSV file or a
      workbook, which a person may have edited.

    Raises:
      InputError: If it is unreadable, empty or too large, or two headers share a `column_key`.
    """
    if isinstance(source, pd.DataFrame):
        name = source.attrs.get("name", "the table")
        is_numbered = source.attrs.get("rows") == len(source) and not source.index.name
        frame = source if is_numbered else _numbered(_index_as_column(source))
    else:
        name, frame = str(source), _read(user_path(source), list(filter(None, wanted)))
    if len(frame) > MAX_ROWS or len(frame.columns) > MAX_COLUMNS:
        raise too_large(name)
    frame = frame.set_axis([str(column).strip() for column in frame.columns], axis=1)
    if "" in frame.columns:
        frame = frame.drop(columns="")
    if (repeated := frame.columns[frame.columns.map(column_key).duplicated()]).size:
        raise InputError(f"{name} has more than one column named {repeated[0]!r}.")
    if (blank := _blank_rows(frame)).size:  # Dropping nothing would still copy the table.
        frame = frame.drop(blank)
    if frame.attrs.get("spreadsheet") and _ends_in_totals(frame):
        warnings.warn(f"{name}: the last row holds totals, and is left out.", stacklevel=1)
        frame = frame.iloc[:-1]
    if frame.empty:
        raise InputError(f"{name} has no rows.")
    frame.attrs |= {"name": name, "rows": len(frame)}  # Reading it again keeps the numbers.
    return frame


def _numbered(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def _ends_in_totals(frame: pd.DataFrame) -> bool:
    """Whether the last row has "Total" where no other does, and after it only numbers."""
    if frame.empty or not _TOTAL.fullmatch(label := str(frame.iloc[-1, 0]).strip()):
        return False
    has_words = any(isinstance(x, str) and re.search(r"[^\W\d]", x) for x in frame.iloc[-1, 1:])
    return not has_words and (frame.iloc[:, 0].astype("string").str.strip() == label).sum() == 1


def _index_as_column(frame: pd.DataFrame) -> pd.DataFrame:
    """Keeps a named index, unless a column has its name already."""
    names = frame.index.names
    return frame.reset_index(drop=not any(names) or any(name in frame.columns for name in names))


def _blank_rows(frame: pd.DataFrame) -> pd.Index:
    blank = frame.index
    for name in frame.columns:
        cells = frame[name].loc[blank]
        if cells.dtype == object:  # It may hold bytes, which need not be text.
            is_spaces = cells.map(lambda cell: isinstance(cell, str) and not cell.strip())
        else:
            is_spaces = (cells.astype("string").str.strip() == "").fillna(True)
        blank = blank[cells.isna() | is_spaces]
        if blank.empty:
            break
    return blank


def _read(path: Path, wanted: list[str]) -> pd.DataFrame:
    delimited_endings = ".csv", ".tsv", ".txt"
    readers = {
        ".json": json_table,
        ".jsonl": _json_lines,
        ".ndjson": _json_lines,
        ".parquet": _parquet,
        ".eval": inspect_ai.read_archive,
    }
    ending = ".parquet" if path.is_dir() else text.ending(path)
    try:
        if ending in readers:
            return _numbered(readers[ending](path))
        if ending not in (known := [*delimited_endings, *workbook.ENDINGS]):
            raise InputError(f"{path} must end in one of {', '.join([*known, *readers])}.")
        read = delimited.read if ending in delimited_endings else workbook.read
        frame = _numbered(read(path, wanted))
    except (pa.ArrowException, csv.Error, OSError, UnicodeDecodeError) as error:
        raise text.unreadable(path, error) from error
    frame.attrs["spreadsheet"] = True
    return frame


def _parquet(path: Path) -> pd.DataFrame:
    if path.is_dir() or path.suffix.lower() == ".parquet":
        dataset = pyarrow.dataset.dataset(path)
    else:
        form = pyarrow.dataset.ParquetFileFormat()
        with text.open_bytes(path) as unzipped:
            shard = form.make_fragment(pa.py_buffer(unzipped.read()))
        dataset = pyarrow.dataset.FileSystemDataset([shard], shard.physical_schema, form)
    if dataset.count_rows() > MAX_ROWS or len(dataset.schema) > MAX_COLUMNS:
        raise too_large(str(path))
    table = dataset.to_table()
    try:  # Arrow trusts the JSON in which pandas describes the columns.
        return _index_as_column(table.to_pandas(integer_object_nulls=True))
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        OverflowError,
        RuntimeError,
        SyntaxError,
        AssertionError,
    ) as error:
        raise InputError(f"{path} has columns that pandas cannot read ({error!r}).") from error


def _json_lines(path: Path) -> pd.DataFrame:
    text.check_line_count(path)
    return from_records((row for _, row in text.located_records(path)), str(path))


def json_table(path: Path) -> pd.DataFrame:
    """Reads a .json file.

    It may hold an array of rows, an object of columns as pandas writes, JSON Lines, or a log of
    Inspect or promptfoo.

    Raises:
      InputError: If it is none of those.
    """
    try:
        value = parse_json(text.read_text(path))
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":  # Several benchmarks give JSON Lines this ending.
            return _json_lines(path)
        raise InputError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}).") from error
    if inspect_ai.is_log(value):
        return inspect_ai.samples_table(value, value.get("samples") or [], str(path))
    if isinstance(value, dict):
        if results := promptfoo.results_in(value):
            value = results
        elif all(isinstance(column, dict) for column in value.values()):
            value = _rows_of_columns(value)
        elif set(value) >= bfcl.SUMMARY_FIELDS:  # With no failures, it has only this line.
            value = [value]
    if not (isinstance(value, list) and all(isinstance(row, dict) for row in value)):
        raise InputError(f"{path} must hold a JSON array with one object for each row.")
    return from_records(value, str(path))


def _rows_of_columns(columns: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
    rows: dict[str, dict[str, Any]] = {}
    for name, cells in columns.items():
        for label, cell in cells.items():
            rows.setdefault(label, {})[name] = cell
    return list(rows.values())
