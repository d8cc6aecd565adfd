"""What every licence shares: the thresholds that it may read, and the ruling that it gives."""

import dataclasses
from typing import Annotated, NamedTuple

from sakiko_jax.ranges import LEVEL, NOT_NEGATIVE, SHARE, Range, between, check, keys_of, whole
from sakiko_jax.stats.bootstrap import Bootstrap

VERDICTS = ("ADMIT", "DECLINE", "UNADJUDICABLE", "VOID")


@dataclasses.dataclass(frozen=True)
class Rules:
    """The licences' thresholds, and the bootstrap behind the paper's intervals.

    A licence is a set of conditions for calling an intervention a repair. The certified licence
    reads only `max_p`, `max_collateral` and `worth`. `Counts` defines the rates named here.

    Attributes:
      min_errors: The fewest errors in the channel that can be judged.
      min_gain: What target gain, and its lower bound, must exceed.
      max_p: The level of each test: against random arms, and of each certified condition.
      min_hit: What target hit, and its lower bound, must exceed.
      max_collateral: The share of correct rows that may break.
      min_coverage: The share of the channel that the strict licence wants repaired.
      draws: Of the bootstrap.
      confidence: Of the bootstrap's intervals and the strict licence's exact bounds.
      seed: Of the bootstrap.
      worth: How many fixes one break costs; at least 1.

    Raises:
      InputError: If a value is out of its range, which is beside its field.

    >>> Rules(max_collateral=0.01, draws=2000).bootstrap
    Bootstrap(draws=2000, confidence=0.95, seed=0)
    """

    min_errors: Annotated[int, NOT_NEGATIVE] = 30
    min_gain: Annotated[float, SHARE] = 0.0
    max_p: Annotated[float, LEVEL] = 0.05
    min_hit: Annotated[float, SHARE] = 0.5
    max_collateral: Annotated[float, SHARE] = 0.05
    min_coverage: Annotated[float, SHARE] = 0.10
    draws: Annotated[int, whole(100, 1_000_000)] = 10_000
    confidence: Annotated[float, Range(lambda x: 0.5 < x < 1, "above 0.5 and below 1")] = 0.95
    seed: Annotated[int, whole(0, 2**32 - 1)] = 0
    worth: Annotated[float, between(1, 1_000_000)] = 2.0

    def __post_init__(self) -> None:
        check(keys_of(self), vars(self))

    @property
    def bootstrap(self) -> Bootstrap:
        """The bootstrap with these `draws`, `confidence` and `seed`."""
        return Bootstrap(self.draws, self.confidence, self.seed)


DEFAULT_RULES = Rules()


class Ruling(NamedTuple):
    """What one licence says of one intervention.

    Attributes:
      verdict: ADMIT if the evidence supports calling it a repair, DECLINE if it does not,
        UNADJUDICABLE if it cannot decide, and VOID if the run failed its own checks.
      failed: The names of the conditions that did not pass.
      not_evaluated: The names of those that the test lacks the arms for.
    """

    verdict: str
    failed: list[str]
    not_evaluated: list[str]
