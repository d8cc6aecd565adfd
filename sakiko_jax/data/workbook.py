"""The table in an Excel or OpenDocument workbook."""

import os
import warnings
import zipfile
from collections.abc import Collection

import pandas as pd
import python_calamine

from sakiko_jax.data.headers import MAX_TITLE_ROWS, find_header
from sakiko_jax.data.text import open_bytes, unreadable
from sakiko_jax.errors import InputError

ENDINGS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAX_UNPACKED_BYTES = 2**30


def read(path: str | os.PathLike, wanted: Collection[str]) -> pd.DataFrame:
    """Reads the one sheet whose header has the most of the `wanted` columns.

    Returns:
      The cells below the header, with the types that the workbook gives them.

    Raises:
      InputError: If the file is no workbook or is too large, or several sheets fit equally well.
    """
    sheets = _sheets(path)
    headers = {
        name: header
        for name, sheet in sheets.items()
        if (header := find_header(sheet.to_python(nrows=MAX_TITLE_ROWS), wanted))
    }
    if not headers:
        return pd.DataFrame()
    most = max(header.matches for header in headers.values())
    name, *rivals = (name for name, header in headers.items() if header.matches == most)
    if rivals and (most or not wanted):
        raise InputError(
            f"{path} has such a table on each of the sheets {', '.join([name, *rivals])}. Save "
            "the one that you mean as a file of its own."
        )
    if len(headers) > 1:
        warnings.warn(f"{path}: only the sheet {name!r} is read.", stacklevel=1)
    headers[name].warn_of_title(str(path))
    names, *rows = sheets[name].to_python()[headers[name].row :]
    frame = pd.DataFrame(rows, columns=range(len(names)), dtype=object)
    return frame.where(frame != "", None).set_axis(names, axis=1)


def _sheets(path: str | os.PathLike) -> dict[str, python_calamine.CalamineSheet]:
    with open_bytes(path) as raw:
        members = zipfile.ZipFile(raw).infolist() if zipfile.is_zipfile(raw) else []
        if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
            raise InputError(
                f"{path} unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB, the limit for a workbook. "
                "Save the table as CSV."
            )
        raw.seek(0)
        try:
            book = python_calamine.load_workbook(raw)
            return {name: book.get_sheet_by_name(name) for name in book.sheet_names}
        except python_calamine.CalamineError as error:
            raise unreadable(path, error) from error
