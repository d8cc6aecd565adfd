"""How many test rows a licence needs, by simulating it."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm

from sakiko_jax.errors import InputError
from sakiko_jax.stats.binomial import cdf
from sakiko_jax.stats.certified import claims
from sakiko_jax.stats.destinations import Counts
from sakiko_jax.stats.licence import LICENCES, Rules
from sakiko_jax.stats.precision import float64, frozen_stream, ratio

if TYPE_CHECKING:
    from jaxtyping import Array, Bool, Float, Int

MAX_ROWS = 1_000_000
_NODES = 64  # Of the integral in `_chance_of_low_hit`.


@dataclasses.dataclass(frozen=True)
class Scenario:
    """The true rates of an intervention.

    Attributes:
      hit: The share of exits that arrive at gold.
      exit: The share of channel errors that leave the source.
      exposure: The share of correct rows that are fired on.
      harm: The share of exposed correct rows that break.
      channel_share: The share of all rows that are channel errors.
      correct_share: The share of all rows that the baseline gets right.
    """

    hit: float
    exit: float
    exposure: float
    harm: float
    channel_share: float
    correct_share: float

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            if not 0 <= value <= 1:
                raise InputError(f"{name} is a share, from 0 to 1, not {value}.")
        if self.channel_share + self.correct_share > 1 + 1e-9:
            raise InputError("channel_share and correct_share add up to more than all rows.")

    @classmethod
    def observed(cls, counts: Counts, rows: int) -> Scenario:
        """The scenario in which a test's estimates are the truth. Undefined rates become zero."""
        return cls(
            hit=ratio(counts.arrived, counts.exits) or 0.0,
            exit=ratio(counts.exits, counts.channel_errors) or 0.0,
            exposure=ratio(counts.exposed, counts.correct) or 0.0,
            harm=ratio(counts.broken, counts.exposed) or 0.0,
            channel_share=counts.channel_errors / rows,
            correct_share=counts.correct / rows,
        )

    def sample(self, rows: int, tests: int, seed: int = 0) -> Int[np.ndarray, "tests 8"]:
        """The fields of `Counts` in each of many independent tests."""
        stream = frozen_stream(seed)
        rest = max(0.0, 1 - self.channel_share - self.correct_share)
        shares = [self.channel_share, self.correct_share, rest]
        errors, correct, _ = stream.multinomial(rows, shares, tests).T
        exits = stream.binomial(errors, self.exit)
        arrived = stream.binomial(exits, self.hit)
        exposed = stream.binomial(correct, self.exposure)
        broken = stream.binomial(exposed, self.harm)
        fields = errors, errors - exits, arrived, exits - arrived, correct, exposed, broken, arrived
        return np.stack(fields, axis=1)


def power(
    scenario: Scenario, rows: int, licence: str = "paper", rules: Rules = Rules(), tests: int = 2000
) -> float:
    """The share of simulated tests of `rows` independent rows that the licence admits.

    It assumes that the random arms do worse than the real one, that only the channel's errors are
    fixed, and that the run is not void.

    Args:
      scenario: The true rates.
      rows: The size of each test.
      licence: "paper", "strict" or "certified".
      rules: The thresholds, and the seed of the simulation.
      tests: How many to simulate.

    Returns:
      The estimated chance of ADMIT.

    Raises:
      InputError: For an unknown licence, or a minimum gain above zero where one applies.
    """
    return float(admits(scenario.sample(rows, tests, rules.seed), licence, rules).mean())


def rows_needed(
    scenario: Scenario, licence: str = "paper", rules: Rules = Rules(), target: float = 0.8
) -> int | None:
    """How many independent test rows give a chance of ADMIT of `target`.

    Args:
      scenario: The true rates.
      licence: "paper", "strict" or "certified".
      rules: The thresholds, and the seed of the simulation.
      target: The power to reach.

    Returns:
      The rows, to about 2%; None if a million are not enough.

    Raises:
      InputError: If `target` is not between 0 and 1, or as `power` does.
    """
    if not 0 < target < 1:
        raise InputError(f"The power must lie between 0 and 1, not {target}.")
    return _fewest_rows(lambda rows: power(scenario, rows, licence, rules) >= target)


def rows_needed_without_net_gain(scenario: Scenario, licence: str, rules: Rules) -> int | None:
    """`rows_needed` by the rules that wrote results of format 1, which ignore net gain."""

    @float64()
    def enough(rows: int) -> bool:
        tests = Counts(*scenario.sample(rows, 2000, rules.seed).T)
        return np.asarray(_admits(tests, licence == "strict", rules)).mean() >= 0.8

    return _fewest_rows(enough)


def _fewest_rows(enough: Callable[[int], bool]) -> int | None:
    low, high = 0, 64
    while not enough(high):
        if high == MAX_ROWS:
            return None
        low, high = high, min(8 * high, MAX_ROWS)
    while high - low > max(1, 0.02 * high):
        middle = max(low + 1, math.isqrt(low * high))
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high


@float64()
def exits_for_exact_test(hit: float, target: float = 0.8, level: float = 0.05) -> int | None:
    """The fewest exits, up to 2,000, at which a one-sided binomial test shows a hit above 0.5."""
    n = jnp.arange(1, 2001)[:, None]
    # The critical count is within two of its normal approximation.
    near = jnp.floor(n / 2 + norm.ppf(1 - level) * jnp.sqrt(n) / 2) + jnp.arange(-2, 3)
    critical = jnp.where(1 - cdf(near, n, 0.5) <= level, near, n).min(axis=1, keepdims=True)
    enough = np.flatnonzero(1 - cdf(critical, n, hit) >= target)
    return int(enough[0]) + 1 if len(enough) else None


@float64()
def exposed_to_bound_harm(breaks: int, rules: Rules = Rules()) -> int | None:
    """The fewest exposed rows, up to 2,000, at which the exact bound allows this many breaks."""
    n = jnp.arange(1, 2001)
    enough = np.flatnonzero(cdf(breaks, n, rules.max_collateral) <= 1 - rules.confidence)
    return int(enough[0]) + 1 if len(enough) else None


@float64()
def admits(
    tests: Int[np.ndarray, "tests 8"], licence: str, rules: Rules
) -> Bool[np.ndarray, " tests"]:
    """A licence for many tests at once, with any bootstrap replaced by its limit of many draws."""
    if licence not in LICENCES:
        raise InputError(f"Unknown licence {licence!r}: use one of {', '.join(LICENCES)}.")
    counts = Counts(*tests.T)
    if licence == "certified":
        passed = [
            (np.asarray(cdf(events, trials, limit)) <= rules.max_p) & (events < limit * trials)
            for events, trials, limit in claims(counts, rules).values()
        ]
        return np.all(passed, axis=0)
    if rules.min_gain:
        raise InputError("The planner simulates only a minimum gain of zero.")
    return np.asarray(_admits(counts, licence == "strict", rules)) & (counts.net_gain >= 0)


@functools.partial(jax.jit, static_argnums=(1, 2))
def _admits(counts: Counts, strict: bool, rules: Rules) -> Bool[Array, " tests"]:
    tail = (1 - rules.confidence) / 2
    # Gain is positive exactly when target hit is above a half.
    hit_floor = max(rules.min_hit, 0.5)
    most_broken = _share_of(rules.max_collateral, counts.correct)
    harm = counts.broken / jnp.maximum(counts.correct, 1)
    passed = (
        (counts.channel_errors >= rules.min_errors)
        & (counts.arrived > _share_of(hit_floor, counts.exits))
        & (jax.vmap(functools.partial(_chance_of_low_hit, floor=hit_floor))(counts) < tail)
        & (counts.correct > 0)
        & (cdf(most_broken, counts.correct, harm) >= 1 - tail)
    )
    if strict:
        # The exposed rows are a subset of the correct ones, so theirs is the bound that binds.
        bounded = cdf(counts.broken, counts.exposed, rules.max_collateral) <= 1 - rules.confidence
        covered = counts.arrived >= -_share_of(rules.min_coverage, -counts.channel_errors)
        passed &= bounded & covered
    return passed


def _share_of(share: float, total: int) -> int:
    """Rounded down, in integers."""
    exact = Fraction(str(share)).limit_denominator(10**6)
    return total * exact.numerator // exact.denominator


def _chance_of_low_hit(counts: Counts, floor: float) -> Float[Array, ""]:
    """The chance that a bootstrap draw has no exits or a target hit of at most `floor`.

    That is the chance that a sum of independent integer steps, one for each error, is at most zero.
    It comes from inverting the sum's characteristic function.
    """
    exact = Fraction(str(floor)).limit_denominator(100)
    steps = jnp.array([0, exact.denominator - exact.numerator, -exact.numerator])
    errors = jnp.maximum(counts.channel_errors, 1)
    chances = jnp.array([errors - counts.exits, counts.arrived, counts.other_wrong]) / errors
    mean = errors * chances @ steps
    spread = jnp.sqrt(jnp.maximum(errors * chances @ steps**2 - mean**2 / errors, 0))
    # The midpoint rule is exact but for sums more than 2 pi / width away from zero.
    width = jnp.minimum(jnp.pi / _NODES, 2 * jnp.pi / (12 * spread))
    t = width * (jnp.arange(_NODES) + 0.5)
    wave = (jnp.exp(1j * t[:, None] * steps) @ chances) ** errors.astype(float) * jnp.exp(-0.5j * t)
    chance = 0.5 - width * jnp.sum(wave.imag / jnp.sin(t / 2)) / (2 * jnp.pi)
    return jnp.where(jnp.abs(mean) >= 5 * spread, mean <= 0, chance)
