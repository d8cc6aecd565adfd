"""How many test rows a licence needs, by simulating tests and letting it rule on them."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm

from sakiko_jax.errors import InputError
from sakiko_jax.stats.binomial import cdf
from sakiko_jax.stats.destinations import Counts
from sakiko_jax.stats.licence import Licence, find
from sakiko_jax.stats.licence.evidence import SimulatedTests
from sakiko_jax.stats.precision import float64, frozen_stream, ratio
from sakiko_jax.stats.rules import DEFAULT_RULES, Rules

if TYPE_CHECKING:
    from jaxtyping import Bool, Int

MAX_ROWS = 1_000_000
_TESTS = 2000  # Simulated at each size.


@dataclasses.dataclass(frozen=True)
class Scenario:
    """The true rates of an intervention, from which tests of any size can be simulated.

    `Counts` defines the terms.

    Attributes:
      hit: The share of exits that arrive at gold.
      exit: The share of channel errors that leave the source.
      exposure: The share of correct rows that are fired on.
      harm: The share of exposed correct rows that break.
      channel_share: The share of all rows that are channel errors.
      correct_share: The share of all rows that the baseline gets right.

    Raises:
      InputError: If a rate is not from 0 to 1, or the last two add up to more than 1.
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
        """The scenario in which a test's estimates are the truth.

        Args:
          counts: Of the test's real arm.
          rows: The size of the test.

        Returns:
          Its rates, with zero for any that is undefined.
        """
        return cls(
            hit=ratio(counts.arrived, counts.exits) or 0.0,
            exit=ratio(counts.exits, counts.channel_errors) or 0.0,
            exposure=ratio(counts.exposed, counts.correct) or 0.0,
            harm=ratio(counts.broken, counts.exposed) or 0.0,
            channel_share=counts.channel_errors / rows,
            correct_share=counts.correct / rows,
        )

    def sample(self, rows: int, tests: int, seed: int = 0) -> Int[np.ndarray, "tests 8"]:
        """Simulates tests of independent rows, in which only the channel's errors can be fixed.

        Args:
          rows: The size of each test.
          tests: How many to simulate.
          seed: Of the simulation.

        Returns:
          The fields of `Counts` in each test, [tests, 8].

        >>> perfect = Scenario(hit=1, exit=1, exposure=0, harm=0, channel_share=1, correct_share=0)
        >>> perfect.sample(rows=50, tests=1).tolist()
        [[50, 0, 50, 0, 0, 0, 0, 50]]
        """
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
    scenario: Scenario,
    rows: int,
    licence: str = "paper",
    rules: Rules = DEFAULT_RULES,
    tests: int = 2000,
) -> float:
    """The share of simulated tests of `rows` independent rows that the licence admits.

    It assumes that the random arms do worse than the real one, that only the channel's errors are
    fixed, and that the run is not void. Each bootstrap is replaced by its limit of many draws.

    Args:
      scenario: The true rates.
      rows: The size of each test.
      licence: The name of one, such as "paper", "strict" or "certified".
      rules: The thresholds, and the seed of the simulation.
      tests: How many to simulate.

    Returns:
      The estimated chance of ADMIT.

    Raises:
      InputError: For an unknown licence, or a minimum gain above zero where one applies.

    >>> edit = Scenario(0.7, 0.6, exposure=0.3, harm=0.01, channel_share=0.2, correct_share=0.4)
    >>> round(power(edit, 200), 1), round(power(edit, 1000), 1)
    (0.5, 1.0)
    """
    return float(admits(scenario.sample(rows, tests, rules.seed), find(licence), rules).mean())


def rows_needed(
    scenario: Scenario, licence: str = "paper", rules: Rules = DEFAULT_RULES, target: float = 0.8
) -> int | None:
    """How many independent test rows give a chance of ADMIT of `target`.

    Args:
      scenario: The true rates.
      licence: The name of one, such as "paper", "strict" or "certified".
      rules: The thresholds, and the seed of the simulation.
      target: The power to reach.

    Returns:
      The rows, to about 2%; None if a million are not enough.

    Raises:
      InputError: If `target` is not between 0 and 1, or as `power` does.

    >>> edit = Scenario(0.7, 0.6, exposure=0.3, harm=0.01, channel_share=0.2, correct_share=0.4)
    >>> round(rows_needed(edit), -2)
    400
    """
    if not 0 < target < 1:
        raise InputError(f"The power must lie between 0 and 1, not {target}.")
    return rows_to_admit(scenario, find(licence), rules, target)


def rows_to_admit(
    scenario: Scenario, licence: Licence, rules: Rules, target: float = 0.8
) -> int | None:
    """`rows_needed` for a licence that need not be in the table, such as an earlier format's.

    Args:
      scenario: The true rates.
      licence: What rules on each test.
      rules: The thresholds, and the seed of the simulation.
      target: The power to reach.

    Returns:
      The rows, to about 2%; None if a million are not enough.
    """

    def enough(rows: int) -> bool:
        return admits(scenario.sample(rows, _TESTS, rules.seed), licence, rules).mean() >= target

    return _fewest_rows(enough)


def admits(
    tests: Int[np.ndarray, "tests 8"], licence: Licence, rules: Rules
) -> Bool[np.ndarray, " tests"]:
    """Rules on many tests at once, under the assumptions of `power`.

    Args:
      tests: The fields of `Counts` in each, [tests, 8].
      licence: What rules on them.
      rules: The thresholds.

    Returns:
      Whether each is admitted, [tests].

    Raises:
      InputError: For a minimum gain above zero, if the licence has one.
    """
    if not licence.can_plan(rules):
        raise InputError("The planner simulates only a minimum gain of zero.")
    return licence.admits(SimulatedTests(tests, rules))


def _fewest_rows(enough: Callable[[int], bool]) -> int | None:
    """Brackets the answer by factors of eight, then bisects on a log scale."""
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
    """How many exits a one-sided binomial test needs to show that target hit is above a half.

    Args:
      hit: The true target hit.
      target: The power to reach.
      level: Of the test.

    Returns:
      The fewest exits that reach that power; None if 2,000 do not.
    """
    n = jnp.arange(1, 2001)[:, None]
    # The critical count is within two of its normal approximation.
    near = jnp.floor(n / 2 + norm.ppf(1 - level) * jnp.sqrt(n) / 2) + jnp.arange(-2, 3)
    critical = jnp.where(1 - cdf(near, n, 0.5) <= level, near, n).min(axis=1, keepdims=True)
    enough = np.flatnonzero(1 - cdf(critical, n, hit) >= target)
    return int(enough[0]) + 1 if len(enough) else None


@float64()
def exposed_to_bound_harm(breaks: int, rules: Rules = DEFAULT_RULES) -> int | None:
    """How many exposed rows the exact bound on harm needs, if so many of them break.

    Args:
      breaks: How many do.
      rules: The limit on harm, and the bound's confidence.

    Returns:
      The fewest rows at which the bound is within the limit; None if 2,000 are too few.
    """
    n = jnp.arange(1, 2001)
    enough = np.flatnonzero(cdf(breaks, n, rules.max_collateral) <= 1 - rules.confidence)
    return int(enough[0]) + 1 if len(enough) else None
