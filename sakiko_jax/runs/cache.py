"""The user's cache of model work, which all run folders share.

It only saves time. An entry that is missing, damaged or unreadable is a miss, and one that cannot
be written is dropped. Each entry is one file that appears whole, so processes need no lock. It
holds a hash of its name and content, and then its arrays as a compressed `.npz`.
"""

import contextlib
import hashlib
import io
import math
import os
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sakiko_jax import atomic
from sakiko_jax.errors import InputError
from sakiko_jax.home import home
from sakiko_jax.runs import files
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.runs.hosts import on_first_host

_SIZE_VARIABLE, _DEFAULT_GB = "SAKIKO_CACHE_GB", 2.0
_HASH_BYTES = hashlib.sha256().digest_size
# Entries, and the drafts that a killed writer leaves. Nothing else is ever removed.
_OURS = re.compile(r"[0-9a-f]{64}|\.[0-9a-f]+\.\d+\.part")


@on_first_host
def size_limit() -> int:
    """The most bytes that the user lets the cache hold. With 0, it is neither read nor written.

    Raises:
      InputError: If `SAKIKO_CACHE_GB` is not such a size.
    """
    text = os.environ.get(_SIZE_VARIABLE) or str(_DEFAULT_GB)
    with contextlib.suppress(ValueError):
        if 0 <= (size := float(text) * 1e9) < math.inf:
            return int(size)
    raise InputError(
        f"{_SIZE_VARIABLE} is {text!r}. Give a number of gigabytes, or 0 to turn the cache off."
    )


class Cache:
    """Arrays by key, where a key is JSON. On a pod, every host sees the first host's cache."""

    def __init__(self, context: Any = None, limit: int = 0) -> None:
        """By default, one that is off.

        Args:
          context: All that decides every entry besides its own key, as JSON.
          limit: In bytes. Beyond it, the entries that were used least recently go, whatever their
            context.
        """
        self._context, self._limit = files.digest(context), limit
        self._folder, self._has_hit = home() / "model-work", False

    def get(self, key: Any) -> Arrays | None:
        """The arrays that are kept under `key`, or else None."""
        return self.get_each([key])[0]

    def get_each(self, keys: Sequence[Any]) -> list[Arrays | None]:
        """As `get`, for each of some `keys`."""
        return self._read(keys) if self._limit else [None] * len(keys)

    def put(self, key: Any, arrays: Arrays) -> None:
        """Keeps `arrays` under `key` if it can, in place of any that were there."""
        self.put_each([(key, arrays)])

    def put_each(self, entries: Iterable[tuple[Any, Arrays]]) -> None:
        """As `put`, for `entries` that are each a key and its arrays."""
        if self._limit:
            self._write(entries)

    def _path(self, key: Any) -> Path:
        return self._folder / files.digest([self._context, key])

    @on_first_host
    def _read(self, keys: Sequence[Any]) -> list[Arrays | None]:
        entries = [_read_entry(self._path(key)) for key in keys]
        if any(entries) and not self._has_hit:
            self._has_hit = True
            print(f"sakiko: reusing model work from {self._folder}.", file=sys.stderr)
        return entries

    @on_first_host
    def _write(self, entries: Iterable[tuple[Any, Arrays]]) -> None:
        with contextlib.suppress(OSError):
            self._folder.parent.mkdir(parents=True, exist_ok=True)
            self._folder.mkdir(mode=0o700, exist_ok=True)  # It is derived from the user's logs.
            for key, arrays in entries:
                _write_entry(self._path(key), arrays, self._limit)
        with contextlib.suppress(OSError):
            _evict(self._folder, self._limit)


def _hash(path: Path, content: bytes) -> bytes:
    """It covers the name, so that one entry cannot stand in for another."""
    return hashlib.sha256(path.name.encode() + content).digest()


def _read_entry(path: Path) -> Arrays | None:
    try:
        stored = path.read_bytes()
    except OSError:
        return None
    if stored[:_HASH_BYTES] != _hash(path, content := stored[_HASH_BYTES:]):
        return None
    with contextlib.suppress(OSError):  # A read-only cache still serves.
        os.utime(path)
    with np.load(io.BytesIO(content)) as arrays:
        return dict(arrays)


def _write_entry(path: Path, arrays: Arrays, limit: int) -> None:
    if any(np.asarray(array).dtype.kind in "OV" for array in arrays.values()):
        return  # NumPy would not read these back as they are. bfloat16 is one.
    np.savez_compressed(buffer := io.BytesIO(), **arrays)  # type: ignore[arg-type]
    if _HASH_BYTES + len(content := buffer.getvalue()) <= limit:
        atomic.write(path, _hash(path, content) + content)


def _evict(folder: Path, limit: int) -> None:
    entries = []
    for path in folder.iterdir():
        if _OURS.fullmatch(path.name):
            with contextlib.suppress(OSError):  # Another process may have removed it.
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
    excess = sum(size for _, size, _ in entries) - limit
    for _, size, path in sorted(entries):
        if excess <= 0:
            return
        with contextlib.suppress(OSError):
            path.unlink()
        excess -= size
