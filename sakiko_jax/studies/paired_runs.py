"""Finished repairs against each other, row by row, where they were tested on the same rows."""

import itertools
from collections.abc import Mapping
from typing import Any

import pandas as pd

from sakiko_jax.report import paired
from sakiko_jax.report.document import Section
from sakiko_jax.report.formats import listed
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies.arms import REAL

_TITLE = "On the same rows"


def sections(folders: Mapping[str, RunFolder], results: Mapping[str, Any]) -> list[Section]:
    """Each run's accuracy under its edit, and a paired test for each two.

    Args:
      folders: Of repairs, by name.
      results: Theirs, by the same names.

    Returns:
      One section. Unless all tested an edit on the same rows and labels, it only says why not.
    """
    if stopped := [name for name, result in results.items() if result["stopped_at"]]:
        return _unpaired(f"no edit was tested in {listed(stopped, 'and')}")
    logs = {name: _real_arm(folder) for name, folder in folders.items()}
    hashes = {folder.plan()["data"]["rows"] for folder in folders.values()}
    pairs = itertools.pairwise(log["gold"] for log in logs.values())
    if len(hashes) > 1 or not all(first.equals(second) for first, second in pairs):
        return _unpaired("they were not tested on the same rows with the same labels")
    right = pd.DataFrame({name: log["prediction"] == log["gold"] for name, log in logs.items()})
    log = next(iter(logs.values()))
    groups = ("group " + log["group"].astype("string")).fillna("row " + log.index.to_series())
    note = (
        "Each run's own edit, on the test rows that they share. The runs may have had different "
        "tuning budgets, and a later one may have been designed after seeing these rows."
    )
    return [paired.section(_TITLE, note, right, groups.tolist())]


def _unpaired(reason: str) -> list[Section]:
    return [Section(_TITLE, f"The runs have no paired test, since {reason}.", brief=True)]


def _real_arm(folder: RunFolder) -> pd.DataFrame:
    records = folder.records()
    assert records is not None, "A run that did not stop has records."
    return records[records["arm"] == REAL.name].set_index("id").sort_index()
