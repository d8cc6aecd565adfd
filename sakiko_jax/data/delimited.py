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
    """Reads a UTF-8 file whose first filled line is its header.

    The delimiter is whichever of comma, tab, semicolon and bar gives the header the most fields.

    Returns:
      Every value as text. In a wide table the columns are categorical.

    Raises:
      InputError: For too many columns, a row with the wrong number of fields, or an open quote.
    """
    header_line, header = _find_header(path)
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

    numbered = [str(i) for i in range(len(names))]  # The real names may repeat or be empty.
    is_wide = len(names) > _WIDE
    cell_type = pa.dictionary(pa.int32(), pa.string()) if is_wide else pa.string()
    try:
        batches = pyarrow.csv.open_csv(
            path,
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=2**25, skip_rows=header_line, column_names=numbered
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, invalid_row_handler=on_ragged
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(numbered, cell_type)),
        )
        frame = _as_categories(batches) if is_wide else batches.read_pandas()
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


def _find_header(path: Path) -> tuple[int, str]:
    """The header's line number, from 1, and its text, which is empty if the file has none."""
    with path.open(encoding="utf-8-sig") as file:
        lines = enumerate(file, start=1)
        filled = ((number, line) for number, line in lines if line.strip(f" \n{_DELIMITERS}"))
        number, header = next(filled, (0, ""))
        if header.startswith("sep="):  # A hint for Excel.
            number, header = next(filled, (0, ""))
    return number, header


def _as_categories(batches: pa.RecordBatchReader) -> pd.DataFrame:
    """Narrows each batch's codes as it comes, since Arrow's take four bytes a cell."""
    chunks_by_column: list[list[tuple[np.ndarray, pa.Array]]] = [[] for _ in batches.schema]
    for batch in batches:
        for chunks, column in zip(chunks_by_column, batch.columns, strict=True):
            narrow = np.min_scalar_type(len(column.dictionary))
            chunks.append((column.indices.to_numpy().astype(narrow), column.dictionary))
    columns: dict[int, pd.Categorical] = {}
    while chunks_by_column and chunks_by_column[0]:
        chunks = chunks_by_column.pop(0)  # Frees each column's chunks once they are merged.
        merged = pa.concat_arrays([words for _, words in chunks]).dictionary_encode()
        ends = np.cumsum([len(words) for _, words in chunks])
        renumbered = np.split(merged.indices.to_numpy(), ends[:-1])
        codes = np.concatenate(
            [new.take(old) for new, (old, _) in zip(renumbered, chunks, strict=True)]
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
            rows = csv.reader(file, delimiter=delimiter, strict=True)
            row_start = 1  # The line on which the row being read begins.
            try:
                for _ in rows:
                    row_start = rows.line_num + 1
            except csv.Error as error:
                raise InputError(
                    f"{path}, line {row_start}: a quote is not closed at the end of its value."
                ) from error
    return frame
