"""Janus on an audit: where does the baseline fail, and where does the edit break things?"""

import json

import pandas as pd

from sakiko_jax.data.columns import Column
from sakiko_jax.data.tables import column_key
from sakiko_jax.errors import InputError
from sakiko_jax.studies.repair.rows import units
from sakiko_jax.studies.slices import SliceReport, slices


def failure_slices(
    rows: pd.DataFrame, real: pd.DataFrame | None, seed: int
) -> dict[str, SliceReport]:
    """Looks for kinds of row that fail more often, by their length, tools and metadata.

    Args:
      rows: All that the run has read, as `rows.table` gives them.
      real: The real arm's log; None if the test was not run.
      seed: Of the search.

    Returns:
      What was found among "baseline" errors and, if any row could break, among "broken" rows.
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
    clashes = {name: f"{name} (metadata)" for name in table.columns}
    table = table.join(pd.DataFrame(metadata, dtype=object).rename(columns=clashes))
    table.index = pd.Index(rows["id"].array)
    reports = {"baseline": _screen(table, seed)}
    if real is not None and (correct := real[real["baseline"] == real["gold"]]).size:
        broken = (correct["prediction"] != correct["gold"]).to_numpy()
        reports["broken"] = _screen(table.loc[correct["id"].array].assign(error=broken), seed)
    return reports


def _screen(table: pd.DataFrame, seed: int) -> SliceReport:
    """The model's work is done by now, so unclear metadata is left out and not refused."""
    unclear = {}
    for name in table.columns:
        try:
            Column.of(table[name]).numbers()
        except InputError:
            unclear[name] = "its commas could mark thousands or decimals"
    report = slices(table, "error", group="group", ignore=list(unclear), seed=seed)
    report["left_out"] |= unclear
    return report
