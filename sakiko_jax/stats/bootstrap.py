"""The percentile bootstrap, from which every resampled interval in the library comes.

Resampling n units with replacement is one multinomial draw of how often each is taken. Units that
are alike can be drawn as one kind, so an interval for a ratio of counts ignores the order of rows
and costs the same at any size.

Arrays here have an axis `1+draws`: the sample as it was observed, and then each draw.
"""

from __future__ import annotations

import dataclasses
import math
from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple, TypedDict

import numpy as np

from sakiko_jax.stats.precision import frozen_stream

if TYPE_CHECKING:
    from jaxtyping import Float, Int, Real

Limits = tuple[float, float]
SHARE: Limits = (0.0, 1.0)
DIFFERENCE_OF_SHARES: Limits = (-1.0, 1.0)

_ROUNDING = 1e-12  # Draws of equal values may be summed in different orders.


class EstimateFields(TypedDict):
    """The fields of `Estimate`, as they appear in a result."""

    value: float | None
    low: float | None
    high: float | None


class Estimate(NamedTuple):
    """A statistic and its interval. None means undefined, as a rate is with no trials.

    Attributes:
      value: On the sample as it was observed.
      low: The interval's lower end.
      high: Its upper end.
    """

    value: float | None
    low: float | None
    high: float | None

    def to_json(self) -> EstimateFields:
        """The same fields as a dictionary."""
        return {"value": self.value, "low": self.low, "high": self.high}


@dataclasses.dataclass(frozen=True)
class Bootstrap:
    """A percentile bootstrap. The same settings and units always give the same draws.

    Attributes:
      draws: How many times the units are resampled.
      confidence: Of each two-sided interval.
      seed: Of the draws.

    >>> Bootstrap().share(30, 100)
    Estimate(value=0.3, low=0.21, high=0.39)
    """

    draws: int = 10_000
    confidence: float = 0.95
    seed: int = 0

    def draw(self, repeats: Int[np.ndarray, " kinds"]) -> Int[np.ndarray, "1+draws kinds"]:
        """How many units of each kind every draw holds, if the sample holds `repeats` of each."""
        units = int(np.sum(repeats))
        chances = np.asarray(repeats) / max(1, units)
        drawn = frozen_stream(self.seed).multinomial(units, chances, self.draws)
        return np.vstack([repeats, drawn])

    def resample(
        self, kinds: Int[np.ndarray, "kinds columns"], repeats: Int[np.ndarray, " kinds"]
    ) -> Int[np.ndarray, "columns 1+draws"]:
        """Each column's sum in every draw, where row i of `kinds` occurs `repeats[i]` times."""
        return (self.draw(repeats) @ kinds).T

    def interval(self, values: Float[np.ndarray, " 1+draws"]) -> Estimate:
        """The percentile interval of a statistic.

        With a = (1 - confidence) / 2 and the statistic defined in m draws, the bounds are the
        ⌈a·m⌉-th and ⌈(1 - a)·m⌉-th smallest of those. Each is one draw's own value, not a blend of
        two, so it can be compared with a threshold as exactly as the observed value can.

        Args:
          values: The statistic; not finite where it is undefined.

        Returns:
          The observed value and its bounds.
        """
        if not np.isfinite(values[0]):
            return Estimate(None, None, None)
        defined = np.sort(values[1:][np.isfinite(values[1:])])
        if not len(defined):
            return Estimate(float(values[0]), None, None)
        tail = (1 - Fraction(str(self.confidence))) / 2
        low, high = (defined[math.ceil(share * len(defined)) - 1] for share in (tail, 1 - tail))
        return Estimate(float(values[0]), float(low), float(high))

    def estimate(
        self, above: Real[np.ndarray, " 1+draws"], below: Real[np.ndarray, " 1+draws"]
    ) -> Estimate:
        """The `interval` of the ratio `above / below`, which are totals over the same draws."""
        with np.errstate(invalid="ignore", divide="ignore"):
            return self.interval(above / below)

    def share(self, events: int, trials: int) -> Estimate:
        """The share of `events` in so many independent `trials`, `widened` if need be."""
        event_or_not = np.array([[1, 1], [0, 1]])
        totals = self.resample(event_or_not, np.array([events, trials - events]))
        return self.widened(self.estimate(*totals), trials, SHARE)

    def widened(self, estimate: Estimate, units: int, limits: Limits | None) -> Estimate:
        """Replaces an interval of zero width, which a bootstrap gives when all units agree.

        If n units all agree, up to w = 1 - a^(1/n) of others may not, with a as in `interval`. So
        each bound moves that share of the way to its limit. For a share of 0 or 1 in independent
        trials, that is the exact binomial bound.

        Args:
          estimate: From `interval`.
          units: The independent ones that it rests on, n.
          limits: The least and the greatest value that the statistic can take; None if unknown.

        Returns:
          The same estimate if its interval has a width. Without `limits`, one that has none loses
          its bounds.

        >>> Bootstrap().widened(Estimate(0.0, 0.0, 0.0), 121, SHARE).high > 0.03
        True
        """
        value, low, high = estimate
        if value is None or low is None or high is None or high - low > _ROUNDING:
            return estimate
        if limits is None:
            return Estimate(value, None, None)
        unseen = 1 - ((1 - self.confidence) / 2) ** (1 / units)
        return Estimate(value, *(value + unseen * (limit - value) for limit in limits))
