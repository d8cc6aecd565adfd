"""The rates by which an intervention is judged, with their intervals.

`rates` has the paper's bootstrap of single rows, which its licence reads. A result reports
`row_rates`, or `group_rates` if its rows come in groups.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sakiko_jax.stats.bootstrap import (
    DIFFERENCE_OF_SHARES,
    SHARE,
    Bootstrap,
    Estimate,
    EstimateFields,
)
from sakiko_jax.stats.destinations import Counts
from sakiko_jax.stats.gaffke import Shares, pooled_upper_bound
from sakiko_jax.stats.precision import ratio

if TYPE_CHECKING:
    from jaxtyping import Int

__all__ = [
    "Estimate",
    "EstimateFields",
    "Rates",
    "destination_rates",
    "group_rates",
    "rates",
    "row_rates",
]


class Rates(NamedTuple):
    """An intervention's rates on one channel, from the fields of `Counts`.

    Attributes:
      target_hit: arrived / (arrived + other wrong).
      target_gain: (arrived - other wrong) / channel errors.
      coverage: arrived / channel errors.
      collateral: broken / correct.
      collateral_exposed: broken / exposed.
    """

    target_hit: Estimate
    target_gain: Estimate
    coverage: Estimate
    collateral: Estimate
    collateral_exposed: Estimate


def rates(counts: Counts, bootstrap: Bootstrap) -> Rates:
    """The rates of `counts`. The channel's errors and the correct rows are resampled separately."""
    destinations = np.array([counts.retained, counts.arrived, counts.other_wrong])
    return Rates(
        *destination_rates(np.eye(3, dtype=int), destinations, bootstrap),
        *_harm_rates(counts.correct, counts.exposed, counts.broken, bootstrap),
    )


def row_rates(counts: Counts, bootstrap: Bootstrap) -> Rates:
    """`rates`, but with no interval of zero width."""
    hit, gain, coverage, collateral, exposed = rates(counts, bootstrap)
    return Rates(
        bootstrap.widened(hit, counts.exits, SHARE),
        bootstrap.widened(gain, counts.channel_errors, DIFFERENCE_OF_SHARES),
        bootstrap.widened(coverage, counts.channel_errors, SHARE),
        bootstrap.widened(collateral, counts.correct, SHARE),
        bootstrap.widened(exposed, counts.exposed, SHARE),
    )


def group_rates(groups: Int[np.ndarray, "groups 8"], confidence: float) -> Rates:
    """The same rates, for rows that come in groups.

    A bootstrap of groups is too narrow when they are few, or when few hold an event. These
    intervals invert `gaffke.pooled_p_value` instead.

    Args:
      groups: The fields of `Counts` in each, [groups, 8].
      confidence: Of each two-sided interval.

    Returns:
      Each rate over all rows, with its interval.
    """
    estimates = {
        name: group_share(group_shares(groups, name), confidence) for name in Rates._fields
    }
    gain = (None if x is None else 2 * x - 1 for x in estimates["target_gain"])
    totals = Counts(*groups.sum(axis=0).tolist())
    estimates["target_gain"] = Estimate(*gain)._replace(
        value=ratio(totals.lead, totals.channel_errors)  # Rounded once, as with single rows.
    )
    return Rates(**estimates)


def group_shares(groups: Int[np.ndarray, "groups 8"], rate: str) -> Shares:
    """The events and trials of one field of `Rates` in each group.

    Args:
      groups: The fields of `Counts` in each, [groups, 8].
      rate: The field's name. Target gain is no share, so for it they are those of (1 + gain) / 2.

    Returns:
      The groups that have a trial.
    """
    counts = Counts(*groups.T)
    events_and_trials = {
        "target_hit": (counts.arrived, counts.exits),
        "target_gain": (counts.channel_errors + counts.lead, 2 * counts.channel_errors),
        "coverage": (counts.arrived, counts.channel_errors),
        "collateral": (counts.broken, counts.correct),
        "collateral_exposed": (counts.broken, counts.exposed),
    }
    return Shares.of_groups(*map(np.asarray, events_and_trials[rate]))


def group_share(shares: Shares, confidence: float) -> Estimate:
    """All events / all trials in `shares`, with a two-sided interval at this `confidence`."""
    if not shares.groups:
        return Estimate(None, None, None)
    tail = (1 - confidence) / 2
    low, high = 1 - pooled_upper_bound(shares.complement(), tail), pooled_upper_bound(shares, tail)
    return Estimate(ratio(*shares.totals), low, high)


def destination_rates(
    kinds: Int[np.ndarray, "kinds 3"], repeats: Int[np.ndarray, " kinds"], bootstrap: Bootstrap
) -> tuple[Estimate, Estimate, Estimate]:
    """The rates of a channel's errors, resampled in units that may be single errors or groups.

    Args:
      kinds: The errors that were retained, arrived and other wrong in one unit of each kind.
      repeats: How many units are of each kind.
      bootstrap: What resamples them.

    Returns:
      Target hit, target gain and coverage.
    """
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
    # A correct row is untouched, exposed but kept, or broken. The columns are the arguments'.
    kinds = np.array([[1, 0, 0], [1, 1, 0], [1, 1, 1]])
    repeats = np.array([correct - exposed, exposed - broken, broken])
    drawn_correct, drawn_exposed, drawn_broken = bootstrap.resample(kinds, repeats)
    return (
        bootstrap.estimate(drawn_broken, drawn_correct),
        bootstrap.estimate(drawn_broken, drawn_exposed),
    )
