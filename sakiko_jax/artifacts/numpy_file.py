"""Steering vectors as a bare array in a .npy file, which records no site or layer."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from sakiko_jax.artifacts.direction import Direction
from sakiko_jax.artifacts.foreign import at_site, by_layer
from sakiko_jax.errors import InputError


def read(path: Path, site: str | None, layers: Sequence[int]) -> Direction:
    """Reads a .npy file. It runs no code that the file holds.

    Args:
      path: Holds a vector `[D]`, or a row for each layer `[layers, D]`.
      site: Where the vectors are added.
      layers: Where a lone vector is added, or which rows to take.

    Raises:
      InputError: If it holds no floats, or the site or layer is not given.
    """
    # Mapped, so that a header which claims more than the file holds allocates nothing.
    stored = np.lib.format.open_memmap(path, "r")
    if stored.dtype.kind != "f":
        raise InputError(f"it holds {stored.dtype}, where floats belong")
    return at_site(by_layer(np.array(stored.squeeze(), np.float32, ndmin=1), layers), site)


def to_bytes(direction: Direction) -> bytes:
    """What a direction adds: `[D]` for one layer, or else a row for each layer up to its last.

    Raises:
      InputError: If it is gated on experts.
    """
    if direction.experts:
        raise InputError("The format cannot gate an edit on experts.")
    layers, vectors = [*direction.vectors], np.array([*direction.vectors.values()], np.float32)
    rows, buffer = np.zeros((max(layers) + 1, vectors.shape[1]), np.float32), io.BytesIO()
    rows[layers] = direction.budget * vectors
    np.save(buffer, rows if len(layers) > 1 else rows[-1])
    return buffer.getvalue()
