"""The step on test rows: score each direction once, at the cell that it did best at on dev."""

import collections
from collections.abc import Sequence

import pandas as pd

from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.grid import Cell, GridArm
from sakiko_jax.studies.sweep import records
from sakiko_jax.studies.sweep.inputs import Inputs


def score_best_cells(
    inputs: Inputs, checkpointed: Checkpointed, best_cells: Sequence[Cell]
) -> pd.DataFrame:
    """Scores the sealed cells on the test rows.

    Args:
      inputs: The grid and the rows.
      checkpointed: The model, and where its work is kept.
      best_cells: One for each direction, in the order of their numbers.

    Returns:
      A `records.table`, with a record for each direction and test row.
    """
    rows = inputs.rows["test"]
    encoded = [row.encoded for row in rows]
    baseline, _ = checkpointed.baseline("Baseline on test", encoded, [])
    arms_by_edit: dict[tuple[int, str], list[GridArm]] = collections.defaultdict(list)
    for direction, cell in enumerate(best_cells):
        arms_by_edit[cell.layer, cell.op].append((cell, direction))
    edits = [inputs.grid.edit(arms) for arms in arms_by_edit.values()]
    scores_by_edit = checkpointed.edited("Best cells", encoded, edits)
    tables = [
        records.table(arms, rows, scores, baseline, inputs.readout)
        for arms, scores in zip(arms_by_edit.values(), scores_by_edit, strict=True)
    ]
    return pd.concat(tables, ignore_index=True)
