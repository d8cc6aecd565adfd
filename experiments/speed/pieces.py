"""Keeps each timed piece of a benchmark in a file, so that a rerun skips it."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from sakiko_jax import atomic

Result = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Piece:
    """One contender's result for one workload or stage.

    Attributes:
      folder: Where it is kept, if anywhere. Times from two machines must not share one.
      name: The readable part of its file's name.
      key: Whatever else decides the result: the arguments and the inputs.
    """

    folder: Path | None
    name: str
    key: Any

    @functools.cached_property
    def path(self) -> Path | None:
        digest = hashlib.sha256(_as_json(self.key).encode()).hexdigest()[:12]
        return self.folder and self.folder / f"{self.name}-{digest}.json"

    def read(self) -> Result | None:
        return json.loads(self.path.read_bytes()) if self.path and self.path.exists() else None

    def write(self, result: Result) -> None:
        if self.path:
            atomic.write(self.path, _as_json(result).encode())

    def read_or_compute(self, compute: Callable[[], Result]) -> Result:
        """The result, with `stored` to say whether an earlier run made it."""
        if stored := self.read():
            return stored | {"stored": True}
        self.write(result := compute())
        return result | {"stored": False}


def library_digest() -> str:
    """Of sakiko_jax's source. It is in our keys, so a changed library is timed again."""
    from sakiko_jax.studies import caching  # Not in a peer's process, whose peak it would raise.

    return caching.SOURCE_DIGEST


def _as_json(value: Any) -> str:
    def plain(other: Any) -> Any:
        return other.tolist() if isinstance(other, np.ndarray | np.generic) else vars(other)

    return json.dumps(value, default=plain)
