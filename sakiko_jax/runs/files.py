"""Atomic, versioned files and their hashes."""

import hashlib
import json
import os
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from sakiko_jax.errors import InputError

FORMAT = 1
_FORMAT_KEY = b"sakiko_format"


def canonical(value: Any) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode()


def digest(value: Any) -> str:
    """The SHA-256 of a value's canonical JSON."""
    return hashlib.sha256(canonical(value)).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write(path: Path, content: bytes) -> None:
    """After a crash, `path` holds all of `content` or is as it was."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.part")
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def write_json(path: Path, value: dict[str, Any]) -> None:
    text = json.dumps({"format": FORMAT} | value, indent=1, allow_nan=False)
    write(path, f"{text}\n".encode())


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"{path} cannot be read: {error}") from error
    check_format(path, value.pop("format", None) if isinstance(value, dict) else None)
    return value


def write_table(path: Path, frame: pd.DataFrame) -> None:
    table = pa.Table.from_pandas(frame, preserve_index=False)
    sink = pa.BufferOutputStream()
    pq.write_table(table.replace_schema_metadata({_FORMAT_KEY: str(FORMAT)}), sink)
    write(path, sink.getvalue().to_pybytes())


def read_table(path: Path) -> pd.DataFrame:
    table = pq.read_table(path)
    check_format(path, int((table.schema.metadata or {}).get(_FORMAT_KEY, 0)))
    return table.to_pandas()


def check_format(path: Path, version: Any) -> None:
    if version != FORMAT:
        raise InputError(
            f"{path} has format {version}, and this release reads format {FORMAT}. "
            "If a newer release wrote it, upgrade."
        )
