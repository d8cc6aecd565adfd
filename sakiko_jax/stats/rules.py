"""What every licence shares: the thresholds that it may read, and the ruling that it gives."""

import dataclasses
from typing import NamedTuple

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

    >>> Rules(max_collateral=0.01, draws=2000).bootstrap
    Bootstrap(draws=2000, confidence=0.95, seed=0)
    """

    min_errors: int = 30
    min_gain: float = 0.0
    max_p: float = 0.05
    min_hit: float = 0.5
    max_collateral: float = 0.05
    min_coverage: float = 0.10
    draws: int = 10_000
    confidence: float = 0.95
    seed: int = 0
    worth: float = 2.0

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
