"""Janus on a repair: where the baseline fails, where errors remain, and where rows break."""

import json

import pandas as pd

from sakiko_jax.data.columns import Column
from sakiko_jax.data.tables import column_key
from sakiko_jax.errors import InputError
from sakiko_jax.studies.repair.rows import units
from sakiko_jax.studies.slices import SliceReport, screen_table

TITLES = {
    "baseline": "Where does the baseline fail?",
    "remaining": "Where do errors remain?",
    "broken": "Where do correct decisions break?",
}


def failure_slices(
    rows: pd.DataFrame,
    real: pd.DataFrame | None,
    seed: int,
    result_format: int,
    with_baseline: bool = True,
) -> dict[str, SliceReport]:
    """Looks for kinds of row that fail more often, by their length, tools and metadata.

    Args:
      rows: All that the run has read, as `rows.table` gives them.
      real: The log of the arm that is judged, on every test row; None if the test was not run.
      seed: Of the search.
      result_format: Before format 4, the metadata `missing` was searched too. Before format 5,
        errors that remain were not.
      with_baseline: Whether to search the baseline's errors.

    Returns:
      What was found for "baseline" errors among all rows; for "remaining" ones, wrong both before
      and after, among test rows; and for "broken" ones among the test rows that were right.
    """
    table = pd.DataFrame(
        {
            "group": units(rows),
            "error": rows["baseline"] != rows["gold"],
            "prompt_tokens": rows["prompt_tokens"],
            "tool_count": rows["tools"].map(len),
        }
    )
    metadata = [
        {column_key(key): value for key, value in json.loads(text).items()}
        for text in rows["metadata"]
    ]
    described = pd.DataFrame(metadata, dtype=object)
    taken = {column_key(name) for name in (*table.columns, *described.columns)}
    for name in table.columns.intersection(described.columns):
        renamed = f"{name} (metadata)"
        while column_key(renamed) in taken:
            renamed += " (metadata)"
        described = described.rename(columns={name: renamed})
    table = table.join(described)
    table.index = pd.Index(rows["id"].array)
    # Only rows that should ask have `missing`, so it would find the gold action and no more.
    labels = {"missing": "part of the label"} if "missing" in table and result_format >= 4 else {}
    reports = {"baseline": _screen(table, seed, labels, result_format)} if with_baseline else {}
    if real is None:
        return reports
    was_right, is_right = (
        (real[column] == real["gold"]).to_numpy(bool) for column in ("baseline", "prediction")
    )
    tested = table.loc[real["id"].array]
    if result_format >= 5:
        remaining = tested.assign(error=~was_right & ~is_right)
        reports["remaining"] = _screen(remaining, seed, labels, result_format)
    if was_right.any():
        at_risk = tested.assign(error=~is_right)[was_right]
        reports["broken"] = _screen(at_risk, seed, labels, result_format)
    return reports


def _screen(
    table: pd.DataFrame, seed: int, labels: dict[str, str], result_format: int
) -> SliceReport:
    """The model's work is done by now, so unclear metadata is left out and not refused."""
    unused = dict(labels)
    for name in table.columns:
        try:
            Column.of(table[name]).numbers()
        except InputError:
            unused[name] = "its commas could mark thousands or decimals"
    report = screen_table(
        table,
        result_format,
        "error",
        group="group",
        ignore=list(unused),
        as_edited=False,
        seed=seed,
    )
    report["left_out"] |= unused
    return report
