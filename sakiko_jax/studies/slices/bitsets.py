"""Sets of rows as packed bits, so that thousands of them are cheap to hold and to intersect."""

import numpy as np
from jaxtyping import Bool, UInt64

Bits = UInt64[np.ndarray, " words"]


def pack(mask: Bool[np.ndarray, " rows"]) -> Bits:
    """A mask as 64 rows to a word, padded with zeros."""
    return np.packbits(np.pad(mask, (0, -len(mask) % 64))).view(np.uint64)


def unpack(bits: Bits, rows: int) -> Bool[np.ndarray, " rows"]:
    """The inverse of `pack`, for a mask of so many rows."""
    return np.unpackbits(bits.view(np.uint8), count=rows).view(bool)


def size(bits: Bits) -> int:
    """How many rows the set has."""
    return int(np.bitwise_count(bits).sum(dtype=np.int64))
