"""How good a classifier is, with bootstrap intervals."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypedDict

import numpy as np

from sakiko_jax.stats.bootstrap import DIFFERENCE_OF_SHARES, SHARE, EstimateFields
from sakiko_jax.stats.means import Resampler
from sakiko_jax.stats.ranking import weighted_auc

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

    from sakiko_jax.stats.means import Weights

_BINS = 10


class ClassifierMetrics(TypedDict):
    """A classifier's quality. A mean over classes takes those that occur among the labels.

    Attributes:
      auroc: The mean over classes of the area under the ROC curve, one class against the rest.
      macro_f1: The mean over classes of 2·true positives / (labelled + predicted).
      accuracy: The share of rows whose likeliest class is their label.
      calibration_error: |confidence - accuracy| in ten equally wide bins of confidence, averaged
        over the rows.
    """

    auroc: EstimateFields
    macro_f1: EstimateFields
    accuracy: EstimateFields
    calibration_error: EstimateFields


def assess(
    labels: Int[np.ndarray, " rows"], chances: Float[np.ndarray, "rows classes"], draws: Resampler
) -> ClassifierMetrics:
    """Measures a classifier against the true labels.

    Args:
      labels: Each row's class, [rows].
      chances: The classifier's probabilities, [rows, classes].
      draws: A resampler of the same rows.

    Returns:
      Each metric with its interval.
    """
    predicted, classes = chances.argmax(axis=1), np.unique(labels)

    def auroc(weights: Weights) -> Float[np.ndarray, " draws"]:
        return np.mean([weighted_auc(weights, labels == k, chances[:, k]) for k in classes], axis=0)

    def macro_f1(weights: Weights) -> Float[np.ndarray, " draws"]:
        return np.mean([_f1(weights, labels == k, predicted == k) for k in classes], axis=0)

    def calibration_error(weights: Weights) -> Float[np.ndarray, " draws"]:
        return _calibration_error(weights, chances.max(axis=1), predicted == labels)

    return {
        "auroc": draws.estimate(auroc, SHARE, labels).to_json(),
        "macro_f1": draws.estimate(macro_f1, SHARE, labels).to_json(),
        "accuracy": draws.share(predicted == labels).to_json(),
        "calibration_error": draws.estimate(calibration_error, SHARE, labels).to_json(),
    }


def auroc_lead(
    positive: Bool[np.ndarray, " rows"],
    first: Float[np.ndarray, " rows"],
    second: Float[np.ndarray, " rows"],
    draws: Resampler,
) -> EstimateFields:
    """How much better one score ranks the positive rows than another does.

    Args:
      positive: Each row's label, [rows].
      first: A score that should be higher on positive rows, [rows].
      second: Another, [rows].
      draws: A resampler of the same rows.

    Returns:
      The first score's area under the ROC curve less the second's, with a paired interval.
    """

    def difference(weights: Weights) -> Float[np.ndarray, " draws"]:
        return weighted_auc(weights, positive, first) - weighted_auc(weights, positive, second)

    return draws.estimate(difference, DIFFERENCE_OF_SHARES, positive.astype(int)).to_json()


def _f1(
    weights: Weights, labelled: Bool[np.ndarray, " rows"], predicted: Bool[np.ndarray, " rows"]
) -> Float[np.ndarray, " draws"]:
    return 2 * (weights @ (labelled & predicted)) / (weights @ labelled + weights @ predicted)


def _calibration_error(
    weights: Weights, confidence: Float[np.ndarray, " rows"], right: Bool[np.ndarray, " rows"]
) -> Float[np.ndarray, " draws"]:
    in_bin = np.eye(_BINS)[np.minimum((confidence * _BINS).astype(int), _BINS - 1)]
    gap_by_bin = weights @ (in_bin * (confidence - right)[:, None])
    return np.abs(gap_by_bin).sum(axis=1) / weights.sum(axis=1)
