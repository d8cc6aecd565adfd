"""CSV and its relatives, with every value as text."""

import csv
import io
import itertools
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from sakiko_jax.data.headers import MAX_TITLE_ROWS, Header, find_header
from sakiko_jax.data.text import MAX_COLUMNS, check_line_count, open_text, too_large, utf8_stream
from sakiko_jax.errors import InputError

_DELIMITERS = ",\t;|"
_WIDE = 64  # Past this many columns, text is stored as narrow codes to save memory.
_HEAD_BYTES = 2**23  # The header is looked for within these.


class _Layout(NamedTuple):
    delimiter: str
    header: Header
    names: list[str]
    lines: int  # Up to the end of the header.


def read(path: Path, wanted: Collection[str] = ()) -> pd.DataFrame:
    """Reads a file whose delimiter is a comma, tab, semicolon or bar.

    Args:
      path: The file.
      wanted: Columns by which `find_header` knows the header. The delimiter is whichever gives the
        header the most of these, and then the most fields.

    Returns:
      Every value as text. In a wide table the columns are categorical.

    Raises:
      InputError: For too many rows or columns, a row with the wrong number of fields, or an open
        quote.
    """
    check_line_count(path)
    csv.field_size_limit(2**31 - 1)
    stream = utf8_stream(path)
    head = stream.read_at(_HEAD_BYTES, 0).decode("utf-8-sig", "replace")
    if not (layout := _layout(head, wanted)):
        return pd.DataFrame()
    delimiter, header, names, header_line = layout
    if len(names) > MAX_COLUMNS:
        raise too_large(str(path))
    header.warn_of_title(str(path))
    if len(head.rstrip("\r\n").splitlines()) <= header_line and stream.size() < _HEAD_BYTES:
        return pd.DataFrame(columns=names)
    blocks = (stream.read_at(2**20, start) for start in range(0, stream.size(), 2**20))
    has_quotes = any(b'"' in block for block in blocks)
    stream.seek(0)
    ragged: list[pyarrow.csv.InvalidRow] = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(f" `{_DELIMITERS}"):  # Backticks end a table that was pasted.
            return "skip"
        ragged.append(row)
        return "error"

    numbered = [str(i) for i in range(len(names))]  # The real names may repeat or be empty.
    is_wide = len(names) > _WIDE
    cell_type = pa.dictionary(pa.int32(), pa.string()) if is_wide else pa.string()
    try:
        batches = pyarrow.csv.open_csv(
            stream,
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
            f"({delimiter.join(names)[:60]!r}) has {len(names)}. A value that holds the delimiter "
            "needs quotes."
        ) from error
    frame = frame.set_axis(names, axis=1)
    return _with_quotes_checked(frame, path, delimiter) if has_quotes else frame


def _layout(head: str, wanted: Collection[str]) -> _Layout | None:
    """How the table that begins with the text `head` is written; None if it is empty."""
    # Excel's hint at the delimiter, and rows of bare delimiters, count as empty lines.
    lines = [
        line if line.strip(f" \r\n{_DELIMITERS}") and not line.startswith("sep=") else "\n"
        for line in itertools.islice(io.StringIO(head, newline=""), 100 * MAX_TITLE_ROWS)
    ]
    layouts = []
    for delimiter in _DELIMITERS:
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        filled = ((row[: MAX_COLUMNS + 1], reader.line_num) for row in reader if row)
        rows = list(itertools.islice(filled, MAX_TITLE_ROWS))
        if header := find_header([cells for cells, _ in rows], wanted):
            layouts.append(_Layout(delimiter, header, *rows[header.row]))
        if rows and len(rows[0][0]) > MAX_COLUMNS:
            return _Layout(delimiter, Header(0, 0, ""), *rows[0])
    return max(layouts, key=lambda x: (x.header.matches, len(x.names)), default=None)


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
        with open_text(path, newline="") as file:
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
