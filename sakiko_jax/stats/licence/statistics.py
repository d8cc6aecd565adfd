"""The figures that licences compare with thresholds, in a real test and in simulated ones."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sakiko_jax.stats.binomial import cdf, clopper_pearson_upper
from sakiko_jax.stats.bootstrap_limit import chance_of_low_harm
from sakiko_jax.stats.destinations import Counts
from sakiko_jax.stats.gaffke import pooled_upper_bound
from sakiko_jax.stats.intervals import group_shares
from sakiko_jax.stats.licence.evidence import Evidence, SimulatedTests
from sakiko_jax.stats.precision import float64, ratio

if TYPE_CHECKING:
    from jaxtyping import Float

    Margins = Float[np.ndarray, " tests"]

# Every channel of an audit shares its counts of correct rows.
_upper_bound = functools.lru_cache(maxsize=64)(clopper_pearson_upper)


class Statistic(NamedTuple):
    """One figure of a test. `count` and `rate` make those that follow from `Counts` alone.

    Attributes:
      measure: Its value in a real test; None if it is undefined.
      margin: From simulated tests and a threshold to an array [tests] with the sign of
        value - threshold, and NaN where the value is undefined. A sign can cost far less than a
        value. None if the planner does not simulate the figure, and assumes that it passes.
      is_bound: Whether it is an end of an interval, which more rows would tighten.
      needs_groups: Whether it exists only for a test whose rows come in groups.
    """

    measure: Callable[[Evidence], float | None]
    margin: Callable[[SimulatedTests, float], Margins] | None = None
    is_bound: bool = False
    needs_groups: bool = False


def count(field: str) -> Statistic:
    """The real arm's value of a field or property of `Counts`, such as "broken"."""
    return Statistic(
        lambda evidence: getattr(evidence.counts, field),
        lambda tests, threshold: getattr(tests.counts, field) - threshold,
    )


def rate(numerator: str, denominator: str) -> Statistic:
    """The ratio of two fields or properties of the real arm's `Counts`."""

    def terms(counts: Counts) -> tuple[int, int]:
        return getattr(counts, numerator), getattr(counts, denominator)

    def margin(tests: SimulatedTests, threshold: float) -> Margins:
        above, below = terms(tests.counts)
        return above / np.where(below, below, np.nan) - threshold

    return Statistic(lambda evidence: ratio(*terms(evidence.counts)), margin)


def harm_bound(trials: str) -> Statistic:
    """The exact one-sided upper bound on the share that broke, of "correct" or "exposed" rows."""

    def measure(evidence: Evidence) -> float | None:
        counts = evidence.counts
        return _upper_bound(counts.broken, getattr(counts, trials), evidence.rules.confidence)

    @float64()
    def margin(tests: SimulatedTests, threshold: float) -> Margins:
        # The bound is under the threshold when so few breaks would be unlikely at that rate.
        chance = cdf(tests.counts.broken, getattr(tests.counts, trials), float(threshold))
        return np.asarray(chance) - (1 - tests.rules.confidence)

    return Statistic(measure, margin, is_bound=True)


def group_harm_bound(rate: str) -> Statistic:
    """`harm_bound` for rows in groups, on the `rate` "collateral" or "collateral_exposed"."""

    def measure(evidence: Evidence) -> float | None:
        assert evidence.groups is not None
        shares = group_shares(evidence.groups, rate)
        return pooled_upper_bound(shares, 1 - evidence.rules.confidence) if shares.groups else None

    return Statistic(measure, is_bound=True, needs_groups=True)


def group_low(rate: str) -> Statistic:
    """The lower end of `intervals.group_rates` for the `rate` "target_hit" or "target_gain"."""

    def measure(evidence: Evidence) -> float | None:
        assert evidence.groups is not None
        if not (shares := group_shares(evidence.groups, rate)).groups:
            return None
        low = 1 - pooled_upper_bound(shares.complement(), (1 - evidence.rules.confidence) / 2)
        return 2 * low - 1 if rate == "target_gain" else low

    return Statistic(measure, is_bound=True, needs_groups=True)


def groups_with_a_break(trials: str) -> Statistic:
    """Before format 4: of the groups with such a row, a bound on the share that have a break."""

    def measure(evidence: Evidence) -> float | None:
        groups = evidence.groups_with_any
        return _upper_bound(groups.broken, getattr(groups, trials), evidence.rules.confidence)

    return Statistic(measure, is_bound=True, needs_groups=True)


def _hit_low_margin(tests: SimulatedTests, threshold: float) -> Margins:
    return tests.tail - tests.chance_of_low_hit(threshold)


def _gain_low_margin(tests: SimulatedTests, threshold: float) -> Margins:
    if threshold:
        raise NotImplementedError("The lower bound of target gain is simulated only against zero.")
    # Gain is positive exactly when target hit is above a half.
    return _hit_low_margin(tests, 0.5)


def _collateral_high_margin(tests: SimulatedTests, threshold: float) -> Margins:
    margin = (1 - tests.tail) - chance_of_low_harm(tests.counts, threshold)
    return np.where(tests.counts.correct > 0, margin, np.nan)


# The ends of the bootstrap's intervals.
GAIN_LOW = Statistic(
    lambda evidence: evidence.rates.target_gain.low, _gain_low_margin, is_bound=True
)
HIT_LOW = Statistic(lambda evidence: evidence.rates.target_hit.low, _hit_low_margin, is_bound=True)
COLLATERAL_HIGH = Statistic(
    lambda evidence: evidence.rates.collateral.high, _collateral_high_margin, is_bound=True
)
# Before format 4, the ends of a bootstrap of groups.
GROUP_GAIN_LOW = Statistic(
    lambda evidence: evidence.group_hit_and_gain[1].low, is_bound=True, needs_groups=True
)
GROUP_HIT_LOW = Statistic(
    lambda evidence: evidence.group_hit_and_gain[0].low, is_bound=True, needs_groups=True
)

P_AGAINST_RANDOM = Statistic(lambda evidence: evidence.p_value)
