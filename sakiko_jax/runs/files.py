"""JSON and Parquet files that state their format number, and the hashes of values and files."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from sakiko_jax.errors import InputError
from sakiko_jax.runs import formats, store
from sakiko_jax.runs.formats import Kind
from sakiko_jax.runs.hosts import on_first_host
from sakiko_jax.runs.store import Location

_KINDS_BY_NAME: dict[str, Kind] = {
    "plan.json": "plan",
    "seal.json": "seal",
    "result.json": "result",
}
_FORMAT_KEY = b"sakiko_format"
_OWN_HASH = "sha256"  # In a working file, for which no ledger entry vouches.


def canonical(value: Any) -> bytes:
    """A value as JSON with sorted keys and no spaces, so that the order of keys changes no hash.

    >>> canonical({"b": np.arange(2), "a": (1.5, None)})
    b'{"a":[1.5,null],"b":[0,1]}'

    Raises:
      ValueError: If it holds NaN or an infinity.
    """
    text = json.dumps(
        value,
        sort_keys=True,
        allow_nan=False,
        separators=(",", ":"),
        default=lambda array: array.tolist(),
    )
    return text.encode()


def digest(value: Any) -> str:
    """The SHA-256 of a value's `canonical` JSON, in hexadecimal."""
    return hashlib.sha256(canonical(value)).hexdigest()


def array_digest(*arrays: Any) -> str:
    """The SHA-256 of the arrays' values as float32, in order. Their shapes are no part of it."""
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(np.ascontiguousarray(array, np.float32).data)
    return hashed.hexdigest()


@on_first_host
def file_digest(path: Location) -> str:
    """The SHA-256 of a file's bytes, in hexadecimal."""
    return hashlib.sha256(store.read(path)).hexdigest()


def read_hashed(path: Location, expected: str | None) -> bytes:
    """The bytes of a file.

    Args:
      path: The file.
      expected: Their SHA-256; None if an earlier release kept none.

    Raises:
      InputError: If the file is missing, or has another hash.
    """
    if not store.exists(path):
        raise InputError(f"{path} is missing.")
    content = store.read(path)
    if expected not in (None, hashlib.sha256(content).hexdigest()):
        raise InputError(f"{path} was changed after it was written.")
    return content


def write_json(
    path: Location, value: Mapping[str, Any], kind: Kind | None = None, version: int | None = None
) -> None:
    """Writes `value` atomically, with its format number. A working file gets its own hash too.

    Args:
      path: The file.
      value: What it holds.
      kind: The kind of file. By default it follows from the file's name.
      version: The format that `value` is in. By default it is the kind's current one.
    """
    kind = kind or _kind_of(path)
    stated = {"format": version or formats.current(kind), **value}
    store.write(path, _with_own_hash(path, stated) if kind == "working file" else as_json(stated))


def as_json(value: Mapping[str, Any]) -> bytes:
    """The bytes of a JSON file that holds `value`. Raises ValueError for NaN or an infinity."""
    return f"{json.dumps(value, indent=1, allow_nan=False)}\n".encode()


def _with_own_hash(path: Location, value: Mapping[str, Any]) -> bytes:
    """The hash covers the file's name, so that one file cannot stand in for another."""
    own = hashlib.sha256(store.locate(path).name.encode() + as_json(value)).hexdigest()
    return as_json({**value, _OWN_HASH: own})


def read_json(path: Location, kind: Kind | None = None) -> dict[str, Any]:
    """Reads what `write_json` wrote, brought up to its kind's current format.

    Args:
      path: The file.
      kind: The kind of file. By default it follows from the file's name.

    Returns:
      The content, without its format number.

    Raises:
      InputError: If the file is missing or damaged, or a newer release wrote it.
    """
    return formats.upgrade(kind or _kind_of(path), *read_json_as_stored(path, kind))


def read_json_as_stored(path: Location, kind: Kind | None = None) -> tuple[int, dict[str, Any]]:
    """As `read_json`, but with no upgrade: this is the content that is hashed and verified.

    Returns:
      The file's format number, and its content.
    """
    kind = kind or _kind_of(path)
    try:
        value = json.loads(content := store.read(path))
        value = value if isinstance(value, dict) else {}
        is_hashed = kind == "working file" and bool(value.pop(_OWN_HASH, None))
        is_changed = is_hashed and content != _with_own_hash(path, value)
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    if not is_changed:
        version = formats.check(kind, value.pop("format", None), path)
        if is_hashed or kind != "working file" or version == 1:
            return version, value
    raise InputError(f"{path} was changed after it was written.")


@on_first_host
def write_table(path: Location, frame: pd.DataFrame) -> None:
    """Writes `frame`, less its index, atomically as Parquet with the format number as metadata."""
    table = pa.Table.from_pandas(frame, preserve_index=False)
    metadata = {_FORMAT_KEY: str(formats.current("table"))}
    sink = pa.BufferOutputStream()
    pq.write_table(table.replace_schema_metadata(metadata), sink)
    store.write(path, sink.getvalue().to_pybytes())


def read_table(path: Location, columns: Sequence[str] | None = None) -> pd.DataFrame:
    """Reads what `write_table` wrote at `path`: the named `columns`, or by default all.

    Raises:
      InputError: If the file has no format number, or a newer release wrote it.
    """
    table = pq.read_table(pa.BufferReader(store.read(path)), columns=columns)
    metadata = table.schema.metadata or {}
    version = formats.check("table", int(metadata.get(_FORMAT_KEY, 0)), path)
    return formats.upgrade("table", version, table.to_pandas())


def _kind_of(path: Location) -> Kind:
    return _KINDS_BY_NAME.get(store.locate(path).name, "working file")
