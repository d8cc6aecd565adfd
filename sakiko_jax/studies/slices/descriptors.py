"""True/false descriptors of rows, made from a table's columns and kept as packed bits."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt64

from sakiko_jax.errors import InputError
from sakiko_jax.studies.slices.features import Feature, Mask

MAX_DESCRIPTORS = 20_000

Bits = UInt64[np.ndarray, "... words"]


class Descriptor(NamedTuple):
    name: str
    columns: tuple[str, ...]
    parts: tuple[str, ...]  # The names of the two descriptors that a conjunction joins.
    bits: Bits


def pack(mask: Mask) -> Bits:
    return np.packbits(np.pad(mask, (0, -len(mask) % 64))).view(np.uint64)


def unpack(bits: Bits, rows: int) -> Mask:
    return np.unpackbits(bits.view(np.uint8), count=rows).view(bool)


def ones(bits: Bits) -> np.ndarray:
    return np.bitwise_count(bits).sum(axis=-1, dtype=np.int64)


def of_feature(feature: Feature, discovery: Mask, min_rows: int) -> Iterator[Descriptor]:
    for name, mask in _masks(feature, discovery, min_rows):
        yield Descriptor(name, (feature.name,), (), pack(mask))


def _masks(feature: Feature, discovery: Mask, min_rows: int) -> Iterator[tuple[str, Mask]]:
    name, values, gaps = feature.name, feature.values, feature.gaps
    if feature.categories is not None:
        for code in np.flatnonzero(np.bincount(values[~gaps]) >= min_rows):
            yield f"{name} = {feature.categories[code]}", values == code
    elif not feature.is_number:
        yield name, values == 1
    elif len(known := values[discovery & ~gaps]):
        low, middle, high = np.quantile(known, (0.25, 0.5, 0.75), method="inverted_cdf")
        # Where a cut is the largest value, nothing lies above it, so cut just below.
        below_top = np.max(known, where=known < known.max(), initial=known.min())
        for cut in np.unique(np.minimum([low, middle], below_top)):
            yield f"{name} <= {cut:.10g}", values <= cut
        for cut in np.unique(np.minimum([middle, high], below_top)):
            yield f"{name} > {cut:.10g}", values > cut
    if gaps.any():
        yield f"{name} is missing", gaps


def pairs_fit(singles: list[Descriptor]) -> bool:
    if len(singles) > MAX_DESCRIPTORS:
        raise InputError(
            f"The columns give {len(singles):,} descriptors, and the limit is {MAX_DESCRIPTORS:,}. "
            "Ignore some columns."
        )
    return len(singles) + math.comb(len(singles), 2) <= MAX_DESCRIPTORS


def conjunctions(singles: list[Descriptor]) -> Iterator[Descriptor]:
    for a, b in itertools.combinations(singles, 2):
        if a.columns != b.columns:
            name = f"{a.name} & {b.name}"
            yield Descriptor(name, a.columns + b.columns, (a.name, b.name), a.bits & b.bits)
