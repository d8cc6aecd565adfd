"""Testing the best of many cells."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from sakiko_jax.stats.licence import null_p_value

if TYPE_CHECKING:
    from jaxtyping import ArrayLike, Float


def best_cell_p(real: Float[ArrayLike, " cells"], nulls: Float[ArrayLike, "nulls cells"]) -> float:
    """The real direction's best cell against each null direction's own best cell.

    The nulls at the real direction's best cell would be too easy to beat: it was picked for being
    high, and they were not.

    >>> best_cell_p([0, 3], [[4, 0], [1, 2], [0, 0]])
    0.5
    """
    bests = np.reshape(nulls, (-1, np.size(real))).max(axis=1)
    return null_p_value(float(np.max(real)), bests.tolist()) or 1.0
