"""The step that fits a direction: from the queries least inclined to a call to those most."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from sakiko_jax.chat.openers import propensity
from sakiko_jax.studies.arms import rotations
from sakiko_jax.studies.checkpointing import Checkpointed, Encoded
from sakiko_jax.studies.propensity.config import SITE
from sakiko_jax.studies.propensity.inputs import Inputs


class Fit(NamedTuple):
    """One layer's direction.

    Attributes:
      vector: `[D]`. It is not normalised, so strength 1 is the distance between the pools.
      activations: That it was fitted on, at each query's last prompt token, `[rows, D]`.
    """

    vector: Float[np.ndarray, " D"]
    activations: Float[np.ndarray, "rows D"]


def fit_directions(
    inputs: Inputs,
    checkpointed: Checkpointed,
    name: str,
    rows: Sequence[Encoded],
    layers: Sequence[int],
    share: float,
) -> dict[int, Fit]:
    """Ranks queries by propensity, and takes `difference_of_pools` at each layer.

    Args:
      inputs: The openers.
      checkpointed: The model, and where its work is kept.
      name: Of the queries, for the progress bar.
      rows: The queries, from `Inputs.encoded`.
      layers: Those to fit, all from one pass.
      share: Of the queries, in each pool.

    Returns:
      The fits by layer.
    """
    points = [(SITE, layer) for layer in layers]
    scores, captures = checkpointed.baseline(f"Direction, {name}", rows, points)
    propensities = propensity(scores, inputs.openers)
    return {
        layer: Fit(difference_of_pools(activations, propensities, share), activations)
        for layer, activations in zip(layers, captures, strict=True)
    }


def difference_of_pools(
    activations: Float[np.ndarray, "rows D"], propensities: Float[np.ndarray, " rows"], share: float
) -> Float[np.ndarray, " D"]:
    """The paper's direction: `mean(top pool) - mean(bottom pool)`.

    Args:
      activations: `[rows, D]`.
      propensities: By which the rows are ranked, `[rows]`.
      share: Of the rows, in each pool. A pool has at least one.

    Returns:
      The difference, `[D]`.

    >>> difference_of_pools(np.array([[5.0], [9.0], [1.0]]), np.array([-2, -1, -3]), 0.1).tolist()
    [8.0]
    """
    order = np.argsort(propensities, kind="stable")
    size = max(1, int(share * len(order)))
    return activations[order[-size:]].mean(axis=0) - activations[order[:size]].mean(axis=0)


def with_random_directions(
    inputs: Inputs, real: Float[np.ndarray, " D"]
) -> Float[np.ndarray, "directions D"]:
    """The `real` direction, and then as many random ones of its norm as any step will use."""
    config = inputs.config
    count = max(config.dial.random, config.generation.random)
    return np.vstack([real, *rotations(real[None], count, config.seed)]).astype(np.float32)
