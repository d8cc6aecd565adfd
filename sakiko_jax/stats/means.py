"""Bootstrap intervals for means and other statistics of rows that come in groups."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sakiko_jax.stats.bootstrap import Bootstrap, Estimate

if TYPE_CHECKING:
    from jaxtyping import ArrayLike, Float

    Weights = Float[np.ndarray, "draws rows"]

_MOST_WEIGHTS = 30_000_000
_LEAST_DRAWS = 200


class Resampler:
    """One set of a `Bootstrap`'s draws for every statistic of the same rows.

    Whole groups are resampled. Since the draws are shared, the difference of two statistics is
    paired. Intervals are at 95%.

    Args:
      groups: Each row's group, such as its dialogue; or its id, if rows are independent.
      seed: Of the draws.
      draws: The most to make. To bound the memory there are fewer if draws times rows would be
        over 30 million, though that never brings them under 200.

    >>> Resampler(["a", "a", "b", "c"], seed=0).mean([1.0, 3.0, 2.0, 6.0])
    Estimate(value=3.0, low=2.0, high=6.0)
    """

    def __init__(self, groups: Sequence[Any], seed: int, draws: int = 10_000) -> None:
        names, self._group_of_row = np.unique(np.asarray(groups), return_inverse=True)
        affordable = max(_LEAST_DRAWS, _MOST_WEIGHTS // max(1, len(groups)))
        self._bootstrap = Bootstrap(min(draws, affordable), seed=seed)
        self._group_weights = self._bootstrap.draw(np.ones(len(names), int)).astype(float)

    def estimate(self, statistic: Callable[[Weights], Float[np.ndarray, " draws"]]) -> Estimate:
        """Any statistic of the rows.

        Args:
          statistic: From how often each row is taken in each draw, [draws, rows], to its value in
            each draw, [draws]. It gives NaN where it is undefined.

        Returns:
          Its value and interval; all None unless both are defined.
        """
        with np.errstate(invalid="ignore", divide="ignore"):
            values = statistic(self._group_weights[:, self._group_of_row])
        estimate = self._bootstrap.interval(values)
        return Estimate(None, None, None) if estimate.low is None else estimate

    def ratio(self, numerator: ArrayLike, denominator: ArrayLike) -> Estimate:
        """Σ `numerator` / Σ `denominator` over the rows. Each is [rows], or one value for all."""
        return self._bootstrap.estimate(self._total(numerator), self._total(denominator))

    def mean(self, values: ArrayLike, where: ArrayLike = True) -> Estimate:
        """The mean of `values` [rows], over the rows that the mask `where` [rows] selects."""
        return self.ratio(np.where(where, values, 0), where)

    def share(self, events: ArrayLike, trials: ArrayLike = True) -> Estimate:
        """Σ `events` / Σ `trials`, both [rows], over the rows that have a trial.

        A share of 0 or 1 gets an exact bound, for which each group with a trial counts once.
        """
        has_trial = np.broadcast_to(trials, self._group_of_row.shape) > 0
        groups = len(np.unique(self._group_of_row[has_trial]))
        share = self.ratio(np.where(trials, events, 0), trials)
        return self._bootstrap.exact_at_ends(share, groups)

    def known_share(self, values: ArrayLike) -> Estimate:
        """The share of ones in `values` [rows], which are 1, 0, or NaN for a row to leave out."""
        return self.share(values, ~np.isnan(values))

    def _total(self, values: ArrayLike) -> Float[np.ndarray, " 1+draws"]:
        by_row = np.broadcast_to(np.asarray(values, float), self._group_of_row.shape)
        return self._group_weights @ np.bincount(self._group_of_row, by_row)
