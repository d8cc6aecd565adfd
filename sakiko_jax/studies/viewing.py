"""Finished runs to look at: one run's own report, or several side by side."""

import dataclasses
import os
from collections.abc import Callable
from typing import Any

import pandas as pd

from sakiko_jax.errors import InputError
from sakiko_jax.report import delivery
from sakiko_jax.report.document import Document, Section
from sakiko_jax.report.formats import Table
from sakiko_jax.runs import files, outputs, store
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies.runner import report_of
from sakiko_jax.studies.verification import require_intact

_MOST_SETTINGS = 30


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """One or more finished runs, from `view`. A notebook displays it as a page.

    Attributes:
      table: A column of headline figures for each run.
      show: Prints a summary in the terminal.
    """

    table: pd.DataFrame
    show: Callable[[], None]
    _html: Callable[[], bytes]
    _folder: RunFolder | None = None  # If the page is that of one run.

    def save(self, path: store.Location) -> None:
        """Writes the page to `path`, as one HTML file that needs no other.

        If that is the run's own `report.html`, its ledger notes the new page, so it still verifies.
        """
        folder = self._folder
        if folder and os.path.realpath(store.locate(path)) == os.path.realpath(folder.report_path):
            with folder.writing():
                require_intact(folder.root)  # Or a new head could hide what was lost since `view`.
                folder.write_outputs({outputs.REPORT: self._html()})
        else:
            delivery.save(path, self._html().decode())

    def __repr__(self) -> str:
        return self.table.to_string()

    def _repr_html_(self) -> str:
        return delivery.framed(self._html().decode())


def view(*workdirs: store.Location) -> Report:
    """One run's report, or several runs of one study side by side. No model runs.

    Args:
      *workdirs: Run folders that have a result.

    Returns:
      The report. For several runs it has their headline figures and the settings that differ.

    Raises:
      InputError: If a folder does not verify or has no result, or the runs are of different
        studies.
    """
    folders = {str(workdir): RunFolder(workdir) for workdir in workdirs}
    results = {name: _result(folder) for name, folder in folders.items()}
    if len(kinds := {result["study"] for result in results.values()}) != 1:
        raise InputError(f"Give runs of one study, not of {' and '.join(sorted(kinds)) or 'none'}.")
    reports = {name: report_of(folders[name], result) for name, result in results.items()}
    table = pd.DataFrame([report.figures() for report in reports.values()], list(reports)).T.fillna(
        "-"
    )
    if len(reports) == 1:
        (only,) = reports.values()
        return Report(table, only.show, only.html, *folders.values())
    plans = [folder.plan() for folder in folders.values()]
    settings = pd.json_normalize([{"model": p.get("model", {})} | p["config"] for p in plans])
    settings = settings.map(str).set_axis(list(folders)).T
    differing = settings[settings.nunique(axis=1) > 1].head(_MOST_SETTINGS)
    same = len({files.digest([p.get("data", {}).get("rows"), p.get("splits")]) for p in plans}) == 1
    lines = ["They have the same rows and splits." if same else "Their rows or splits differ."]
    sections = [
        Section(title, tables=[_as_table(title, frame)], brief=True)
        for title, frame in (("Results", table), ("What differs", differing))
        if len(frame)
    ]
    document = Document(
        "Runs side by side", "", f"{len(folders)} runs of {min(kinds)}", lines, sections
    )
    return Report(table, document.show, document.html)


def _result(folder: RunFolder) -> dict[str, Any]:
    require_intact(folder.root)
    if not store.exists(folder.result_path):
        raise InputError(f"{folder.root} has no result yet. Run it first.")
    return files.read_json(folder.result_path)


def _as_table(title: str, frame: pd.DataFrame) -> Table:
    rows = frame.reset_index().to_numpy().tolist()
    return Table([title, *frame.columns], rows, 1 + len(frame.columns))
