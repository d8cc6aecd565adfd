"""The one table reader: CSV, TSV, JSON, JSON Lines and Parquet. It guesses no types."""

import csv
import json
import os
from pathlib import Path
from typing import TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.dataset

from sakiko_jax.data import delimited
from sakiko_jax.data.text import (
    MAX_COLUMNS,
    MAX_ROWS,
    existing_file,
    json_lines,
    not_utf8,
    too_large,
)
from sakiko_jax.errors import InputError
from sakiko_jax.json_text import parse_json

Source: TypeAlias = pd.DataFrame | str | os.PathLike


def read_table(source: Source) -> pd.DataFrame:
    """Reads a table, and drops its blank rows and unnamed columns.

    Args:
      source: A data frame, a file whose ending names its format, or a folder of Parquet shards.

    Returns:
      A frame with stripped headers. For error messages, its index counts data rows from 1, and
      `attrs["name"]` says where it came from.

    Raises:
      InputError: If it is unreadable, empty or too large, or two headers share a `column_key`.
    """
    if isinstance(source, pd.DataFrame):
        name = source.attrs.get("name", "the table")
        frame = _index_as_column(source)
    else:
        name, frame = str(source), _read(Path(source).expanduser())
    if len(frame) > MAX_ROWS or len(frame.columns) > MAX_COLUMNS:
        raise too_large(name)
    frame = frame.set_axis([str(column).strip() for column in frame.columns], axis=1)
    if "" in frame.columns:
        frame = frame.drop(columns="")
    if (repeated := frame.columns[frame.columns.map(column_key).duplicated()]).size:
        raise InputError(f"{name} has more than one column named {repeated[0]!r}.")
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    if (blank := _blank_rows(frame)).size:  # Dropping nothing would still copy the table.
        frame = frame.drop(blank)
    if frame.empty:
        raise InputError(f"{name} has no rows.")
    frame.attrs["name"] = name
    return frame


def column_key(name: str) -> str:
    """What headers are matched by, so that case, and spaces for underscores, make no difference.

    >>> column_key("Gold  Action")
    'gold_action'
    """
    return "_".join(name.casefold().split())


def _index_as_column(frame: pd.DataFrame) -> pd.DataFrame:
    """Keeps a named index, unless a column has its name already."""
    names = frame.index.names
    return frame.reset_index(drop=not any(names) or any(name in frame.columns for name in names))


def _blank_rows(frame: pd.DataFrame) -> pd.Index:
    blank = frame.index
    for name in frame.columns:
        cells = frame[name].loc[blank]
        blank = blank[cells.isna() | (cells.astype("string").str.strip() == "").fillna(True)]
        if blank.empty:
            break
    return blank


def _read(path: Path) -> pd.DataFrame:
    try:
        if path.is_dir():
            return _parquet(path)
        readers = {
            ".csv": delimited.read,
            ".tsv": delimited.read,
            ".txt": delimited.read,
            ".json": json_table,
            ".jsonl": _json_lines,
            ".ndjson": _json_lines,
            ".parquet": _parquet,
        }
        if (suffix := existing_file(path).suffix.lower()) not in readers:
            raise InputError(f"{path} must end in one of {', '.join(readers)}.")
        return readers[suffix](path)
    except UnicodeDecodeError as error:
        raise not_utf8(path) from error
    except (pa.ArrowException, csv.Error, OSError) as error:
        if "invalid UTF8" in str(error):
            raise not_utf8(path) from error
        raise InputError(f"{path} cannot be read: {error}") from error


def _parquet(path: Path) -> pd.DataFrame:
    dataset = pyarrow.dataset.dataset(path)
    if dataset.count_rows() > MAX_ROWS or len(dataset.schema) > MAX_COLUMNS:
        raise too_large(str(path))
    return _index_as_column(dataset.to_table().to_pandas(integer_object_nulls=True))


def _json_lines(path: Path) -> pd.DataFrame:
    return pd.DataFrame([row for _, row in json_lines(path)], dtype=object)


def json_table(path: Path) -> pd.DataFrame:
    """Reads a .json file: an array of rows, an object of columns as pandas writes, or JSON Lines.

    Raises:
      InputError: If it is none of those.
    """
    try:
        value = parse_json(path.read_text(encoding="utf-8-sig"))
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":  # Several benchmarks give JSON Lines this ending.
            return _json_lines(path)
        raise InputError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from error
    is_records = isinstance(value, list) and all(isinstance(row, dict) for row in value)
    is_columns = isinstance(value, dict) and all(isinstance(c, dict) for c in value.values())
    if not (is_records or is_columns):
        raise InputError(f"{path} must hold a JSON array with one object for each row.")
    return pd.DataFrame(value, dtype=object)
