"""Gaffke's test for the mean of shares, each between 0 and 1, from independent groups.

A group has `events` out of `trials`. The null says that the mean of events / trials, over groups
with any trial, is at least θ. With x = θ - events / trials for each group and independent unit
exponentials E, the p-value is

    p = P(Σ x·E ≤ (1 - θ)·E₀).

The last term is one more imagined group in which every trial is an event, which is why a few
clean groups prove little. When each group has one trial, p is the binomial tail.

Only NumPy sees arrays here, so a new number of groups compiles nothing.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from sakiko_jax.stats.binomial import cdf
from sakiko_jax.stats.precision import float64

if TYPE_CHECKING:
    from jaxtyping import Float, Int

_MOST_TERMS_TO_RECURSE = 40  # Beyond this, the integral is the faster way to the same number.
_BISECTIONS = 32
_MOST_HALVINGS = 14  # Of the integral's step.


@dataclasses.dataclass(frozen=True)
class Shares:
    """The groups that have any trial, with those of equal counts merged into one kind.

    Attributes:
      events: In one group of each kind.
      trials: In one group of each kind; never zero.
      repeats: How many groups are of each kind. Fractional only in a forecast.
    """

    events: Int[np.ndarray, " kinds"]
    trials: Int[np.ndarray, " kinds"]
    repeats: Float[np.ndarray, " kinds"]

    @classmethod
    def of_groups(
        cls, events: Int[np.ndarray, " groups"], trials: Int[np.ndarray, " groups"]
    ) -> Shares:
        """From each group's `events` and `trials`, both [groups]."""
        events, trials = np.asarray(events, np.int64), np.asarray(trials, np.int64)
        # One integer for each pair of counts, since `unique` is slow on rows.
        base = int(trials.max(initial=0)) + 1
        kinds, repeats = np.unique((trials * base + events)[trials > 0], return_counts=True)
        return cls(kinds % base, kinds // base, repeats.astype(float))

    @classmethod
    def of_rows(cls, events: int, trials: int) -> Shares:
        """From totals over independent rows, each a group with one trial."""
        repeats = np.array([trials - events, events], float)
        occurs = repeats > 0
        return cls(np.array([0, 1])[occurs], np.array([1, 1])[occurs], repeats[occurs])

    @property
    def groups(self) -> int:
        """How many there are."""
        return round(self.repeats.sum())

    @property
    def single_rows(self) -> bool:
        """Whether every group has one trial, so that the test is the binomial one."""
        return bool((self.trials == 1).all())

    @property
    def totals(self) -> tuple[int, int]:
        """Events and trials over all groups."""
        return round(self.repeats @ self.events), round(self.repeats @ self.trials)

    @property
    def mean(self) -> float | None:
        """The mean share, with groups weighted equally; None with no groups."""
        if not self.groups:
            return None
        return float(self.repeats @ (self.events / self.trials) / self.repeats.sum())

    def scaled(self, factor: float) -> Shares:
        """A test `factor` times as large, with the same mix of groups."""
        return dataclasses.replace(self, repeats=self.repeats * factor)

    def complement(self) -> Shares:
        """The same groups, counting the trials that were not events."""
        return dataclasses.replace(self, events=self.trials - self.events)


def p_value(shares: Shares, threshold: float) -> float:
    """Gaffke's p-value for the null "the mean share is at least `threshold`".

    Args:
      shares: The groups.
      threshold: θ, from 0 to 1.

    Returns:
      P(Σ (θ - events / trials)·E ≤ (1 - θ)·E₀), which is 1 with no groups.

    >>> round(p_value(Shares.of_rows(0, 59), 0.05), 4)
    0.0485
    """
    if shares.single_rows and _whole(shares.repeats):
        with float64():
            return float(cdf(*shares.totals, float(threshold)))
    weights = threshold - shares.events / shares.trials
    return chance_not_positive(np.append(weights, threshold - 1), np.append(shares.repeats, 1))


def guard_p_value(shares: Shares, threshold: float) -> float:
    """The same test with each group weighted by its trials. It is approximate.

    Its null is that all events / all trials is at least θ. The imagined group has the mean number
    of trials, so the guard is too lenient when events come only from rare, long groups.

    Args:
      shares: The groups.
      threshold: θ, from 0 to 1.

    Returns:
      P(Σ (θ·trials - events)·E ≤ (1 - θ)·mean(trials)·E₀), which is 1 with no groups.
    """
    if shares.single_rows:
        return p_value(shares, threshold)
    return _weighted_p_value(shares, threshold, np.average(shares.trials, weights=shares.repeats))


def pooled_p_value(shares: Shares, threshold: float) -> float:
    """`guard_p_value` with an imagined group as large as the largest, in place of the mean one.

    That is Gaffke's test on θ·trials - events, whose least value is then the imagined group's. So
    it needs no approximation, but only that no group outside the test is larger than all in it.

    Args:
      shares: The groups.
      threshold: θ, from 0 to 1.

    Returns:
      The p-value for the null "all events / all trials is at least θ"; 1 with no groups.
    """
    if shares.single_rows:
        return p_value(shares, threshold)
    return _weighted_p_value(shares, threshold, shares.trials.max())


def pooled_upper_bound(shares: Shares, level: float) -> float:
    """A bound on all events / all trials, by inverting `pooled_p_value`.

    Args:
      shares: The groups.
      level: The chance with which the bound may be wrong.

    Returns:
      The bound, which for single rows is Clopper and Pearson's.

    >>> one_clean_dialogue = Shares.of_groups(np.array([0]), np.array([30]))
    >>> round(pooled_upper_bound(one_clean_dialogue, 0.05), 3)
    0.95
    """
    return _pooled_upper_bound(*map(tuple, dataclasses.astuple(shares)), level)


@functools.lru_cache(maxsize=64)  # Every channel of an audit shares its correct rows.
def _pooled_upper_bound(
    events: tuple[int, ...], trials: tuple[int, ...], repeats: tuple[float, ...], level: float
) -> float:
    shares = Shares(np.array(events), np.array(trials), np.array(repeats))
    return _upper_bound(shares, level, pooled_p_value)


def _weighted_p_value(shares: Shares, threshold: float, imagined_trials: float) -> float:
    weights = threshold * shares.trials - shares.events
    imagined = (threshold - 1) * imagined_trials
    return chance_not_positive(np.append(weights, imagined), np.append(shares.repeats, 1))


def interval(shares: Shares, level: float) -> tuple[float, float]:
    """Bounds on the mean share, by inverting `p_value` in θ.

    For single rows they are Clopper and Pearson's. Both are rounded outwards to 2⁻³².

    Args:
      shares: The groups.
      level: The chance with which each bound may be wrong, below 1/e.

    Returns:
      The lower and the upper bound. They never coincide, and with no groups they are 0 and 1.
    """
    return 1 - _upper_bound(shares.complement(), level), _upper_bound(shares, level)


def _upper_bound(
    shares: Shares, level: float, test: Callable[[Shares, float], float] = p_value
) -> float:
    low, high = 0.0, 1.0
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        low, high = (middle, high) if test(shares, middle) > level else (low, middle)
    return high


def chance_not_positive(
    weights: Float[np.ndarray, " kinds"], repeats: Float[np.ndarray, " kinds"]
) -> float:
    """P(Σ w·E ≤ 0) for independent unit exponentials E, with each weight w repeated.

    Args:
      weights: Of either sign, [kinds].
      repeats: How many terms have each weight, [kinds]. A fraction stands for a gamma variable.

    Returns:
      The probability, to about nine significant digits however small it is.
    """
    if not (weights > 0).any():
        return 1.0
    if not (weights < 0).any():
        return 0.0
    if repeats.sum() <= _MOST_TERMS_TO_RECURSE and _whole(repeats):
        return by_recursion(weights, repeats)
    return by_integral(weights, repeats)


def by_recursion(
    weights: Float[np.ndarray, " kinds"], repeats: Float[np.ndarray, " kinds"]
) -> float:
    """`chance_not_positive` in quadratic time.

    The positive terms a and the negative terms b are two queues of exponential waits, and the sum
    is not positive if a's queue empties first. With i and j waits left, that chance is

        f(i, j) = (b_j·f(i - 1, j) + a_i·f(i, j - 1)) / (a_i + b_j),  f(0, j) = 1,  f(i, 0) = 0.
    """
    terms = np.repeat(weights, repeats.astype(int))
    negative = (-terms[terms < 0]).tolist()
    chances = [1.0] * len(negative)
    for a in terms[terms > 0].tolist():
        chance = 0.0
        for j, b in enumerate(negative):
            chances[j] = chance = (b * chances[j] + a * chance) / (a + b)
    return chances[-1]


def by_integral(
    weights: Float[np.ndarray, " kinds"], repeats: Float[np.ndarray, " kinds"]
) -> float:
    """`chance_not_positive` at a cost that depends on the kinds of term, not on their number.

    The sum has the moment generating function M(s) = Π (1 - s·w)^-repeats. For any c < 0 at which
    that is finite, the chance is exactly (1 / π) ∫ Re[M(c + it) / -(c + it)] dt over t > 0. At the
    integrand's saddle point little cancels, so tiny chances keep their digits.
    """
    if repeats @ weights < 0:  # The smaller tail is the one with a well-behaved integrand.
        return 1 - _lower_tail(-weights, repeats)
    return _lower_tail(weights, repeats)


def _lower_tail(
    weights: Float[np.ndarray, " kinds"], repeats: Float[np.ndarray, " kinds"]
) -> float:
    # The integrand is M(c) / -c times Π (1 - it·slope)^-power; its last factor is the pole at 0.
    powers = np.append(repeats, 1)
    low, high = 1 / weights.min(), 0.0
    for _ in range(60):
        saddle = (low + high) / 2
        slopes = np.append(weights / (1 - saddle * weights), -1 / saddle)
        drift, curvature = powers @ slopes, math.sqrt(powers @ slopes**2)
        if abs(drift) < 0.01 * curvature:  # Any c is exact, so near is enough.
            break
        low, high = (low, saddle) if drift > 0 else (saddle, high)
    height = math.exp(-repeats @ np.log1p(-saddle * weights)) / -saddle
    if not height:
        return 0.0
    return float(height / curvature * _integral(slopes / curvature, powers) / math.pi)


def _integral(slopes: Float[np.ndarray, " kinds"], powers: Float[np.ndarray, " kinds"]) -> float:
    """∫ Re Π (1 - it·slope)^-power dt over t > 0, by the trapezoid rule in u = asinh(t)."""

    def envelope(u: Float[np.ndarray, " nodes"]) -> Float[np.ndarray, " nodes"]:
        return np.cosh(u) * np.exp(-np.log1p(np.outer(np.sinh(u), slopes) ** 2) @ powers / 2)

    def total(u: Float[np.ndarray, " nodes"]) -> float:
        return float(envelope(u) @ np.cos(np.arctan(np.outer(np.sinh(u), slopes)) @ powers))

    end = 1 + np.flatnonzero(envelope(np.arange(40.0)) > 1e-14)[-1]
    step = 0.125
    area = step * (0.5 + total(np.arange(step, end, step)))
    for _ in range(_MOST_HALVINGS):
        coarse, area = area, (area + step * total(np.arange(step / 2, end, step))) / 2
        step /= 2
        if abs(area - coarse) <= 1e-10 * area:
            break
    return area


def _whole(repeats: Float[np.ndarray, " kinds"]) -> bool:
    return not (repeats % 1).any()
