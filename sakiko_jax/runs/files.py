"""Versioned files and their hashes."""

import hashlib
import json
from collections.abc import Sequence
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


def canonical(value: Any) -> bytes:
    options: Any = {"separators": (",", ":"), "default": lambda array: array.tolist()}
    return json.dumps(value, sort_keys=True, allow_nan=False, **options).encode()


def digest(value: Any) -> str:
    """The SHA-256 of a value's canonical JSON."""
    return hashlib.sha256(canonical(value)).hexdigest()


def array_digest(*arrays: Any) -> str:
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(np.ascontiguousarray(array, np.float32).data)
    return hashed.hexdigest()


@on_first_host
def file_digest(path: Location) -> str:
    return hashlib.sha256(store.read(path)).hexdigest()


def write_json(
    path: Location, value: dict[str, Any], kind: Kind | None = None, version: int | None = None
) -> None:
    """Writes `value` atomically, with its format number.

    Args:
      path: The file.
      value: What it holds.
      kind: The kind of file. By default it follows from the file's name.
      version: The format that `value` is in. By default it is the kind's current one.
    """
    version = version or formats.current(kind or _kind_of(path))
    text = json.dumps({"format": version} | value, indent=1, allow_nan=False)
    store.write(path, f"{text}\n".encode())


def read_json(path: Location, kind: Kind | None = None) -> dict[str, Any]:
    """What `write_json` wrote, in the kind's current format."""
    return formats.upgrade(kind or _kind_of(path), *read_json_as_stored(path, kind))


def read_json_as_stored(path: Location, kind: Kind | None = None) -> tuple[int, dict[str, Any]]:
    """The file's format, and its content with no upgrade: what is hashed and verified."""
    try:
        value = json.loads(store.read(path))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    version = value.pop("format", None) if isinstance(value, dict) else None
    return formats.check(kind or _kind_of(path), version, path), value


@on_first_host
def write_table(path: Location, frame: pd.DataFrame) -> None:
    table = pa.Table.from_pandas(frame, preserve_index=False)
    sink, metadata = pa.BufferOutputStream(), {_FORMAT_KEY: str(formats.current("table"))}
    pq.write_table(table.replace_schema_metadata(metadata), sink)
    store.write(path, sink.getvalue().to_pybytes())


def read_table(path: Location, columns: Sequence[str] | None = None) -> pd.DataFrame:
    table = pq.read_table(pa.BufferReader(store.read(path)), columns=columns)
    version = formats.check("table", int((table.schema.metadata or {}).get(_FORMAT_KEY, 0)), path)
    return formats.upgrade("table", version, table.to_pandas())


def _kind_of(path: Location) -> Kind:
    return _KINDS_BY_NAME.get(store.locate(path).name, "working file")
