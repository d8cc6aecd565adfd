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
from sakiko_jax.runs import store
from sakiko_jax.runs.hosts import on_first_host
from sakiko_jax.runs.store import Location

FORMAT = 1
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


def write_json(path: Location, value: dict[str, Any]) -> None:
    text = json.dumps({"format": FORMAT} | value, indent=1, allow_nan=False)
    store.write(path, f"{text}\n".encode())


def read_json(path: Location) -> dict[str, Any]:
    try:
        value = json.loads(store.read(path))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    check_format(path, value.pop("format", None) if isinstance(value, dict) else None)
    return value


@on_first_host
def write_table(path: Location, frame: pd.DataFrame) -> None:
    table = pa.Table.from_pandas(frame, preserve_index=False)
    sink = pa.BufferOutputStream()
    pq.write_table(table.replace_schema_metadata({_FORMAT_KEY: str(FORMAT)}), sink)
    store.write(path, sink.getvalue().to_pybytes())


def read_table(path: Location, columns: Sequence[str] | None = None) -> pd.DataFrame:
    table = pq.read_table(pa.BufferReader(store.read(path)), columns=columns)
    check_format(path, int((table.schema.metadata or {}).get(_FORMAT_KEY, 0)))
    return table.to_pandas()


def check_format(path: Location, version: Any) -> None:
    if version != FORMAT:
        raise InputError(
            f"{path} has format {version}, and this release reads format {FORMAT}. "
            "If a newer release wrote it, upgrade."
        )
