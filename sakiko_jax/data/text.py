"""Opens, unzips and decodes a user's files, with errors that name the file and line."""

import contextlib
import io
import json
import lzma
import os
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TextIO, TypeVar

import charset_normalizer
import fsspec.compression
import fsspec.utils
import numpy as np
import pyarrow as pa
import pyarrow.parquet

from sakiko_jax.errors import InputError
from sakiko_jax.home import user_path
from sakiko_jax.json_text import parse_json
from sakiko_jax.lfs import refuse_pointer

T = TypeVar("T")

MAX_BYTES = 4 * 2**30
MAX_HELD_BYTES = 2**28  # A larger file is read as a stream, so it must be unzipped and in UTF-8.
MAX_ROWS, MAX_COLUMNS = 50_000_000, 20_000  # Of a table.
# What the system and the libraries raise for a damaged, encrypted or unreadable file.
READ_ERRORS = (
    OSError,
    EOFError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    pa.ArrowException,
)


def existing_file(path: str | os.PathLike) -> Path:
    """`path`, with `~` expanded.

    Raises:
      InputError: If it is not a file, is a Git LFS pointer, or is larger than `MAX_BYTES`.
    """
    file = user_path(path)
    try:
        if not file.is_file():
            raise InputError(f"{path} is not a file.")
    except OSError as error:
        raise unreadable(path, error) from error
    refuse_pointer(file)
    if (size := file.stat().st_size) > MAX_BYTES:
        raise InputError(f"{path} has {size / 2**30:.1f} GiB; the limit is {MAX_BYTES >> 30} GiB.")
    return file


def too_large(name: str) -> InputError:
    """The error to raise for the table `name`, if it is over `MAX_ROWS` or `MAX_COLUMNS`."""
    return InputError(f"{name} is over the limit of {MAX_ROWS:,} rows or {MAX_COLUMNS:,} columns.")


def ending(path: str | os.PathLike) -> str:
    """The ending that names a file's format: ".csv" for log.CSV, log.csv.gz or a .zip of log.csv.

    Raises:
      InputError: If the file is missing, or is a .zip of anything but one file.
    """
    file = existing_file(path)
    if (compression := fsspec.utils.infer_compression(file.name)) == "zip":
        return Path(_only_member(path)).suffix.lower()
    return Path(file.stem if compression else file.name).suffix.lower()


@contextlib.contextmanager
def open_bytes(path: str | os.PathLike) -> Iterator[BinaryIO]:
    """Opens a file, unzipped if it ends in .gz, .bz2, .xz or .zip. The stream can seek.

    Raises:
      InputError: If it is missing, damaged or too large, also while it is being read.
    """
    file = existing_file(path)
    compression = fsspec.utils.infer_compression(file.name)
    member = {"filename": _only_member(path)} if compression == "zip" else {}
    try:
        with file.open("rb") as raw:
            if not compression:
                yield raw
                return
            unzipped = fsspec.compression.compr[compression](raw, mode="rb", **member)
            content = io.BytesIO()
            while block := unzipped.read(2**18):
                if content.tell() + content.write(block) > MAX_HELD_BYTES:
                    raise InputError(
                        f"{path} unpacks to over {MAX_HELD_BYTES >> 20} MiB, the limit for a "
                        "zipped file. Unzip it first."
                    )
            content.seek(0)
            yield content
    except READ_ERRORS as error:
        raise unreadable(path, error) from error


@contextlib.contextmanager
def open_text(path: str | os.PathLike, newline: str | None = None) -> Iterator[TextIO]:
    """As `open_bytes`, for text in UTF-8, in UTF-16 with a byte-order mark, or in Windows-1252.

    Args:
      path: The file.
      newline: As for `open`.
    """
    with open_bytes(path) as raw:
        size, _ = raw.seek(0, os.SEEK_END), raw.seek(0)
        encoding = _encoding(raw.read(), path) if size <= MAX_HELD_BYTES else "utf_8"
        raw.seek(0)
        try:
            yield io.TextIOWrapper(raw, encoding.replace("utf_8", "utf_8_sig"), newline=newline)
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def utf8_stream(path: str | os.PathLike) -> pa.NativeFile:
    """The text that `open_text` gives, in UTF-8 and with its line ends, for Arrow to read."""
    if (file := existing_file(path)).stat().st_size > MAX_HELD_BYTES:
        with open_text(path):  # Refuses it if it is zipped.
            return pa.OSFile(str(file))
    with open_text(path, newline="") as text:
        return pa.BufferReader(text.read().encode())


def check_line_count(path: str | os.PathLike) -> None:
    """Raises InputError if a table's file has too many lines for `MAX_ROWS`. It parses nothing."""
    with open_bytes(path) as raw:
        lines = 0
        while block := raw.read(2**20):
            lines += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
            if lines > MAX_ROWS + 1:
                raise too_large(str(path))


def unreadable(path: str | os.PathLike, error: Exception) -> InputError:
    """The error to raise for a file on which the system or a library gave up with `error`."""
    return InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.")


def json_lines(path: str | os.PathLike) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields each line's number, from 1, and its object. Blank lines are skipped.

    Raises:
      InputError: If the file cannot be read as text, or a line is not one JSON object.
    """
    with open_text(path) as file:
        for number, line in enumerate(file, start=1):
            if line.strip():
                yield number, _json_object(line, path, number)


def located_lines(path: str | os.PathLike) -> Iterator[tuple[str, dict[str, Any]]]:
    """As `json_lines`, but gives each object after its origin, such as "rows.jsonl, line 3"."""
    return ((f"{path}, line {number}", value) for number, value in json_lines(path))


def located_records(path: str | os.PathLike) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields each object of a JSON array, a JSON Lines file or a Parquet file, zipped or not.

    Each comes after its origin: "rows.jsonl, line 3" in JSON Lines, else "rows.json, record 3". A
    file of one indented object has one record. Parquet gives every object the fields of all the
    others, as nulls, so its null fields are left out at every depth.

    Raises:
      InputError: If the file cannot be read, or a record is not an object.
    """
    records: Iterable[Any]
    if ending(path) == ".parquet":
        records = _parquet_records(path)
    elif (start := read_text(path, 4096).lstrip()).startswith("["):
        records = json_file(path)
    elif start.partition("\n")[0].strip() == "{":
        records = [json_file(path)]
    else:
        yield from located_lines(path)
        return
    for origin, record in located_items(path, "record", records):
        if not isinstance(record, dict):
            raise InputError(f"{origin}: each record must be one JSON object.")
        yield origin, record


def located_items(
    path: str | os.PathLike, noun: str, items: Iterable[T]
) -> Iterator[tuple[str, T]]:
    """Gives each item of a file its origin, as `located_lines` does for lines.

    >>> list(located_items("tools.json", "tool", ["search"]))
    [('tools.json, tool 1', 'search')]

    Args:
      path: The file.
      noun: What an item is called.
      items: In the file's order.
    """
    return ((f"{path}, {noun} {number}", item) for number, item in enumerate(items, start=1))


def read_text(path: str | os.PathLike, letters: int = -1) -> str:
    """A file's first `letters` characters, or by default all, less any byte-order mark.

    Raises:
      InputError: If the file is missing, too large or not text.
    """
    with open_text(path) as file:
        return file.read(letters)


def json_file(path: str | os.PathLike) -> Any:
    """The one JSON value that a file holds. Raises InputError if it holds anything else."""
    text = read_text(path)
    try:
        return parse_json(text)
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}).") from error


def read_passages(path: str | os.PathLike) -> list[str]:
    """The `text` of each object in a .jsonl file, or each line of any other, less blank ones.

    Raises:
      InputError: If an object has no `text`, or there are no passages.
    """
    if ending(path) != ".jsonl":
        passages = read_text(path).split("\n")
    else:
        text_by_origin = {origin: row.get("text") for origin, row in located_lines(path)}
        if bad := [origin for origin, text in text_by_origin.items() if not isinstance(text, str)]:
            raise InputError(f"{bad[0]}: the field 'text' is missing.")
        passages = list(map(str, text_by_origin.values()))
    if not (kept := [passage.strip() for passage in passages if passage.strip()]):
        raise InputError(f"{path} has no passages.")
    return kept


def _only_member(path: str | os.PathLike) -> str:
    try:
        with zipfile.ZipFile(user_path(path)) as archive:
            names = archive.namelist()
    except (*READ_ERRORS, ValueError) as error:
        raise unreadable(path, error) from error
    files = [name for name in names if not name.endswith("/") and not name.startswith("__MACOSX")]
    if len(files) != 1:
        raise InputError(f"{path} holds {len(files)} files. Unzip it, and name the one to read.")
    return files[0]


def _encoding(content: bytes, path: str | os.PathLike) -> str:
    # A sample of one letter turns off the scoring of style, which can misread valid UTF-8.
    match = charset_normalizer.from_bytes(
        content,
        steps=1,
        chunk_size=1,
        cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"],
        preemptive_behaviour=False,
    ).best()
    if match is None or "\0" in str(match)[:2]:
        raise InputError(f"{path} is not UTF-8, UTF-16 or Windows-1252 text. Save it as UTF-8.")
    if match.encoding == "cp1252":
        warnings.warn(f"{path} is not UTF-8, so it is read as Windows-1252.", stacklevel=1)
    return match.encoding


def _parquet_records(path: str | os.PathLike) -> Iterator[Any]:
    with open_bytes(path) as raw:
        try:
            file = pyarrow.parquet.ParquetFile(raw)
            if file.metadata.num_rows > MAX_ROWS or len(file.schema_arrow) > MAX_COLUMNS:
                raise too_large(str(path))
            for batch in file.iter_batches(1024):
                text = json.dumps(batch.to_pylist(maps_as_pydicts="strict"), default=str)
                yield from _without_nulls(parse_json(text))
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, OverflowError) as error:
            raise unreadable(path, error) from error


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _json_object(line: str, path: str | os.PathLike, number: int) -> dict[str, Any]:
    try:
        value = parse_json(line)
    except ValueError as error:
        cause = getattr(error, "msg", error)
        raise InputError(
            f"{path}, line {number}: not valid JSON ({cause}). Each line must be one whole object."
        ) from error
    if not isinstance(value, dict):
        raise InputError(f"{path}, line {number}: each line must be one JSON object.")
    return value
