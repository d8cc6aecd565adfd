"""Descriptors: the true/false properties of rows that are made from a table's columns."""

import hashlib
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from sakiko_jax.errors import InputError
from sakiko_jax.stats.decoys import Slices
from sakiko_jax.studies.slices.bitsets import Bits, pack, size
from sakiko_jax.studies.slices.features import Feature, Mask
from sakiko_jax.studies.slices.settings import Settings

MAX_DESCRIPTORS = 20_000


class Descriptor(NamedTuple):
    """A true/false property of rows.

    Attributes:
      name: Such as "cost > 75" or "long & region = NA".
      columns: The one or two that it was made from.
      parts: The names of the two descriptors that a conjunction joins; else empty.
      bits: The rows where it is true.
    """

    name: str
    columns: tuple[str, ...]
    parts: tuple[str, ...]
    bits: Bits


def make_descriptors(
    features: list[Feature], discovery: Mask, settings: Settings
) -> tuple[list[Descriptor], bool]:
    """Every descriptor that has enough rows, less any whose rows are just those of an earlier one.

    A flag gives one descriptor, a category one for each value, and a number one for each cut at
    a quartile of the discovery half. "Is missing" is one too. Then come the conjunctions of two
    descriptors from different columns.

    Args:
      features: The columns that describe the rows.
      discovery: Whether each row is in the discovery half, `[rows]`.
      settings: Of which `min_support` and `pairs` apply.

    Returns:
      The descriptors, and whether conjunctions were wanted but would have been too many.

    Raises:
      InputError: If there are over `MAX_DESCRIPTORS` even without conjunctions.
    """
    halves = [(pack(half), int(half.sum())) for half in (discovery, ~discovery)]
    hashes: set[bytes] = set()

    def has_support(descriptor: Descriptor) -> bool:
        least = settings.min_support
        return all(least <= size(descriptor.bits & half) <= rows - least for half, rows in halves)

    def usable(candidates: Iterable[Descriptor]) -> Iterator[Descriptor]:
        for descriptor in filter(has_support, candidates):
            if (key := hashlib.blake2b(descriptor.bits.tobytes()).digest()) not in hashes:
                hashes.add(key)
                yield descriptor

    too_many = InputError(
        f"The columns give more descriptors than the limit of {MAX_DESCRIPTORS:,}. Ignore some."
    )
    if _supported_categories(features, discovery, settings.min_support) > MAX_DESCRIPTORS:
        raise too_many
    candidates = usable(_singles(features, discovery, 2 * settings.min_support))
    if len(singles := list(itertools.islice(candidates, MAX_DESCRIPTORS + 1))) > MAX_DESCRIPTORS:
        raise too_many
    pairs_fit = len(singles) + math.comb(len(singles), 2) <= MAX_DESCRIPTORS
    pairs = list(usable(_conjunctions(singles))) if settings.pairs and pairs_fit else []
    return singles + pairs, settings.pairs and not pairs_fit


def count_errors(descriptors: list[Descriptor], failed: Mask, half: Mask) -> Slices:
    """Counts the rows and the errors of each descriptor's slice, within one half.

    Args:
      descriptors: L of them.
      failed: Whether each row is an error, `[rows]`.
      half: Whether each row is counted, `[rows]`.

    Returns:
      Both counts, each `[L]`, and the half's totals.
    """
    rows, errors = pack(half), pack(half & failed)
    return Slices(
        np.array([size(descriptor.bits & rows) for descriptor in descriptors], int),
        np.array([size(descriptor.bits & errors) for descriptor in descriptors], int),
        size(rows),
        size(errors),
    )


def _supported_categories(features: list[Feature], discovery: Mask, least: int) -> int:
    """How many descriptors the categories give, if that could be over the limit. None is made."""
    sized = [(x.values, len(x.categories)) for x in features if x.categories is not None]
    if sum(count for _, count in sized) <= MAX_DESCRIPTORS:
        return 0
    # Two categories have the same sum of random weights only if they have the same rows.
    weights, sums = np.random.default_rng(0).random(len(discovery)), set()
    for values, count in sized:
        codes, supported = values.astype(np.intp) + 1, np.ones(count + 1, bool)
        for half in (discovery, ~discovery):
            rows = np.bincount(codes[half], minlength=count + 1)
            supported &= (least <= rows) & (rows <= half.sum() - least)
        sums.update(np.bincount(codes, weights, count + 1)[1:][supported[1:]].tolist())
    return len(sums)


def _singles(features: list[Feature], discovery: Mask, min_rows: int) -> Iterator[Descriptor]:
    for feature in features:
        for name, mask in _named_masks(feature, discovery, min_rows):
            yield Descriptor(name, (feature.name,), (), pack(mask))


def _named_masks(feature: Feature, discovery: Mask, min_rows: int) -> Iterator[tuple[str, Mask]]:
    name, values, missing = feature.name, feature.values, feature.missing
    if feature.categories is not None:
        for code in np.flatnonzero(np.bincount(values[~missing]) >= min_rows):
            yield f"{name} = {feature.categories[code]}", values == code
    elif feature.is_flag:
        yield name, values == 1
    elif len(known := values[discovery & ~missing]):
        low, middle, high = np.quantile(known, (0.25, 0.5, 0.75), method="inverted_cdf")
        # Where a cut is the largest value, nothing lies above it, so cut just below.
        below_top = np.max(known, where=known < known.max(), initial=known.min())
        for cut in np.unique(np.minimum([low, middle], below_top)):
            yield f"{name} <= {cut:.10g}", values <= cut
        for cut in np.unique(np.minimum([middle, high], below_top)):
            yield f"{name} > {cut:.10g}", values > cut
    if missing.any():
        yield f"{name} is missing", missing


def _conjunctions(singles: list[Descriptor]) -> Iterator[Descriptor]:
    for a, b in itertools.combinations(singles, 2):
        if a.columns != b.columns:
            name = f"{a.name} & {b.name}"
            yield Descriptor(name, a.columns + b.columns, (a.name, b.name), a.bits & b.bits)
