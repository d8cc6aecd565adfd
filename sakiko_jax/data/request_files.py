"""The records of a file of requests, counted and sized before any of them is parsed."""

import math
import os
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow.parquet

from sakiko_jax.chat import sizes
from sakiko_jax.data import text
from sakiko_jax.errors import InputError

_CHUNK = 2**20
_ALL_BUT_MARKS = bytes(set(range(256)) - set(b'"{}'))
_LARGE_EXPONENT = re.compile(r"e\+?\d{3,}(?=[\s,\]}])", re.IGNORECASE)
_STRING_OR_NUMBER = re.compile(r'"(?:[^"\\]|\\.)*+"?|\d++(?:\.\d++)?(?:[eE]\+?\d++)?')


def within_limits(
    path: str | os.PathLike, most: int, noun: str
) -> Iterator[tuple[str, dict[str, Any]]]:
    """As `text.located_records`, once the file is known to be of a size worth parsing.

    Args:
      path: The file.
      most: How many records it may have.
      noun: What they are called, in the plural.

    Raises:
      InputError: If it has more, the JSON of one is well over `sizes.MAX_CHARACTERS`, or a number
        is too large for a float.
    """
    is_parquet = text.ending(path) == ".parquet"
    if (_parquet_rows(path) if is_parquet else _json_objects(path, most)) > most:
        raise InputError(f"{path} is over the limit of {most:,} {noun}. Use a part of it.")
    if not is_parquet:
        _check_numbers(path)
    return text.located_records(path)


def _check_numbers(path: str | os.PathLike) -> None:
    """Parsing would make a null of 1e999, which may be an argument or a bound in a schema."""
    with text.open_text(path) as file:
        for number, line in enumerate(file, start=1):
            if not _LARGE_EXPONENT.search(line):
                continue
            for token in (match[0] for match in _STRING_OR_NUMBER.finditer(line)):
                if "e" in token.lower() and token[0] != '"' and math.isinf(float(token)):
                    raise InputError(
                        f"{path}, line {number}: the number {token[:40]} is too large for a float. "
                        "Write it as text, or as null."
                    )


def _parquet_rows(path: str | os.PathLike) -> int:
    with text.open_bytes(path) as raw:
        try:
            return pyarrow.parquet.read_metadata(raw).num_rows
        except ValueError as error:
            raise text.unreadable(path, error) from error


def _json_objects(path: str | os.PathLike, most: int) -> int:
    """Counts the outermost objects by their braces, until there are more than `most`."""
    count = depth = length = 0
    in_string, escape = False, b""
    with text.open_text(path) as file:
        while count <= most and (chunk := file.read(_CHUNK)):
            plain = (escape + chunk.encode()).replace(b"\\\\", b"").replace(b'\\"', b"")
            escape = b"\\" * plain.endswith(b"\\")
            # The space keeps the arrays from being empty.
            marks = np.frombuffer(plain.translate(None, _ALL_BUT_MARKS) + b" ", np.uint8)
            quoted = np.logical_xor.accumulate(marks == ord('"')) ^ in_string
            braces = marks[~quoted]
            opens = braces == ord("{")
            depths = depth + np.cumsum(opens.astype(np.int32) - (braces == ord("}")))
            begun = int(np.count_nonzero(opens & (depths == 1)))
            count, in_string = count + begun, bool(quoted[-1])
            depth = int(depths[-1]) if len(depths) else depth
            length = 0 if begun else length + len(chunk)
            if length > sizes.MAX_CHARACTERS:
                raise InputError(f"{path}, record {max(count, 1)}: {sizes.TOO_MANY_CHARACTERS}.")
    return count
