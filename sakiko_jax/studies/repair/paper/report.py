"""An audit's report: that of an adjudicated log, with the rows that changed."""

from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import Report
from sakiko_jax.studies.arms import REAL
from sakiko_jax.studies.repair.paper.result import PaperResult
from sakiko_jax.studies.repair.verdicts import summary
from sakiko_jax.studies.repair.verdicts.report import render


def report(folder: RunFolder, result: PaperResult) -> Report:
    """Presents a folder's result."""

    def html() -> bytes:
        records, real = folder.records(), None
        if records is not None:
            requests = folder.rows()[["id", "text", "tools"]]
            real = records[records["arm"] == REAL.name].merge(requests, on="id")
        return render(result, real).encode(errors="replace")

    return Report(html, lambda: summary.show(result), lambda: summary.figures(result))
