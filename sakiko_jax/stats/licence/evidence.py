"""What a licence reads: the outcome of one test, or of many that the planner has simulated."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from sakiko_jax.errors import InputError
from sakiko_jax.stats import bootstrap_limit, intervals
from sakiko_jax.stats.bootstrap import Estimate
from sakiko_jax.stats.destinations import Counts
from sakiko_jax.stats.rules import Rules
from sakiko_jax.stats.selection import null_p_value

if TYPE_CHECKING:
    from jaxtyping import Float, Int


@dataclasses.dataclass(frozen=True, eq=False)
class Evidence:
    """One test of an intervention on one channel. Licences that read it share its bootstraps.

    Attributes:
      counts: Of the real arm.
      randoms: The counts of each random arm.
      zero_arm: Whether a zero dose reproduced the baseline; None if there was none.
      integrity: Whether the records are complete and consistent.
      groups: The real arm's counts in each group, [groups, 8]; None if rows are independent.
      rules: The thresholds.

    Raises:
      InputError: If `counts` are impossible.
    """

    counts: Counts
    randoms: Sequence[Counts]
    zero_arm: bool | None
    integrity: bool
    groups: Int[np.ndarray, "groups 8"] | None
    rules: Rules

    def __post_init__(self) -> None:
        counts = self.counts
        adds_up = counts.retained + counts.exits == counts.channel_errors
        if min(counts) < 0 or not adds_up or not counts.broken <= counts.exposed <= counts.correct:
            raise InputError(
                f"{counts} is impossible: retained + arrived + other_wrong must equal "
                "channel_errors, and broken <= exposed <= correct."
            )

    @functools.cached_property
    def rates(self) -> intervals.Rates:
        """The real arm's rates as the paper's licence reads them, with single rows resampled."""
        return intervals.rates(self.counts, self.rules.bootstrap)

    @property
    def reported_rates(self) -> intervals.Rates:
        """The same rates, with intervals that respect any groups and never have zero width."""
        if self.groups is None:
            return intervals.row_rates(self.counts, self.rules.bootstrap)
        return intervals.group_rates(self.groups, self.rules.confidence)

    @property
    def p_value(self) -> float | None:
        """Of the real arm's target gain against the random arms'; None if there are none."""
        return null_p_value(self.counts.lead, [random.lead for random in self.randoms])

    @property
    def units(self) -> Int[np.ndarray, "groups 8"] | Counts:
        """The independent units, as `certify` takes them: `groups`, or failing that `counts`."""
        return self.counts if self.groups is None else self.groups

    @functools.cached_property
    def group_hit_and_gain(self) -> tuple[Estimate, Estimate]:
        """Target hit and target gain, with whole `groups` resampled, as before format 4."""
        assert self.groups is not None
        by_group = Counts(*self.groups.T)
        destinations = np.stack([by_group.retained, by_group.arrived, by_group.other_wrong], axis=1)
        with_errors = destinations[by_group.channel_errors > 0]
        units = with_errors if len(with_errors) else np.zeros((1, 3), int)
        kinds, repeats = np.unique(units, axis=0, return_counts=True)
        hit, gain, _ = intervals.destination_rates(kinds, repeats, self.rules.bootstrap)
        return hit, gain

    @property
    def groups_with_any(self) -> Counts:
        """For each field of `Counts`, how many groups have such a row. It needs `groups`."""
        assert self.groups is not None
        return Counts(*np.count_nonzero(self.groups, axis=0).tolist())


class SimulatedTests:
    """Many tests of independent rows, on which a licence rules all at once.

    Attributes:
      counts: Of the real arm, with an array [tests] in each field.
      rules: The thresholds.
    """

    def __init__(self, counts: Int[np.ndarray, "tests 8"], rules: Rules) -> None:
        self.counts, self.rules = Counts(*counts.T), rules
        self._chances_of_low_hit: dict[float, Float[np.ndarray, " tests"]] = {}

    def __len__(self) -> int:
        return np.size(self.counts.correct)

    @property
    def tail(self) -> float:
        """The share of a bootstrap's draws that lie beyond each end of its interval."""
        return (1 - self.rules.confidence) / 2

    def chance_of_low_hit(self, floor: float) -> Float[np.ndarray, " tests"]:
        """`bootstrap_limit.chance_of_low_hit` in each test, computed once for each `floor`."""
        if floor not in self._chances_of_low_hit:
            self._chances_of_low_hit[floor] = bootstrap_limit.chance_of_low_hit(self.counts, floor)
        return self._chances_of_low_hit[floor]
