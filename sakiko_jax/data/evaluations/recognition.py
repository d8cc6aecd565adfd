"""Tells which evaluation tool wrote a table, and gives its examples to `slices`."""

import warnings
from collections.abc import Sequence

import pandas as pd

from sakiko_jax.data import columns, nested
from sakiko_jax.data.evaluations import bfcl, inspect_ai, lm_eval, promptfoo
from sakiko_jax.data.evaluations.evaluation import Evaluation


def recognise(table: pd.DataFrame, answer_filter: str | None = None) -> Evaluation | None:
    """Reads a table as the log of whichever tool wrote it.

    Args:
      table: From `read_table`.
      answer_filter: The filter of lm-evaluation-harness, or the `promptIdx` of promptfoo, to take.

    Returns:
      None if it is an ordinary table.

    Raises:
      InputError: If the log is incomplete, or the filter is unknown or needs to be named.
    """
    if evaluation := lm_eval.read(table, answer_filter) or promptfoo.read(table, answer_filter):
        return evaluation
    if answer_filter:
        warnings.warn(f"{table.attrs['name']} has no filters, so all of it is read.", stacklevel=1)
    return inspect_ai.read(table) or bfcl.read(table)


def examples(
    table: pd.DataFrame,
    outcome: str,
    group: str | None,
    ignore: Sequence[str],
    answer_filter: str | None,
) -> pd.DataFrame:
    """A table with a column for each nested field, and for a tool's log, a row for each example.

    Args:
      table: From `read_table`.
      outcome: A column, a dotted path, or a tool's metric with or without a threshold.
      group: The column or path that related rows share, if any.
      ignore: Columns or paths that the caller will leave out.
      answer_filter: As for `recognise`.

    Returns:
      The table, in which all of those names are columns. Of a tool's log, the other columns that
      come from the model's replies are left out, as are examples with no score. Each is warned of.
      `attrs["tool"]` then names the tool.

    Raises:
      InputError: As `recognise` and `Evaluation.marks` do.
    """
    names = [name for name in (outcome, group, *ignore) if name]
    if not (evaluation := recognise(table, answer_filter)):
        return nested.flattened(nested.with_paths(table, names), names)
    rows, notes = nested.with_paths(evaluation.rows, names), list(evaluation.notes)
    if evaluation.groups is not None and not group:
        notes.append(f"{evaluation.name} repeats its examples. Name their id with --group.")
    if evaluation.find(outcome) or not columns.find(rows, outcome):
        marks = evaluation.marks(outcome)
        rows = rows.assign(**{columns.find(rows, outcome) or outcome: marks.right})[marks.scored]
        if unscored := int((~marks.scored).sum()):
            notes.append(f"Left out of {evaluation.name} for want of a score: {unscored:,}.")
    named = {columns.find(rows, name) for name in names}
    if outputs := [c for c in rows.columns if c in evaluation.outputs and c not in named]:
        notes.append(
            f"Left out, as they describe the run and not its examples: {', '.join(outputs)}."
        )
    for note in notes:
        warnings.warn(note, stacklevel=1)
    rows = nested.flattened(rows.drop(columns=outputs), names)
    rows.attrs["tool"] = evaluation.tool
    return rows
