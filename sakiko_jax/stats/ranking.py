"""How well scores separate two classes: the area under the ROC curve."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import ArrayLike, Bool, Float


def roc_auc(labels: Bool[ArrayLike, " rows"], scores: Float[ArrayLike, " rows"]) -> float | None:
    """The area under the ROC curve: P(s₊ > s₋) + P(s₊ = s₋) / 2 for a positive and a negative row.

    Args:
      labels: Whether each row is positive, [rows].
      scores: Higher for a row that is more likely to be positive, [rows].

    Returns:
      The area, from 0 to 1; None unless both classes occur.

    >>> roc_auc([False, False, True, True], [0.1, 0.4, 0.4, 0.8])
    0.875
    """
    positive, values = np.asarray(labels, bool).ravel(), np.asarray(scores, float).ravel()
    if positive.all() or not positive.any():
        return None
    return float(weighted_auc(np.ones((1, len(values))), positive, values)[0])


def weighted_auc(
    weights: Float[np.ndarray, "draws rows"],
    positive: Bool[np.ndarray, " rows"],
    scores: Float[np.ndarray, " rows"],
) -> Float[np.ndarray, " draws"]:
    """`roc_auc` in each draw of a bootstrap, with one sort for all of them.

    Args:
      weights: How often each row is taken in each draw, [draws, rows].
      positive: Whether each row is positive, [rows].
      scores: Of each row, [rows].

    Returns:
      The areas, [draws]; NaN for a draw that lacks a class.
    """
    order = np.argsort(scores)
    tie_starts = np.unique(scores[order], return_index=True)[1]
    # Each class's weight at each distinct score, from the lowest up.
    positives, negatives = (
        np.add.reduceat((weights * in_class)[:, order], tie_starts, axis=1)
        for in_class in (positive, ~positive)
    )
    beaten = negatives.cumsum(axis=1) - negatives / 2
    return (positives * beaten).sum(axis=1) / (positives.sum(axis=1) * negatives.sum(axis=1))
