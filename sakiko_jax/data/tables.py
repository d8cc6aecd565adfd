"""The one table reader: CSV, TSV, JSON, JSON Lines and Parquet. It guesses no types."""

import csv
import json
import mmap
import os
from pathlib import Path
from typing import TypeAlias

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset

from sakiko_jax.data.text import existing_file, json_lines, not_utf8, parse_json
from sakiko_jax.errors import InputError

MAX_ROWS, MAX_COLUMNS = 50_000_000, 20_000
_DELIMITERS = ",\t;|"
_WIDE = 64  # Past this many columns, text is stored as codes to save memory.

Source: TypeAlias = pd.DataFrame | str | os.PathLike


def read_table(source: Source) -> pd.DataFrame:
    """A data frame, a file, or a folder of Parquet shards. The index counts data rows from 1."""
    if isinstance(source, pd.DataFrame):
        name = source.attrs.get("name", "the table")
        frame = source.reset_index(drop=not any(source.index.names) or _shadows(source))
    else:
        name, frame = str(source), _read(Path(source).expanduser())
    if len(frame) > MAX_ROWS or len(frame.columns) > MAX_COLUMNS:
        raise _too_large(name)
    frame = frame.set_axis([str(column).strip() for column in frame.columns], axis=1)
    frame = frame.loc[:, frame.columns != ""]
    if (repeated := frame.columns[frame.columns.map(column_key).duplicated()]).size:
        raise InputError(f"{name} has more than one column named {repeated[0]!r}.")
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    frame = frame.drop(_blank_rows(frame))
    if frame.empty:
        raise InputError(f"{name} has no rows.")
    frame.attrs["name"] = name
    return frame


def column_key(name: str) -> str:
    """Headers match whatever their case, and whether words are joined by spaces or underscores."""
    return "_".join(name.casefold().split())


def _shadows(frame: pd.DataFrame) -> bool:
    return any(name in frame.columns for name in frame.index.names)


def _too_large(name: str) -> InputError:
    return InputError(f"{name} is over the limit of {MAX_ROWS:,} rows or {MAX_COLUMNS:,} columns.")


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
            ".csv": _delimited,
            ".tsv": _delimited,
            ".txt": _delimited,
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
        raise _too_large(str(path))
    frame = dataset.to_table().to_pandas(integer_object_nulls=True)
    return frame.reset_index(drop=not any(frame.index.names) or _shadows(frame))


def _json_lines(path: Path) -> pd.DataFrame:
    return pd.DataFrame([row for _, row in json_lines(path)], dtype=object)


def json_table(path: Path) -> pd.DataFrame:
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


def _delimited(path: Path) -> pd.DataFrame:
    with path.open(encoding="utf-8-sig") as file:
        filled = (pair for pair in enumerate(file, 1) if pair[1].strip(f" \n{_DELIMITERS}"))
        line, header = next(filled, (0, ""))
        if header.startswith("sep="):  # A hint for Excel.
            line, header = next(filled, (0, ""))
    if not header:
        return pd.DataFrame()
    delimiter = max(_DELIMITERS, key=lambda d: len(next(csv.reader([header], delimiter=d))))
    names = next(csv.reader([header], delimiter=delimiter, skipinitialspace=True))
    if len(names) > MAX_COLUMNS:
        raise _too_large(str(path))
    ragged: list[pyarrow.csv.InvalidRow] = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(f" {_DELIMITERS}"):
            return "skip"
        ragged.append(row)
        return "error"

    places = [str(i) for i in range(len(names))]
    kind = pa.dictionary(pa.int32(), pa.string()) if len(names) > _WIDE else pa.string()
    try:
        table = pyarrow.csv.read_csv(
            path,
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=2**25, skip_rows=line, column_names=places
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, invalid_row_handler=on_ragged
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, kind)),
        )
    except pa.ArrowInvalid as error:
        if not ragged:
            raise
        raise InputError(
            f"{path}, row {ragged[0].number}: {ragged[0].actual_columns} fields, but the header "
            f"({header.strip()[:60]!r}) has {len(names)}. The first row must be the header, and a "
            "value that holds the delimiter needs quotes."
        ) from error
    frame = table.to_pandas().set_axis(names, axis=1)
    with path.open("rb") as raw, mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ) as content:
        has_quotes = content.find(b'"', len(header.encode())) >= 0
    return _with_quotes_checked(frame, path, delimiter) if has_quotes else frame


def _with_quotes_checked(frame: pd.DataFrame, path: Path, delimiter: str) -> pd.DataFrame:
    """Arrow keeps quotes that follow a space, and lets an unclosed one swallow later rows."""
    spans_lines = False
    for i, (_, cells) in enumerate(list(frame.items())):
        spans_lines |= cells.str.contains("\n", regex=False).any()
        if cells.str.match(r' +"').any():
            frame.isetitem(i, cells.str.replace(r'^ +"(.*)" *$', r"\1", regex=True).array)
    if spans_lines:
        csv.field_size_limit(2**31 - 1)
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows, whole = csv.reader(file, delimiter=delimiter, strict=True), 0
            try:
                for _ in rows:
                    whole = rows.line_num
            except csv.Error as error:
                raise InputError(
                    f"{path}, line {whole + 1}: a quote is not closed at the end of its value."
                ) from error
    return frame
