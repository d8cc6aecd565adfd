"""Where the calls go: to the queries that need a tool, or to any?

A *contrast* divides the queries in two, such as those that the model cannot answer and those that
it can. Its *gap* is the call rate on the first side less that on the second. Calling at random has
a gap of zero at any rate. The stronger rival needs no edit either: it makes as many calls as the
dial, on the queries where the unedited model is likeliest to open one.
"""

from typing import TypedDict

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from sakiko_jax.stats.intervals import EstimateFields
from sakiko_jax.stats.means import Resampler
from sakiko_jax.studies.propensity import records
from sakiko_jax.studies.propensity.grading import NO_CALL
from sakiko_jax.studies.propensity.records import ALL_TOOLS, by_harness, of_real_direction
from sakiko_jax.studies.resampling import Resample

UNANSWERED, RARE = "unanswered", "rare"


class Gap(TypedDict):
    """One contrast at one setting of the real direction.

    Attributes:
      op: "add" or "ablate".
      strength: What was added.
      rows: How many queries it is over.
      rate: Of calls on both sides together, which calling at random would give each.
      first: The call rate on the side that should need a tool more.
      second: That on the other side.
      gap: The first less the second.
      opener_gap: The same for as many calls, made where the unedited opener is likeliest.
      lead: `gap` less `opener_gap`, paired.
    """

    op: str
    strength: float
    rows: int
    rate: float
    first: float
    second: float
    gap: EstimateFields
    opener_gap: EstimateFields
    lead: EstimateFields


class Contrast(TypedDict):
    """One division of the test queries.

    Attributes:
      rows: On the first side and on the second.
      gaps: At each strength that was added, and then under ablation. Empty if a side is.
      changes: The same for the dial's own doing, at each strength but zero. Above zero they are
        among the queries that have no call unedited, and below zero among those that have one. A
        strength is left out if those queries are all on one side.
    """

    rows: list[int]
    gaps: list[Gap]
    changes: list[Gap]


def contrasts(
    table: pd.DataFrame, popularity: pd.Series, resample: Resample
) -> dict[str, Contrast]:
    """Measures the contrasts for which the queries have what it takes.

    Args:
      table: A run's records.
      popularity: Of each test query's subject, by id; NaN where it is unknown.
      resample: For the intervals.

    Returns:
      `UNANSWERED`, whose first side the model gets wrong with no tools; and `RARE`, whose first
      side is at or below the median popularity.
    """

    def real(experiment: str) -> pd.DataFrame:
        return of_real_direction(by_harness(table, experiment)[ALL_TOOLS]).set_index("id")

    unaided, known = table[table["experiment"] == records.UNAIDED], popularity.dropna()
    sides = {RARE: known <= known.median()}
    if len(unaided):
        sides = {UNANSWERED: unaided.set_index("id")["correct"] == 0} | sides
    opener = real("add").query("strength == 0")["opener"]
    calls = {
        (op, strength): replies["action"] != NO_CALL
        for op in ("add", "ablate")
        for strength, replies in real(records.REPLIES[op]).groupby("strength")
    }
    return {name: contrast(x, calls, opener, resample) for name, x in sides.items() if len(x)}


def contrast(
    on_first_side: pd.Series,
    calls: dict[tuple[str, float], pd.Series],
    opener: pd.Series,
    resample: Resample,
) -> Contrast:
    """Measures one contrast.

    Args:
      on_first_side: For each query that is on either, by id.
      calls: By op and strength, whether each query gets a call, by id. It has ("add", 0).
      opener: Each query's unedited propensity, by id.
      resample: For the intervals.
    """
    first, unedited = on_first_side.astype(bool), calls["add", 0][on_first_side.index]
    gaps = [_gap(setting, first, called, opener, resample) for setting, called in calls.items()]
    changes = [
        _gap((op, strength), first[unedited == (strength < 0)], called, opener, resample)
        for (op, strength), called in calls.items()
        if strength
    ]
    return {
        "rows": [int(first.sum()), int((~first).sum())],
        "gaps": [gap for gap in gaps if gap],
        "changes": [gap for gap in changes if gap],
    }


def _gap(
    setting: tuple[str, float],
    on_first_side: pd.Series,
    calls: pd.Series,
    opener: pd.Series,
    resample: Resample,
) -> Gap | None:
    if on_first_side.nunique() < 2:
        return None
    ids, first = on_first_side.index, on_first_side.to_numpy()
    called, resampler = calls[ids].to_numpy(float), resample(list(ids))
    rank = opener[ids].rank(method="first", ascending=False).to_numpy()
    by_opener = (rank <= called.sum()).astype(float)
    return {
        "op": setting[0],
        "strength": setting[1],
        "rows": len(ids),
        "rate": float(called.mean()),
        "first": float(called[first].mean()),
        "second": float(called[~first].mean()),
        "gap": _difference(called, first, resampler, 1),
        "opener_gap": _difference(by_opener, first, resampler, 1),
        "lead": _difference(called - by_opener, first, resampler, 2),
    }


def _difference(
    values: Float[np.ndarray, " rows"],
    first: Bool[np.ndarray, " rows"],
    resampler: Resampler,
    most: float,
) -> EstimateFields:
    """The mean on the first side less that on the second, which is at `most` so far from zero."""

    def statistic(weights: Float[np.ndarray, "draws rows"]) -> Float[np.ndarray, " draws"]:
        means = [weights @ (values * side) / (weights @ side) for side in (first, ~first)]
        return means[0] - means[1]

    return resampler.estimate(statistic, (-most, most), first.astype(int)).to_json()
