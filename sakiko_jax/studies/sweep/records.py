"""A sweep's records, one for each arm and row, and their totals by arm."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from etils.epath import Path
from jaxtyping import Float

from sakiko_jax.runs import files
from sakiko_jax.runs.hosts import on_first_host
from sakiko_jax.studies.examples import Example
from sakiko_jax.studies.grid import Cell, GridArm

_CELL_COLUMNS = list(Cell._fields)
_ARM_COLUMNS = [*_CELL_COLUMNS, "direction"]
_SUMMED_COLUMNS = ["gain", "harmed", "exposed"]
_MOST_PARTIAL_SUMS = 256  # Held in memory before they are added together.


class Readout(NamedTuple):
    """How a row's scores become its gain.

    Attributes:
      actions: The candidates' names, of which the best scored is the decision. Empty if one
        token's log-probability is read instead.
      sign: 1 if that log-probability should rise, and -1 if it should fall.
    """

    actions: Sequence[str]
    sign: int


def table(
    arms: Sequence[GridArm],
    rows: Sequence[Example],
    scores: Float[np.ndarray, "arms rows K"],
    baseline_scores: Float[np.ndarray, "rows K"],
    readout: Readout,
) -> pd.DataFrame:
    """Turns scores into records.

    With actions, a row's gain is 1 if the edit fixes its decision, -1 if it breaks it, and else 0.
    With a token, it is `sign * (score - baseline score)`. Scores that are not finite are a wrong
    decision, or harm with no gain.

    Args:
      arms: That were scored.
      rows: That they were scored on.
      scores: Of the K candidates, `[arms, rows, K]`.
      baseline_scores: With no edit, `[rows, K]`.
      readout: Which kind of gain to take.

    Returns:
      A record for each arm and then row, with `layer`, `op`, `strength`, `direction`, `id`, `gain`
      and `scores`; `exposed`, for a row that could be harmed, which with actions is one that was
      correct; and `harmed`. With actions it also has `gold`, `baseline` and `prediction`.
    """
    count = len(arms) * len(rows)
    arm_index, row_index = np.divmod(np.arange(count), len(rows))
    edited = scores.reshape(count, -1)
    finite = np.isfinite(edited).all(axis=-1)
    ids = [row.decision.id for row in rows]
    columns: dict[str, Any] = {"id": pd.Categorical.from_codes(row_index, ids)}
    if readout.actions:
        gold = np.array([row.gold for row in rows])[row_index]
        baseline = baseline_scores.argmax(axis=-1)[row_index]
        prediction = np.where(finite, edited.argmax(axis=-1), -1)
        for name, codes in {"gold": gold, "baseline": baseline, "prediction": prediction}.items():
            columns[name] = pd.Categorical.from_codes(codes, readout.actions)
        exposed = baseline == gold
        gain = (prediction == gold) - exposed.astype(np.float32)
    else:
        change = (edited - baseline_scores[row_index])[:, 0]
        gain = np.where(finite, readout.sign * change, 0).astype(np.float32)
        exposed = np.ones(count, bool)
    columns |= {"gain": gain, "harmed": exposed & ((gain < 0) | ~finite), "exposed": exposed}
    offsets = np.arange(count + 1) * edited.shape[1]
    score_lists = pa.ListArray.from_arrays(offsets, edited.ravel())
    columns["scores"] = pd.arrays.ArrowExtensionArray(score_lists)
    by_arm = pd.DataFrame([(*cell, direction) for cell, direction in arms], columns=_ARM_COLUMNS)
    by_record = by_arm.astype({"op": "category"}).take(arm_index).reset_index(drop=True)
    return by_record.assign(**columns)


def row_table(rows: Sequence[Example], split: str) -> pd.DataFrame:
    """What a run folder keeps of one split's rows: `id`, `split`, `group` and the last `text`."""
    decisions = [row.decision for row in rows]
    listed = [(d.id, split, d.unit, d.messages[-1]["content"]) for d in decisions]
    return pd.DataFrame(listed, columns=["id", "split", "group", "text"])


@on_first_host
def summed(shards: Iterable[Path]) -> pd.DataFrame:
    """Adds up stored records by arm, with one shard in memory at a time.

    Args:
      shards: Files that each hold a `table`.

    Returns:
      The sums of `gain`, `harmed` and `exposed`, and the number of `rows`. Its index is (layer, op,
      strength, direction), sorted.
    """
    partial_sums: list[pd.DataFrame] = []
    for path in shards:
        shard = files.read_table(path, _ARM_COLUMNS + _SUMMED_COLUMNS)
        numbers = shard[_ARM_COLUMNS].join(shard[_SUMMED_COLUMNS].astype(float)).assign(rows=1)
        sums = numbers.groupby(_ARM_COLUMNS, observed=True).sum()
        partial_sums.append(sums.reset_index().astype({"op": str}))
        if len(partial_sums) == _MOST_PARTIAL_SUMS:
            partial_sums = [pd.concat(partial_sums).groupby(_ARM_COLUMNS, as_index=False).sum()]
    return pd.concat(partial_sums).groupby(_ARM_COLUMNS).sum()


def best_cells(sums: pd.DataFrame) -> list[Cell]:
    """Each direction's best cell: the most gain, then the least harm, then the gentlest strength.

    Args:
      sums: From `summed`.

    Returns:
      One cell for each direction, in the order of their numbers.
    """
    arms = sums.reset_index()
    arms = arms.assign(loss=-arms["gain"], magnitude=arms["strength"].abs())
    ranked = arms.sort_values(["direction", "loss", "harmed", "magnitude"], kind="stable")
    best = ranked.drop_duplicates("direction")[_CELL_COLUMNS].itertuples(index=False)
    return [Cell(int(layer), op, float(strength)) for layer, op, strength in best]
