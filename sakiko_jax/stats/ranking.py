"""How well scores separate two classes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from sakiko_jax.stats.precision import float64, ratio

if TYPE_CHECKING:
    from jaxtyping import Array, ArrayLike, Bool, Float, Int


@float64()
def roc_auc(labels: Bool[ArrayLike, " rows"], scores: Float[ArrayLike, " rows"]) -> float | None:
    """The chance that a positive outscores a negative, ties counting half; None with one class."""
    positive, values = np.asarray(labels, bool), np.asarray(scores, float)
    if not (pairs := int(positive.sum()) * int((~positive).sum())):
        return None
    return ratio(_doubled_wins(values[positive], values[~positive]), 2 * pairs)


@jax.jit
def _doubled_wins(positives: Float[Array, " P"], negatives: Float[Array, " N"]) -> Int[Array, ""]:
    ordered = jnp.sort(negatives)
    below, not_above = (jnp.searchsorted(ordered, positives, side) for side in ("left", "right"))
    return jnp.sum(below.astype(int) + not_above)
