"""Testing the best of many cells."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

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
    return (1 + int(np.sum(bests >= np.max(real)))) / (1 + len(bests))
