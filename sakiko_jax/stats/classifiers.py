"""How good a classifier is, with intervals."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from sakiko_jax.stats.means import Resampler

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

    from sakiko_jax.stats.means import Weights

_BINS = 10


def assess(
    labels: Int[np.ndarray, " rows"], chances: Float[np.ndarray, "rows classes"], draws: Resampler
) -> dict[str, Any]:
    """Means over classes take those that occur among the labels. AUROC is one against the rest."""
    predicted, present = chances.argmax(axis=1), np.unique(labels)

    def macro_f1(weights: Weights) -> Float[np.ndarray, " draws"]:
        pairs = [(labels == k, predicted == k) for k in present]
        return np.mean(
            [2 * (weights @ (a & b)) / (weights @ a + weights @ b) for a, b in pairs], axis=0
        )

    def auroc(weights: Weights) -> Float[np.ndarray, " draws"]:
        return np.mean([weighted_auc(weights, labels == k, chances[:, k]) for k in present], axis=0)

    gap = functools.partial(_calibration_error, chances.max(axis=1), predicted == labels)
    return {
        "auroc": draws.estimate(auroc)._asdict(),
        "macro_f1": draws.estimate(macro_f1)._asdict(),
        "accuracy": draws.share(predicted == labels)._asdict(),
        "calibration_error": draws.estimate(gap)._asdict(),
    }


def weighted_auc(
    weights: Weights, positive: Bool[np.ndarray, " rows"], scores: Float[np.ndarray, " rows"]
) -> Float[np.ndarray, " draws"]:
    order = np.argsort(scores)
    starts = np.unique(scores[order], return_index=True)[1]
    ones, others = (
        np.add.reduceat((weights * m)[:, order], starts, axis=1) for m in (positive, ~positive)
    )
    wins = (ones * (others.cumsum(axis=1) - others / 2)).sum(axis=1)
    return wins / (ones.sum(axis=1) * others.sum(axis=1))


def _calibration_error(
    confidence: Float[np.ndarray, " rows"], right: Bool[np.ndarray, " rows"], weights: Weights
) -> Float[np.ndarray, " draws"]:
    """The mean gap between confidence and accuracy, over ten equal bins."""
    bins = np.eye(_BINS)[np.minimum((confidence * _BINS).astype(int), _BINS - 1)]
    return np.abs(weights @ (bins * (confidence - right)[:, None])).sum(axis=1) / weights.sum(
        axis=1
    )
