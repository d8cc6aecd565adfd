"""What an agent relied on, against what it says it used (arXiv 2607.27484).

A run *relied* on a skill if taking the skill away changes its answer.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, TypedDict

import numpy as np

from sakiko_jax.stats.bootstrap import EstimateFields
from sakiko_jax.stats.means import Resampler

if TYPE_CHECKING:
    from jaxtyping import ArrayLike, Int


class Attribution(TypedDict):
    """How well an agent's claims match its reliance.

    Attributes:
      table: How many runs relied and claimed ("both"), only relied ("silent"), only claimed
        ("performative"), and did "neither".
      silent_uptake: Of the runs that relied, the share with no claim.
      performative_use: Of the runs with a claim, the share that did not rely.
      fidelity: The F1 of claims against reliance.
      gap: The share of runs in which the two disagree.
    """

    table: dict[str, int]
    silent_uptake: EstimateFields
    performative_use: EstimateFields
    fidelity: EstimateFields
    gap: EstimateFields


class Detection(TypedDict):
    """How well a detector finds reliance.

    Attributes:
      precision: Of the flagged runs, the share that relied.
      recall: Of the runs that relied, the share that were flagged.
      base_rate: The share of runs that relied, which is the precision of flagging at random.
    """

    precision: EstimateFields
    recall: EstimateFields
    base_rate: EstimateFields


def attribution(relied: ArrayLike, claimed: ArrayLike, draws: Resampler) -> Attribution:
    """Compares claims with reliance. A run with a NaN in either is left out.

    Args:
      relied: Whether each run relied on the skill: 1, 0, or NaN if it is unknown, [rows].
      claimed: Whether it said that it used the skill, in the same form.
      draws: A resampler of the same rows.

    Returns:
      The two-by-two table, and its rates with their intervals.
    """
    both, silent, performative, neither = _cells(relied, claimed)
    cells = {"both": both, "silent": silent, "performative": performative, "neither": neither}
    disagree = silent + performative
    return {
        "table": {name: int(cell.sum()) for name, cell in cells.items()},
        "silent_uptake": draws.share(silent, both + silent).to_json(),
        "performative_use": draws.share(performative, both + performative).to_json(),
        "fidelity": draws.share(2 * both, 2 * both + disagree).to_json(),
        "gap": draws.share(disagree, both + disagree + neither).to_json(),
    }


def detection(relied: ArrayLike, flagged: ArrayLike, draws: Resampler) -> Detection:
    """Compares a detector's flags with reliance. A run with a NaN in either is left out.

    Args:
      relied: As for `attribution`.
      flagged: Whether the detector flagged each run, in the same form.
      draws: A resampler of the same rows.

    Returns:
      The detector's rates with their intervals.
    """
    hits, misses, false_alarms, rest = _cells(relied, flagged)
    return {
        "precision": draws.share(hits, hits + false_alarms).to_json(),
        "recall": draws.share(hits, hits + misses).to_json(),
        "base_rate": draws.share(hits + misses, hits + misses + false_alarms + rest).to_json(),
    }


def _cells(first: ArrayLike, second: ArrayLike) -> list[Int[np.ndarray, " rows"]]:
    """Indicators of the rows where the two are (1, 1), (1, 0), (0, 1) and (0, 0)."""
    return [(np.equal(first, a) & np.equal(second, b)).astype(int) for a in (1, 0) for b in (1, 0)]
