"""Janus on an audit: where does the baseline fail, and where does the edit break things?"""

import json
from typing import Any

import pandas as pd

from sakiko_jax.data.columns import Column
from sakiko_jax.data.tables import column_key
from sakiko_jax.errors import InputError
from sakiko_jax.studies.slices import slices


def failure_slices(rows: pd.DataFrame, real: pd.DataFrame | None, seed: int) -> dict[str, Any]:
    """`rows` are all that were opened, and `real` is the real arm's log, if the test was run."""
    table = pd.DataFrame(
        {
            "group": ("group " + rows["group"].astype("string")).fillna("row " + rows["id"]),
            "error": rows["baseline"] != rows["gold"],
            "prompt_tokens": rows["prompt_tokens"],
            "tool_count": rows["tools"].map(len),
        }
    )
    own = [{column_key(k): v for k, v in json.loads(text).items()} for text in rows["metadata"]]
    clashes = {name: f"{name} (metadata)" for name in table.columns}
    table = table.join(pd.DataFrame(own, dtype=object).rename(columns=clashes))
    table.index = pd.Index(rows["id"].array)
    found = {"baseline": _screen(table, seed)}
    if real is not None and (correct := real[real["baseline"] == real["gold"]]).size:
        broken = (correct["prediction"] != correct["gold"]).to_numpy()
        found["broken"] = _screen(table.loc[correct["id"].array].assign(error=broken), seed)
    return found


def _screen(table: pd.DataFrame, seed: int) -> dict[str, Any]:
    """The model's work is done by now, so unclear metadata is left out and not refused."""
    unclear = {}
    for name in table.columns:
        try:
            Column.of(table[name]).numbers()
        except InputError:
            unclear[name] = "its commas could mark thousands or decimals"
    found = slices(table, "error", group="group", ignore=list(unclear), seed=seed)
    return found | {"left_out": found["left_out"] | unclear}
