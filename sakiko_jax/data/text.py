"""Reading a user's text files."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sakiko_jax.errors import InputError
from sakiko_jax.json_text import parse_json

MAX_BYTES = 4 * 2**30
MAX_ROWS, MAX_COLUMNS = 50_000_000, 20_000  # Of a table.


def existing_file(path: str | os.PathLike) -> Path:
    file = Path(path).expanduser()
    if not file.is_file():
        raise InputError(f"{path} is not a file.")
    if (size := file.stat().st_size) > MAX_BYTES:
        raise InputError(f"{path} has {size / 2**30:.1f} GiB; the limit is {MAX_BYTES >> 30} GiB.")
    return file


def too_large(name: str) -> InputError:
    return InputError(f"{name} is over the limit of {MAX_ROWS:,} rows or {MAX_COLUMNS:,} columns.")


def not_utf8(path: str | os.PathLike) -> InputError:
    return InputError(f"{path} is not UTF-8 text. Save it as UTF-8.")


def json_lines(path: str | os.PathLike) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object of a JSON Lines file, with its line number. Blank lines are skipped."""
    try:
        with existing_file(path).open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, start=1):
                if line.strip():
                    yield number, _json_object(line, path, number)
    except UnicodeDecodeError as error:
        raise not_utf8(path) from error


def located_lines(path: str | os.PathLike) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object of a JSON Lines file, after where it was read."""
    return ((f"{path}, line {number}", value) for number, value in json_lines(path))


def read_text(path: str | os.PathLike, letters: int = -1) -> str:
    try:
        with existing_file(path).open(encoding="utf-8-sig") as file:
            return file.read(letters)
    except UnicodeDecodeError as error:
        raise not_utf8(path) from error


def json_file(path: str | os.PathLike) -> Any:
    text = read_text(path)
    try:
        return parse_json(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}).") from error


def read_passages(path: str | os.PathLike) -> list[str]:
    """The `text` of each object in a .jsonl file; each line of any other file."""
    if Path(path).suffix.lower() != ".jsonl":
        passages = read_text(path).split("\n")
    else:
        found = {origin: row.get("text") for origin, row in located_lines(path)}
        if bad := [origin for origin, text in found.items() if not isinstance(text, str)]:
            raise InputError(f"{bad[0]}: the field 'text' is missing.")
        passages = list(map(str, found.values()))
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
