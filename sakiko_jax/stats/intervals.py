"""The rates by which an intervention is judged, with their bootstrap intervals."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sakiko_jax.stats.bootstrap import Bootstrap, Estimate, EstimateFields
from sakiko_jax.stats.destinations import Counts

if TYPE_CHECKING:
    from jaxtyping import Int

__all__ = ["Estimate", "EstimateFields", "Rates", "destination_rates", "rates"]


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
