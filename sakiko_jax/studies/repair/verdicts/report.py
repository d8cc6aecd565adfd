"""An audit's HTML report."""

import collections

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from sakiko_jax.report import charts, page
from sakiko_jax.report.formats import Table
from sakiko_jax.report.page import ACCENT, BAD, GOOD, NEUTRAL, SIDEWAYS
from sakiko_jax.stats.licence import LICENCES
from sakiko_jax.studies.repair.failures import TITLES
from sakiko_jax.studies.repair.verdicts import certified_words, words
from sakiko_jax.studies.repair.verdicts import tables as repair_tables
from sakiko_jax.studies.repair.verdicts.result import AnyResult
from sakiko_jax.studies.slices import html_section

_MOST_ROWS = 200
_MOST_LETTERS = 600


def render(result: AnyResult, real: pd.DataFrame | None = None) -> str:
    """Makes the report, as one self-contained page.

    Args:
      result: Of `adjudicate`, or of a run of the paper's preset.
      real: The real arm's log, with any `text` and `tools` of its rows. With it, the page lists the
        rows that broke or went to another wrong action.

    Returns:
      The page's HTML.
    """
    figures = page.Figures()
    if not result["stopped_at"]:
        with figures.draw("destinations") as axes:
            _destinations(axes, result)
        if result["p_value"] is not None and result["counts"]["channel_errors"]:
            with figures.draw("null") as axes:
                _null(axes, result)
    primary = result["development"]["channels"][0] if "development" in result else {}
    if "dose_curve" in primary and "fold" not in primary:
        with figures.draw("dose") as axes:
            _dose(axes, primary)
    screens = result.get("failure_slices", {})
    return page.render(
        "repair.html",
        result=result,
        binding=LICENCES[result["licence"]],
        words=words,
        certified=certified_words,
        tables=repair_tables,
        figures=figures,
        screens={TITLES[name]: html_section(screen) for name, screen in screens.items()},
        changed={} if real is None else _changed_rows(real),
    )


def _destinations(axes: Axes, result: AnyResult) -> None:
    counts = result["counts"]
    bars = {
        "Errors: reached gold": (counts["arrived"], GOOD),
        "Errors: another wrong action": (counts["other_wrong"], SIDEWAYS),
        "Errors: stayed": (counts["retained"], NEUTRAL),
        "Exposed correct: kept": (counts["exposed"] - counts["broken"], NEUTRAL),
        "Exposed correct: broken": (counts["broken"], BAD),
    }
    charts.destinations(axes, bars)


def _null(axes: Axes, result: AnyResult) -> None:
    gains = collections.defaultdict(list)
    for arm in result["arms"]:
        if arm["family"]:
            gains[arm["family"]].append(arm["target_gain"])
    charts.against_nulls(axes, result["target_gain"]["value"], gains, "Target gain")


def _dose(axes: Axes, chosen: AnyResult) -> None:
    curve = chosen["dose_curve"]
    doses = [step["dose"] for step in curve]
    for key, colour in (("target_gain", ACCENT), ("collateral", BAD)):
        charts.curve(axes, doses, [step[key] for step in curve], key.replace("_", " "), colour)
    axes.axhline(0, color=NEUTRAL, linewidth=0.8)
    label = "chosen" if chosen["dose_passed"] else "most gain; none passed"
    axes.axvline(chosen["dose"], color="black", linestyle=":", label=label)
    axes.set(xscale="log", xlabel="Dose, in units of the activation's norm", ylabel="On dev rows")
    axes.minorticks_off()
    axes.set_xticks(doses, [f"{dose:g}" for dose in doses])
    charts.legend(axes)


def _changed_rows(real: pd.DataFrame) -> dict[str, tuple[int, Table]]:
    """For broken and for sideways rows: how many there are, and a table of the first."""
    moved = real[real["prediction"] != real["baseline"]]
    was_right = moved["baseline"] == moved["gold"]
    kinds = {"Broken": was_right, "Sideways": ~was_right & (moved["prediction"] != moved["gold"])}
    columns = [c for c in ("id", "text", "tools", "gold", "baseline", "prediction") if c in real]
    header = [column.capitalize() for column in columns]
    tables = {}
    for title, mask in kinds.items():
        shown = moved[mask].head(_MOST_ROWS)[columns].itertuples(index=False)
        rows = [[_cell(value) for value in row] for row in shown]
        tables[title] = int(mask.sum()), Table(header, rows, len(columns))
    return tables


def _cell(value: object) -> str:
    text = ", ".join(map(str, value)) if isinstance(value, np.ndarray | list) else str(value)
    return text if len(text) <= _MOST_LETTERS else f"{text[:_MOST_LETTERS]} [...]"
