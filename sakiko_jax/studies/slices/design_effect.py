"""How much noisier a lift is when rows come in groups than decoys of single rows suppose."""

import numpy as np
from jaxtyping import Float

from sakiko_jax.studies.slices.bitsets import unpack
from sakiko_jax.studies.slices.descriptors import Descriptor
from sakiko_jax.studies.slices.features import Mask
from sakiko_jax.studies.slices.inputs import Inputs


def noise_inflation(
    descriptors: list[Descriptor], inputs: Inputs, half: Mask
) -> Float[np.ndarray, " L"]:
    """The factor by which groups widen each lift's standard error: Moulton's factor.

    It is sqrt(1 + r_y * r_x * g), where r_y and r_x are the correlations within a group of the
    outcome and of the descriptor, and g is the mean number of other rows in a row's group. So it is
    large only when both tend to be shared within a group.

    Args:
      descriptors: L of them.
      inputs: The outcome and the groups.
      half: The rows on which the lifts are measured, `[rows]`.

    Returns:
      Factors of at least 1, `[L]`. All are 1 if there are no groups.
    """
    if inputs.groups is None or len(np.unique(inputs.failed[half])) < 2:
        return np.ones(len(descriptors))
    groups = inputs.groups[half]

    def excess_variance(mask: Mask) -> float:
        """How far groups raise the variance of the mask's mean, as a share of it: r * g."""
        centred = mask[half] - mask[half].mean()
        return float(np.sum(np.bincount(groups, centred) ** 2) / (np.sum(centred**2) or 1)) - 1

    sizes = np.bincount(groups)
    other_rows = np.sum(sizes * (sizes - 1)) / len(groups)
    outcome_correlation = min(excess_variance(inputs.failed) / other_rows, 1) if other_rows else 0
    if outcome_correlation <= 0:
        return np.ones(len(descriptors))
    excess = [excess_variance(unpack(descriptor.bits, len(half))) for descriptor in descriptors]
    return np.sqrt(1 + outcome_correlation * np.maximum(excess, 0))
