"""Janus's HTML report."""

import numpy as np
from matplotlib.axes import Axes

from sakiko_jax.report import charts, page
from sakiko_jax.report.page import ACCENT, GOOD, NEUTRAL, SIDEWAYS
from sakiko_jax.studies.slices import summary
from sakiko_jax.studies.slices.summary import Result


def render(result: Result) -> str:
    return page.render("slices.html", section=section(result))


def section(result: Result) -> str:
    return page.render("slices_section.html", result=result, janus=summary, figures=draw(result))


def draw(result: Result) -> page.Figures:
    figures = page.Figures()
    if result.get("plot"):
        with figures.draw("decoys") as axes:
            _against_decoys(axes, result)
        with figures.draw("holdout") as axes:
            _against_holdout(axes, result)
    return figures


def _against_decoys(axes: Axes, result: Result) -> None:
    plot = result["plot"]
    axes.stairs(plot["decoys"], plot["edges"], fill=True, color=NEUTRAL, label="decoys, per copy")
    axes.stairs(plot["real"], plot["edges"], color=ACCENT, linewidth=1.5, label="real")
    if result["floor"] is not None:
        axes.axvline(result["floor"], color="black", linestyle=":", label="floor")
    scale = "Standardised |lift|" if result["settings"]["lift"] == "standardised" else "|lift|"
    axes.set(xlabel=f"{scale} on discovery", ylabel="Descriptors")
    charts.legend(axes)


def _against_holdout(axes: Axes, result: Result) -> None:
    confirmed = {finding["name"] for finding in result["confirmed"]}
    points: dict[str, list] = {
        "under the floor": result["plot"]["others"],
        "not held": [],
        "confirmed": [],
    }
    for finding in result["survivors"]:
        kind = "confirmed" if finding["name"] in confirmed else "not held"
        points[kind].append([finding["discovery_lift"], finding["holdout_lift"]])
    for (label, xy), colour in zip(points.items(), (NEUTRAL, SIDEWAYS, GOOD), strict=True):
        x, y = np.reshape(xy, (-1, 2)).T
        axes.scatter(x, y, s=12, color=colour, label=label, linewidths=0)
    axes.axline((0, 0), slope=1, color=NEUTRAL, linewidth=0.8)
    axes.axhline(0, color=NEUTRAL, linewidth=0.8)
    axes.set(xlabel="Lift on discovery", ylabel="Lift on holdout")
    charts.legend(axes)
