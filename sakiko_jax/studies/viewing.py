"""Finished runs to look at: one run's own report, or several side by side."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from sakiko_jax import atomic
from sakiko_jax.errors import InputError
from sakiko_jax.home import user_path
from sakiko_jax.ranges import between
from sakiko_jax.report import delivery, for_papers, page
from sakiko_jax.report.document import Document, Section
from sakiko_jax.report.formats import Table
from sakiko_jax.runs import files, outputs, store
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import paired_runs
from sakiko_jax.studies.runner import report_of
from sakiko_jax.studies.verification import require_intact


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
    _folders: dict[str, RunFolder]

    @property
    def records(self) -> pd.DataFrame:
        """What the test measured, with a line for each row and arm or condition.

        For several runs, the column `run` says whose each line is. It is empty if no test has run.
        """
        by_run = {name: folder.records() for name, folder in self._folders.items()}
        if not (tested := {name: table for name, table in by_run.items() if table is not None}):
            return pd.DataFrame()
        table = pd.concat(tested, names=["run", None]).reset_index("run").reset_index(drop=True)
        return table if len(by_run) > 1 else table.drop(columns="run")

    def export(self, folder: str | os.PathLike, width: float = 3.25) -> list[Path]:
        """Writes every chart as PDF, SVG and PNG, and every table as CSV and LaTeX.

        Args:
          folder: Where to, outside any of the runs. Files of the same names are replaced.
          width: Of a chart, in inches, with text at 9 points. The default is one of two columns,
            and 5.5 is a full page's text.

        Returns:
          The files, which are named after their captions and headings.

        Raises:
          InputError: If the width is not from 2.5 to 20, or the folder cannot be used.
        """
        between(2.5, 20).check("width", width)
        target = user_path(folder)
        runs = [Path(os.path.realpath(run.root)) for run in self._folders.values()]
        if store.is_bucket(folder) or any(target.resolve().is_relative_to(run) for run in runs):
            raise InputError(f"Export to a local folder outside the run's own, unlike {folder}.")
        with page.collecting() as contents:
            self._html()
        written = []
        try:
            for name, content in for_papers.files(contents, width):
                atomic.write(target / name, content)
                written.append(target / name)
        except OSError as error:
            raise InputError(
                f"Nothing more can be written to {folder}: {error.strerror}."
            ) from error
        return written

    def save(self, path: store.Location) -> None:
        """Writes the page to `path`, as one HTML file that needs no other.

        If that is the run's own `report.html`, its ledger notes the new page, so it still verifies.
        """
        folder, *others = self._folders.values()
        if not others and os.path.realpath(store.locate(path)) == os.path.realpath(
            folder.report_path
        ):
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
      The report. For several runs it has their headline figures, the settings that differ
      and, for repairs that were tested on the same rows, paired tests.

    Raises:
      InputError: If a folder does not verify or has no result, or the runs are of different
        studies.
    """
    for given in (x for x in workdirs if not isinstance(x, str | os.PathLike)):
        raise InputError(
            f"`view` takes the paths of run folders, not {type(given).__name__}. What `run`, "
            "`adjudicate` and `slices` return displays itself in a notebook. To plot what `sweep` "
            "returns, use xarray's `.plot()`."
        )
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
        return Report(table, only.show, only.html, folders)
    plans = [folder.plan() for folder in folders.values()]
    # Each run alone, or a key that one of them lacks would turn the others' integers into floats.
    by_run = [pd.json_normalize(_settings(plan)).map(str) for plan in plans]
    settings = pd.concat(by_run).fillna("-").set_axis(list(folders)).T
    differing = settings[settings.nunique(axis=1) > 1]
    same = len({files.digest([p.get("data", {}).get("rows"), p.get("splits")]) for p in plans}) == 1
    lines = ["They have the same rows and splits." if same else "Their rows or splits differ."]
    sections = [
        Section(title, tables=[_as_table(title, frame)], brief=True)
        for title, frame in (("Results", table), ("What differs", differing))
        if len(frame)
    ]
    if kinds == {"repair"}:
        sections[1:1] = paired_runs.sections(folders, results)
    document = Document(
        "Runs side by side", "", f"{len(folders)} runs of {min(kinds)}", lines, sections
    )
    return Report(table, document.show, document.html, folders)


def _settings(plan: dict[str, Any]) -> dict[str, Any]:
    """A plan's config names no file, so what the files held is shown by its hash."""
    by_content = {
        "direction's file": plan.get("direction"),
        "entrants' files": plan.get("entrants"),
        "SAE files": plan.get("autoencoders"),
    }
    hashes = {name: files.digest(x)[:12] if x else "none" for name, x in by_content.items()}
    return hashes | {"model": plan.get("model", {}), "at": plan.get("sites", {})} | plan["config"]


def _result(folder: RunFolder) -> dict[str, Any]:
    require_intact(folder.root)
    if not store.exists(folder.result_path):
        raise InputError(f"{folder.root} has no result yet. Run it first.")
    return files.read_json(folder.result_path)


def _as_table(title: str, frame: pd.DataFrame) -> Table:
    rows = frame.reset_index().to_numpy().tolist()
    return Table([title, *frame.columns], rows, 1 + len(frame.columns))
