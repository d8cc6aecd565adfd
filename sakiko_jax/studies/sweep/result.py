"""What a sweep's seal and result hold, and how the result follows from its records.

*Gain* and *harm* are means over rows of the `gain` and `harmed` that `records.table` defines.
"""

from typing import Literal, NotRequired, TypedDict

import numpy as np
import pandas as pd

from sakiko_jax import stats
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.stats.bootstrap import DIFFERENCE_OF_SHARES
from sakiko_jax.stats.intervals import EstimateFields
from sakiko_jax.studies.grid import REAL_DIRECTION, Cell
from sakiko_jax.studies.headings import SplitHeading, split_heading
from sakiko_jax.studies.resampling import resampling
from sakiko_jax.studies.sweep.records import summed

Verdict = Literal["CONFIRMED", "UNCONFIRMED", "UNADJUDICABLE"]


class Choices(TypedDict):
    """What `seal.json` holds.

    Attributes:
      cells: Each direction's best on dev, in the order of their numbers. JSON keeps each as a list.
    """

    cells: list[Cell]


class CellResult(TypedDict):
    """One cell on the dev rows.

    Attributes:
      layer: As in `Cell`.
      op: As in `Cell`.
      strength: As in `Cell`.
      gain: Of the real direction.
      harm: The share of exposed rows that it harmed; None if no row was exposed.
      random_low: The least gain of a random direction here; None if there are none.
      random_high: The greatest.
    """

    layer: int
    op: str
    strength: float
    gain: float
    harm: float | None
    random_low: float | None
    random_high: float | None


class BestCell(CellResult):
    """The real direction's best cell on the dev rows.

    Attributes:
      p_value: Of its gain against `nulls`.
      nulls: Each random direction's gain at its own best cell.
    """

    p_value: float
    nulls: list[float]


class Confirmation(TypedDict):
    """The sealed cells on the test rows. The three counts are absent if a token is read.

    Attributes:
      gain: Of the real direction, with a bootstrap interval over groups of rows.
      harm: Likewise, as a share of the exposed rows.
      p_value: Of the gain against `nulls`.
      nulls: Each random direction's gain at its own sealed cell.
      groups: The independent units among the rows. Absent before format 4.
      fixed: Errors that became correct.
      broken: Correct rows that became errors.
      sideways: Errors that became other errors.
    """

    gain: EstimateFields
    harm: EstimateFields
    p_value: float
    nulls: list[float]
    groups: NotRequired[int]
    fixed: NotRequired[int]
    broken: NotRequired[int]
    sideways: NotRequired[int]


class SweepResult(SplitHeading):
    """What `result.json` holds.

    Attributes:
      verdict: As `verdict` gives it; None while the test rows are sealed.
      stopped_at: "seal" while they are, and then None.
      best: The cell that was sealed for the real direction.
      test: None while the test rows are sealed.
      cells: Every cell, sorted by layer, op and strength.
      ops: In the config's order.
      token: Whose log-probability is read; empty if decisions are.
    """

    verdict: Verdict | None
    stopped_at: Literal["seal"] | None
    best: BestCell
    test: Confirmation | None
    cells: list[CellResult]
    ops: list[str]
    token: str


def sealed_cells(folder: RunFolder) -> list[Cell]:
    """The `cells` of a sealed run's `Choices`."""
    return [Cell(*cell) for cell in folder.sealed_choices()["cells"]]


def result(folder: RunFolder) -> SweepResult:
    """Computes the result of a sealed or finished run, with no model."""
    config, records = folder.plan()["config"], folder.records()
    sums = summed(folder.shards("development/"))
    gains = (sums["gain"] / sums["rows"]).unstack("direction")  # [cells, directions]
    harms = (sums["harmed"] / sums["exposed"]).unstack("direction")[REAL_DIRECTION]
    cells = [
        _cell_result(Cell(*cell), by_direction, harm)
        for cell, by_direction, harm in zip(
            gains.index, gains.to_numpy().tolist(), harms, strict=True
        )
    ]
    real_gains, random_gains = gains[REAL_DIRECTION], gains.drop(columns=REAL_DIRECTION)
    best_index: int = gains.index.get_loc(tuple(sealed_cells(folder)[REAL_DIRECTION]))
    best: BestCell = {
        **cells[best_index],
        "p_value": stats.best_cell_p(real_gains, random_gains.to_numpy().T),
        "nulls": random_gains.max().tolist(),
    }
    test = None if records is None else _confirmation(records, folder)
    return {
        "verdict": verdict(test, config["sweep"]["max_p"]) if test else None,
        "stopped_at": None if test else "seal",
        "best": best,
        "test": test,
        "cells": cells,
        "ops": list(dict.fromkeys(config["sweep"]["ops"])),
        "token": config["readout"]["token"],
        **split_heading(folder),
    }


def verdict(test: Confirmation, max_p: float) -> Verdict:
    """Whether the best cell held up on the test rows.

    Args:
      test: What it did there.
      max_p: The largest p-value that passes.

    Returns:
      CONFIRMED if the gain's interval is above zero and p is at most `max_p`. UNADJUDICABLE if the
      gain holds but n random directions are too few, since p is at least 1 / (1 + n). Otherwise
      UNCONFIRMED.

    >>> test = {"gain": {"low": 0.1}, "p_value": 0.25, "nulls": [0.0, 0.0, 0.0]}
    >>> verdict(test, max_p=0.25), verdict(test, max_p=0.05)
    ('CONFIRMED', 'UNADJUDICABLE')
    """
    least_gain = test["gain"]["low"]
    if least_gain is None or least_gain <= 0:
        return "UNCONFIRMED"
    if 1 / (1 + len(test["nulls"])) > max_p:
        return "UNADJUDICABLE"
    return "CONFIRMED" if test["p_value"] <= max_p else "UNCONFIRMED"


def _cell_result(cell: Cell, gains: list[float], harm: float) -> CellResult:
    real_gain, *random_gains = gains
    return {
        "layer": int(cell.layer),
        "op": cell.op,
        "strength": cell.strength,
        "gain": real_gain,
        "harm": None if np.isnan(harm) else harm,
        "random_low": min(random_gains, default=None),
        "random_high": max(random_gains, default=None),
    }


def _confirmation(records: pd.DataFrame, folder: RunFolder) -> Confirmation:
    gains = records["gain"].astype(float).groupby(records["direction"]).mean()
    real_gain, *random_gains = gains.tolist()
    real = records[records["direction"] == REAL_DIRECTION]
    groups = folder.rows().set_index("id")["group"][real["id"].astype(str)]
    resampler = resampling(folder)(groups.tolist())
    limits = DIFFERENCE_OF_SHARES if "gold" in real else None  # A log-probability has none.
    test: Confirmation = {
        "gain": resampler.mean(real["gain"], limits=limits).to_json(),
        "harm": resampler.share(real["harmed"], real["exposed"]).to_json(),
        "p_value": stats.best_cell_p(np.array([real_gain]), np.array(random_gains)),
        "nulls": random_gains,
    }
    if folder.result_format() >= 4:
        test["groups"] = groups.nunique()
    if "gold" in real:
        moves = stats.transitions(
            real["gold"].cat.codes, real["baseline"].cat.codes, real["prediction"].cat.codes
        )
        test["fixed"] = moves.error_to_correct
        test["broken"] = moves.correct_to_error
        test["sideways"] = moves.error_to_other_error
    return test
