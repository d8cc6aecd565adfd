"""Reading a user's text, JSON and JSON Lines files, with errors that name the file and line."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from sakiko_jax.errors import InputError
from sakiko_jax.json_text import parse_json

T = TypeVar("T")

MAX_BYTES = 4 * 2**30
MAX_ROWS, MAX_COLUMNS = 50_000_000, 20_000  # Of a table.


def existing_file(path: str | os.PathLike) -> Path:
    """`path`, with `~` expanded.

    Raises:
      InputError: If it is not a file, or is larger than `MAX_BYTES`.
    """
    file = Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"{path} is not a file.")
    if (size := file.stat().st_size) > MAX_BYTES:
        raise InputError(f"{path} has {size / 2**30:.1f} GiB; the limit is {MAX_BYTES >> 30} GiB.")
    return file


def too_large(name: str) -> InputError:
    """The error to raise for the table `name`, if it is over `MAX_ROWS` or `MAX_COLUMNS`."""
    return InputError(f"{name} is over the limit of {MAX_ROWS:,} rows or {MAX_COLUMNS:,} columns.")


def not_utf8(path: str | os.PathLike) -> InputError:
    """The error to raise for a file that cannot be decoded."""
    return InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")


def json_lines(path: str | os.PathLike) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields each line's number, from 1, and its object. Blank lines are skipped.

    Raises:
      InputError: If the file is missing or not UTF-8, or a line is not one JSON object.
    """
    try:
        with existing_file(path).open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, start=1):
                if line.strip():
                    yield number, _json_object(line, path, number)
    except UnicodeDecodeError as error:
        raise not_utf8(path) from error


def located_lines(path: str | os.PathLike) -> Iterator[tuple[str, dict[str, Any]]]:
    """As `json_lines`, but gives each object after its origin, such as "rows.jsonl, line 3"."""
    return ((f"{path}, line {number}", value) for number, value in json_lines(path))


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
      InputError: If the file is missing, too large or not UTF-8.
    """
    try:
        with existing_file(path).open(encoding="utf-8-sig") as file:
            return file.read(letters)
    except UnicodeDecodeError as error:
        raise not_utf8(path) from error


def json_file(path: str | os.PathLike) -> Any:
    """The one JSON value that a file holds. Raises InputError if it holds anything else."""
    text = read_text(path)
    try:
        return parse_json(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}).") from error


def read_passages(path: str | os.PathLike) -> list[str]:
    """The `text` of each object in a .jsonl file, or each line of any other, less blank ones.

    Raises:
      InputError: If an object has no `text`, or there are no passages.
    """
    if Path(path).suffix.lower() != ".jsonl":
        passages = read_text(path).split("\n")
    else:
        text_by_origin = {origin: row.get("text") for origin, row in located_lines(path)}
        if bad := [origin for origin, text in text_by_origin.items() if not isinstance(text, str)]:
            raise InputError(f"{bad[0]}: the field 'text' is missing.")
        passages = list(map(str, text_by_origin.values()))
    if not (kept := [passage.strip() for passage in passages if passage.strip()]):
        raise InputError(f"{path} has no passages.")
    return kept


def _json_object(line: str, path: str | os.PathLike, number: int) -> dict[str, Any]:
    try:
        value = parse_json(line)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", error)
        raise InputError(
            f"{path}, line {number}: not valid JSON ({cause}). Each line must be one whole object."
        ) from error
    if not isinstance(value, dict):
        raise InputError(f"{path}, line {number}: each line must be one JSON object.")
    return value
