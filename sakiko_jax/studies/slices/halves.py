"""The split of the rows into a discovery half and a holdout half."""

import numpy as np
import pandas as pd
from jaxtyping import Int

from sakiko_jax.stats.precision import frozen_stream
from sakiko_jax.studies.slices.features import Mask
from sakiko_jax.studies.slices.hashes import Hashes, mixed
from sakiko_jax.studies.slices.inputs import Inputs

_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio.


def discovery_half(inputs: Inputs, seed: int) -> Mask:
    """Whether each row is in the discovery half, which has half of the groups, or of the rows.

    The split depends on the rows' content and the seed, and not on their order. Each group or row
    draws its lot from its own hash, so a change to one moves at most one other.
    """
    if inputs.unit_hashes is None:
        return _permuted_half(inputs, seed)
    lots: Hashes = mixed(inputs.unit_hashes + mixed(np.array([seed], np.uint64)))
    units = pd.factorize(lots, sort=True)[0]
    return units < (units.max() + 1) / 2


def _permuted_half(inputs: Inputs, seed: int) -> Mask:
    """The split of results before format 4, which any change to the table draws anew."""
    units = _rank_by_content(inputs) if inputs.groups is None else inputs.groups
    count = units.max() + 1
    in_discovery = frozen_stream(seed).permutation(count) < count / 2
    return in_discovery[units]


def _rank_by_content(inputs: Inputs) -> Int[np.ndarray, " rows"]:
    hashes = inputs.failed.astype(np.uint64)
    for feature in inputs.features:
        hashes = hashes * _HASH_MULTIPLIER + feature.ranks()
    # Rows with equal hashes are interchangeable, so the order among them cannot matter.
    return np.argsort(np.argsort(hashes, kind="stable"))
