"""Percentile bootstrap intervals for any statistic of rows, resampled by group."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sakiko_jax.stats.intervals import Estimate, exact_at_ends
from sakiko_jax.stats.precision import frozen_stream

if TYPE_CHECKING:
    from jaxtyping import ArrayLike, Float

    Weights = Float[np.ndarray, "draws rows"]

_MOST_WEIGHTS = 30_000_000
_LEAST_DRAWS = 200


class Resampler:
    """One set of draws for every statistic of the same rows, so that differences are paired."""

    def __init__(self, groups: Sequence[Any], seed: int, draws: int = 10_000) -> None:
        """With over 3,000 rows there are fewer draws, to bound the memory."""
        names, self._unit = np.unique(np.asarray(groups), return_inverse=True)
        draws = min(draws, max(_LEAST_DRAWS, _MOST_WEIGHTS // max(1, len(groups))))
        chances = np.full(len(names), 1 / max(1, len(names)))
        drawn = frozen_stream(seed).multinomial(len(names), chances, draws)
        self._counts = np.vstack([np.ones(len(names)), drawn])  # First, the rows as they are.

    def estimate(self, statistic: Callable[[Weights], Float[np.ndarray, " draws"]]) -> Estimate:
        """`statistic` gets how often each row is drawn, and gives NaN where it is undefined."""
        with np.errstate(invalid="ignore", divide="ignore"):
            return _interval(statistic(self._counts[:, self._unit]))

    def ratio(self, above: ArrayLike, below: ArrayLike) -> Estimate:
        """Of two sums over the rows."""
        sums = (
            self._counts @ np.bincount(self._unit, np.broadcast_to(x, self._unit.shape))
            for x in (np.asarray(above, float), np.asarray(below, float))
        )
        with np.errstate(invalid="ignore", divide="ignore"):
            return _interval(np.divide(*sums))

    def mean(self, values: ArrayLike, where: ArrayLike = True) -> Estimate:
        return self.ratio(np.where(where, values, 0), where)

    def share(self, events: ArrayLike, trials: ArrayLike = True) -> Estimate:
        """A ratio from 0 to 1."""
        units = len(np.unique(self._unit[np.broadcast_to(trials, self._unit.shape) > 0]))
        return exact_at_ends(self.ratio(np.where(trials, events, 0), trials), units)

    def known_share(self, values: ArrayLike) -> Estimate:
        """Of ones and zeros, among which NaN is unknown."""
        return self.share(values, ~np.isnan(values))


def _interval(values: Float[np.ndarray, " 1+draws"]) -> Estimate:
    defined = values[1:][np.isfinite(values[1:])]
    if not (np.isfinite(values[0]) and len(defined)):
        return Estimate(None, None, None)
    low, high = np.quantile(defined, (0.025, 0.975), method="inverted_cdf").tolist()
    return Estimate(float(values[0]), low, high)
