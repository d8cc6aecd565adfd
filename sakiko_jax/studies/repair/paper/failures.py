"""Janus on an audit: where does the baseline fail, and where does the edit break things?"""

import json

import pandas as pd

from sakiko_jax.data.columns import Column
from sakiko_jax.data.tables import column_key
from sakiko_jax.errors import InputError
from sakiko_jax.studies.repair.rows import units
from sakiko_jax.studies.slices import SliceReport, screen_table


def failure_slices(
    rows: pd.DataFrame, real: pd.DataFrame | None, seed: int, result_format: int
) -> dict[str, SliceReport]:
    """Looks for kinds of row that fail more often, by their length, tools and metadata.

    Args:
      rows: All that the run has read, as `rows.table` gives them.
      real: The real arm's log; None if the test was not run.
      seed: Of the search.
      result_format: Before format 4, the metadata `missing` was searched too.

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
    # Only rows that should ask have `missing`, so it would find the gold action and no more.
    labels = {"missing": "part of the label"} if "missing" in table and result_format >= 4 else {}
    reports = {"baseline": _screen(table, seed, labels)}
    if real is not None and (correct := real[real["baseline"] == real["gold"]]).size:
        broken = (correct["prediction"] != correct["gold"]).to_numpy()
        at_risk = table.loc[correct["id"].array].assign(error=broken)
        reports["broken"] = _screen(at_risk, seed, labels)
    return reports


def _screen(table: pd.DataFrame, seed: int, labels: dict[str, str]) -> SliceReport:
    """The model's work is done by now, so unclear metadata is left out and not refused."""
    unused = dict(labels)
    for name in table.columns:
        try:
            Column.of(table[name]).numbers()
        except InputError:
            unused[name] = "its commas could mark thousands or decimals"
    # Format 4's rules are for tables that people edit, which a run's rows are not.
    report = screen_table(table, 3, "error", group="group", ignore=list(unused), seed=seed)
    report["left_out"] |= unused
    return report
