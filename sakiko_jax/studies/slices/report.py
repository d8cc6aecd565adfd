"""Janus's HTML page and its figures. The words come from `summary`."""

import numpy as np
from matplotlib.axes import Axes

from sakiko_jax.report import charts, page
from sakiko_jax.report.page import ACCENT, GOOD, NEUTRAL, SIDEWAYS
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import Report
from sakiko_jax.studies.slices.findings import Plot
from sakiko_jax.studies.slices.janus import SliceReport
from sakiko_jax.studies.slices.result import SlicesResult
from sakiko_jax.studies.slices.summary import SEALED, Summary, summarise

_MOST_NAMES = 5  # When runs are compared.


def report(folder: RunFolder, result: SlicesResult) -> Report:
    """The report on a run. It needs only the result."""
    finished = result if result["stopped_at"] is None else None
    summary = summarise(finished, finished["looks"]) if finished else SEALED
    names = [finding["name"] for finding in finished["confirmed"]] if finished else []

    def html() -> bytes:
        figures = _draw(finished) if finished else page.Figures()
        return whole_page(_section(summary, figures)).encode(errors="replace")

    compared = {"Result": summary.headline, "Confirmed": "; ".join(names[:_MOST_NAMES]) or "none"}
    return Report(html, summary.show, lambda: compared)


def section(result: SliceReport) -> str:
    """What `slices` returned, as escaped HTML with its figures inline."""
    return _section(summarise(result), _draw(result))


def whole_page(section_html: str) -> str:
    """A page that holds one `section`."""
    return page.render("slices.html", section=section_html)


def _section(summary: Summary, figures: page.Figures) -> str:
    return page.render("slices_section.html", summary=summary, figures=figures)


def _draw(result: SliceReport) -> page.Figures:
    figures = page.Figures()
    if plot := result["plot"]:
        with figures.draw("decoys") as axes:
            _against_decoys(axes, result, plot)
        with figures.draw("holdout") as axes:
            _against_holdout(axes, result, plot)
    return figures


def _against_decoys(axes: Axes, result: SliceReport, plot: Plot) -> None:
    axes.stairs(plot["decoys"], plot["edges"], fill=True, color=NEUTRAL, label="decoys, per copy")
    axes.stairs(plot["real"], plot["edges"], color=ACCENT, linewidth=1.5, label="real")
    if result["floor"] is not None:
        axes.axvline(result["floor"], color="black", linestyle=":", label="floor")
    scale = "Standardised |lift|" if result["settings"]["lift"] == "standardised" else "|lift|"
    axes.set(xlabel=f"{scale} on discovery", ylabel="Descriptors")
    charts.legend(axes)


def _against_holdout(axes: Axes, result: SliceReport, plot: Plot) -> None:
    confirmed = {finding["name"] for finding in result["confirmed"]}
    points = {"under the floor": plot["others"], "not held": [], "confirmed": []}
    for finding in result["survivors"]:
        label = "confirmed" if finding["name"] in confirmed else "not held"
        points[label].append([finding["discovery_lift"], finding["holdout_lift"]])
    for (label, lifts), colour in zip(points.items(), (NEUTRAL, SIDEWAYS, GOOD), strict=True):
        x, y = np.reshape(lifts, (-1, 2)).T
        axes.scatter(x, y, s=12, color=colour, label=label, linewidths=0)
    axes.axline((0, 0), slope=1, color=NEUTRAL, linewidth=0.8)
    axes.axhline(0, color=NEUTRAL, linewidth=0.8)
    axes.set(xlabel="Lift on discovery", ylabel="Lift on holdout")
    charts.legend(axes)
