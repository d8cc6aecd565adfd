"""Percentile bootstrap intervals for ratios of counts.

Resampling n units with replacement is one multinomial draw over the kinds of unit. So intervals
follow from counts: they ignore the order of rows and cost the same at any size.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from fractions import Fraction
from typing import TYPE_CHECKING, NamedTuple, TypedDict

import jax
import jax.numpy as jnp
import numpy as np

from sakiko_jax.stats.destinations import Counts
from sakiko_jax.stats.precision import float64, frozen_stream, ratio

if TYPE_CHECKING:
    from jaxtyping import Array, Int


class EstimateFields(TypedDict):
    """The fields of `Estimate`, as they appear in a result."""

    value: float | None
    low: float | None
    high: float | None


class Estimate(NamedTuple):
    """A rate and its interval. None means undefined: the denominator was zero."""

    value: float | None
    low: float | None
    high: float | None

    def to_json(self) -> EstimateFields:
        """The same fields as a dictionary."""
        return {"value": self.value, "low": self.low, "high": self.high}


def exact_at_ends(share: Estimate, trials: int, confidence: float = 0.95) -> Estimate:
    """At a share of 0 or 1 all draws are equal, so the open end gets the exact binomial bound."""
    if share.value not in (0, 1):
        return share
    reach = 1 - ((1 - confidence) / 2) ** (1 / trials)
    return share._replace(high=reach) if share.value == 0 else share._replace(low=1 - reach)


class Rates(NamedTuple):
    target_hit: Estimate
    target_gain: Estimate
    coverage: Estimate
    collateral: Estimate
    collateral_exposed: Estimate


@dataclasses.dataclass(frozen=True)
class Bootstrap:
    draws: int = 10_000
    confidence: float = 0.95
    seed: int = 0

    def resample(
        self, kinds: Int[np.ndarray, "kinds columns"], repeats: Int[np.ndarray, " kinds"]
    ) -> Int[np.ndarray, "columns 1+draws"]:
        """Column totals: first as observed, then in each draw."""
        units = int(np.sum(repeats))
        chances = np.asarray(repeats) / max(1, units)
        drawn = frozen_stream(self.seed).multinomial(units, chances, self.draws)
        return (np.vstack([repeats, drawn]) @ kinds).T

    def share(self, events: int, trials: int) -> Estimate:
        totals = self.resample(np.array([[1, 1], [0, 1]]), np.array([events, trials - events]))
        return exact_at_ends(self.estimate(*totals), trials, self.confidence)

    @float64()
    def estimate(
        self, above: Int[np.ndarray, " 1+draws"], below: Int[np.ndarray, " 1+draws"]
    ) -> Estimate:
        """The ratio of two rows of `resample`. Draws in which it is undefined are left out."""
        if not (defined := int(np.count_nonzero(below[1:]))):
            return Estimate(ratio(above[0], below[0]), None, None)
        order = 1 + np.asarray(_ascending(above[1:], below[1:]))
        # Each bound is one draw's own ratio, not a blend of two, and so as exact as the value.
        tail = (1 - Fraction(str(self.confidence))) / 2
        chosen = [0, *(order[math.ceil(share * defined) - 1] for share in (tail, 1 - tail))]
        return Estimate(*(ratio(above[i], below[i]) for i in chosen))


@jax.jit
def _ascending(above: Int[Array, " draws"], below: Int[Array, " draws"]) -> Int[Array, " draws"]:
    return jnp.argsort(jnp.where(below > 0, above / below, jnp.inf))


def rates(counts: Counts, bootstrap: Bootstrap = Bootstrap()) -> Rates:
    """Resamples the channel's errors and, separately, the correct rows."""
    fates = np.array([counts.retained, counts.arrived, counts.other_wrong])
    return Rates(
        *destination_rates(np.eye(3, dtype=int), fates, bootstrap),
        *_harm_rates(counts.correct, counts.exposed, counts.broken, bootstrap),
    )


def destination_rates(
    kinds: Int[np.ndarray, "kinds 3"], repeats: Int[np.ndarray, " kinds"], bootstrap: Bootstrap
) -> tuple[Estimate, Estimate, Estimate]:
    """Target hit, target gain and coverage, from units of (retained, arrived, other wrong)."""
    retained, arrived, other_wrong = bootstrap.resample(kinds, repeats)
    errors = retained + arrived + other_wrong
    return (
        bootstrap.estimate(arrived, arrived + other_wrong),
        bootstrap.estimate(arrived - other_wrong, errors),
        bootstrap.estimate(arrived, errors),
    )


@functools.lru_cache(maxsize=64)  # Every channel of an audit shares these counts.
def _harm_rates(
    correct: int, exposed: int, broken: int, bootstrap: Bootstrap
) -> tuple[Estimate, Estimate]:
    fates = np.array([correct - exposed, exposed - broken, broken])
    all_correct, touched, harmed = bootstrap.resample(np.tri(3, dtype=int), fates)
    return bootstrap.estimate(harmed, all_correct), bootstrap.estimate(harmed, touched)
