"""Bootstrap intervals for means and other statistics of rows that come in groups."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sakiko_jax.stats.bootstrap import SHARE, Bootstrap, Estimate, Limits

if TYPE_CHECKING:
    from jaxtyping import ArrayLike, Float, Int

    Weights = Float[np.ndarray, "draws rows"]

_MOST_WEIGHTS = 30_000_000
_LEAST_DRAWS = 200


class Resampler:
    """One set of a `Bootstrap`'s draws for every statistic of the same rows.

    Whole groups are resampled. Since the draws are shared, the difference of two statistics is
    paired. Intervals are at 95%, and `Bootstrap.widened` where they would have no width.

    Args:
      groups: Each row's group, such as its dialogue; or its id, if rows are independent.
      seed: Of the draws.
      draws: The most to make. To bound the memory there are fewer if draws times rows would be
        over 30 million, though that never brings them under 200.
      allow_zero_width: Widen only a share of 0 or 1, as results before format 4 did.

    >>> Resampler(["a", "a", "b", "c"], seed=0).mean([1.0, 3.0, 2.0, 6.0])
    Estimate(value=3.0, low=2.0, high=6.0)
    """

    def __init__(
        self, groups: Sequence[Any], seed: int, draws: int = 10_000, allow_zero_width: bool = False
    ) -> None:
        self._allow_zero_width = allow_zero_width
        names, self._group_of_row = np.unique(np.asarray(groups), return_inverse=True)
        affordable = max(_LEAST_DRAWS, _MOST_WEIGHTS // max(1, len(groups)))
        self._bootstrap = Bootstrap(min(draws, affordable), seed=seed)
        self._group_weights = self._bootstrap.draw(np.ones(len(names), int)).astype(float)

    def estimate(
        self,
        statistic: Callable[[Weights], Float[np.ndarray, " draws"]],
        limits: Limits,
        classes: Int[np.ndarray, " rows"],
    ) -> Estimate:
        """Any statistic of rows that fall into classes, such as the area under a ROC curve.

        Args:
          statistic: From how often each row is taken in each draw, [draws, rows], to its value in
            each draw, [draws]. It gives NaN where it is undefined.
          limits: The least and the greatest value that it can take.
          classes: Each row's, [rows]. The class in fewest groups sets how far an interval with no
            width is widened.

        Returns:
          Its value and interval; all None unless both are defined.
        """
        with np.errstate(invalid="ignore", divide="ignore"):
            values = statistic(self._group_weights[:, self._group_of_row])
        estimate = self._bootstrap.interval(values)
        if estimate.low is None:
            return Estimate(None, None, None)
        groups = min(self._groups_with(classes == k) for k in np.unique(classes))
        return self._widened(estimate, groups, limits)

    def mean(
        self, values: ArrayLike, where: ArrayLike = True, limits: Limits | None = None
    ) -> Estimate:
        """The mean of some rows' values.

        Args:
          values: Of every row, [rows].
          where: The rows to use, [rows].
          limits: The least and the greatest value that a row can have. Without them, a mean on
            which all groups agree has no interval.

        Returns:
          The mean and its interval.
        """
        mean = self._ratio(np.where(where, values, 0), where)
        return self._widened(mean, self._groups_with(where), limits)

    def share(self, events: ArrayLike, trials: ArrayLike = True) -> Estimate:
        """Σ `events` / Σ `trials`, both [rows], over the rows that have a trial.

        A share of 0 or 1 gets an exact bound, for which each group with a trial counts once.
        """
        share, groups = self._ratio(np.where(trials, events, 0), trials), self._groups_with(trials)
        if share.value in SHARE:
            return self._bootstrap.widened(share, groups, SHARE)
        return self._widened(share, groups, SHARE)

    def known_share(self, values: ArrayLike) -> Estimate:
        """The share of ones in `values` [rows], which are 1, 0, or NaN for a row to leave out."""
        return self.share(values, ~np.isnan(values))

    def _ratio(self, numerator: ArrayLike, denominator: ArrayLike) -> Estimate:
        return self._bootstrap.estimate(self._total(numerator), self._total(denominator))

    def _groups_with(self, rows: ArrayLike) -> int:
        chosen = np.broadcast_to(rows, self._group_of_row.shape) > 0
        return len(np.unique(self._group_of_row[chosen]))

    def _widened(self, estimate: Estimate, groups: int, limits: Limits | None) -> Estimate:
        if self._allow_zero_width:
            return estimate
        return self._bootstrap.widened(estimate, groups, limits)

    def _total(self, values: ArrayLike) -> Float[np.ndarray, " 1+draws"]:
        by_row = np.broadcast_to(np.asarray(values, float), self._group_of_row.shape)
        return self._group_weights @ np.bincount(self._group_of_row, by_row)
