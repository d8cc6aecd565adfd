"""CSV and its relatives, with every value as text."""

import csv
import mmap
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from sakiko_jax.data.text import MAX_COLUMNS, too_large
from sakiko_jax.errors import InputError

_DELIMITERS = ",\t;|"
_WIDE = 64  # Past this many columns, text is stored as narrow codes to save memory.


def read(path: Path) -> pd.DataFrame:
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
        raise too_large(str(path))
    ragged: list[pyarrow.csv.InvalidRow] = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(f" {_DELIMITERS}"):
            return "skip"
        ragged.append(row)
        return "error"

    places = [str(i) for i in range(len(names))]
    kind = pa.dictionary(pa.int32(), pa.string()) if len(names) > _WIDE else pa.string()
    try:
        batches = pyarrow.csv.open_csv(
            path,
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=2**25, skip_rows=line, column_names=places
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, invalid_row_handler=on_ragged
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(places, kind)),
        )
        frame = _as_categories(batches) if len(names) > _WIDE else batches.read_pandas()
    except pa.ArrowInvalid as error:
        if not ragged:
            raise
        raise InputError(
            f"{path}, row {ragged[0].number}: {ragged[0].actual_columns} fields, but the header "
            f"({header.strip()[:60]!r}) has {len(names)}. The first row must be the header, and a "
            "value that holds the delimiter needs quotes."
        ) from error
    frame = frame.set_axis(names, axis=1)
    with path.open("rb") as raw, mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ) as content:
        has_quotes = content.find(b'"', len(header.encode())) >= 0
    return _with_quotes_checked(frame, path, delimiter) if has_quotes else frame


def _as_categories(batches: pa.RecordBatchReader) -> pd.DataFrame:
    """Narrows each batch's codes as it comes, since Arrow's take four bytes a cell."""
    parts: list[list[tuple[np.ndarray, pa.Array]]] = [[] for _ in batches.schema]
    for batch in batches:
        for own, column in zip(parts, batch.columns, strict=True):
            narrow = np.min_scalar_type(len(column.dictionary))
            own.append((column.indices.to_numpy().astype(narrow), column.dictionary))
    columns: dict[int, pd.Categorical] = {}
    while parts and parts[0]:
        own = parts.pop(0)
        merged = pa.concat_arrays([words for _, words in own]).dictionary_encode()
        ends = np.cumsum([len(words) for _, words in own])
        renumbered = np.split(merged.indices.to_numpy(), ends[:-1])
        codes = np.concatenate(
            [new.take(old) for new, (old, _) in zip(renumbered, own, strict=True)]
        )
        categories = pd.Index(merged.dictionary, "string")
        columns[len(columns)] = pd.Categorical.from_codes(codes, categories, validate=False)
    return pd.DataFrame(columns, columns=range(len(batches.schema)), copy=False)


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
