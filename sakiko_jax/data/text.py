"""Reading a user's text files."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sakiko_jax.errors import InputError

MAX_BYTES = 4 * 2**30
MAX_ROWS, MAX_COLUMNS = 50_000_000, 20_000  # Of a table.
_DECODER = json.JSONDecoder(parse_constant=lambda _: None)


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


def parse_json(text: str) -> Any:
    """NaN and Infinity become null, and half an emoji, from text cut short, becomes "?"."""
    value = _DECODER.decode(text)
    if "\\ud" in text or "\\uD" in text:
        return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    return value


def json_lines(path: str | os.PathLike) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object of a JSON Lines file, with its line number. Blank lines are skipped."""
    try:
        with existing_file(path).open(encoding="utf-8-sig") as file:
            for number, line in enumerate(file, start=1):
                if line.strip():
                    yield number, _json_object(line, path, number)
    except UnicodeDecodeError as error:
        raise not_utf8(path) from error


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
