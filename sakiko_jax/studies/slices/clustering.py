"""How much noisier a lift is when rows come in groups than decoys of single rows suppose."""

import numpy as np
from jaxtyping import Float, Int

from sakiko_jax.studies.slices.descriptors import Descriptor, unpack
from sakiko_jax.studies.slices.features import Mask


def inflation(
    kept: list[Descriptor], failed: Mask, groups: Int[np.ndarray, " rows"] | None, half: Mask
) -> Float[np.ndarray, " L"]:
    """The root of each descriptor's design effect (Moulton's factor) in one half, at least 1.

    It is large when both the descriptor and the outcome tend to be shared within a group.
    """
    if groups is None or len(np.unique(failed[half])) < 2:
        return np.ones(len(kept))
    members = groups[half]

    def togetherness(mask: Mask) -> float:
        """How many of its group's other rows a row stands for."""
        centred = mask[half] - mask[half].mean()
        return float(np.sum(np.bincount(members, centred) ** 2) / np.sum(centred**2)) - 1

    sizes = np.bincount(members)
    others = np.sum(sizes * (sizes - 1)) / len(members)
    correlation = min(togetherness(failed) / others, 1) if others else 0
    if correlation <= 0:
        return np.ones(len(kept))
    shared = np.array([togetherness(unpack(d.bits, len(half))) for d in kept])
    return np.sqrt(1 + correlation * np.maximum(shared, 0))
