"""Several methods on the same rows: a chart of their accuracy, and a paired test for each two."""

import functools
import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from sakiko_jax.report.document import Chart, Section
from sakiko_jax.report.formats import Table, interval, number
from sakiko_jax.report.page import ACCENT
from sakiko_jax.stats import contest
from sakiko_jax.stats.bootstrap import DIFFERENCE_OF_SHARES, EstimateFields
from sakiko_jax.stats.means import Resampler

_DRAWS = 2000


def accuracies(right: pd.DataFrame, groups: Sequence[str]) -> dict[str, EstimateFields]:
    """Each method's accuracy, with a 95% bootstrap interval over groups.

    Args:
      right: A column for each method, which is true on the rows that it gets right.
      groups: Each row's independent unit.
    """
    resampler = Resampler(groups, seed=0, draws=_DRAWS)
    return {
        str(name): resampler.share(column.to_numpy(bool)).to_json()
        for name, column in right.items()
    }


def chart(by_method: Mapping[str, EstimateFields]) -> Chart:
    """A dot and an interval for each method's accuracy."""
    return Chart("Accuracy on test, with 95% intervals.", functools.partial(_draw, by_method))


def section(title: str, note: str, right: pd.DataFrame, groups: Sequence[str]) -> Section:
    """The `chart`, and a table of every pair with the more accurate first.

    Args:
      title: Of the section.
      note: Says what was compared.
      right: As for `accuracies`.
      groups: As for `accuracies`.
    """
    resampler, codes = Resampler(groups, seed=0, draws=_DRAWS), pd.factorize(np.array(groups))[0]
    ranked = right[right.mean().sort_values(ascending=False, kind="stable").index]
    pairs, rows = [*itertools.combinations(ranked, 2)], []
    for first, second in pairs:
        ours, theirs = (right[name].to_numpy(bool) for name in (first, second))
        wins, losses, p_value = contest.compare(ours, theirs, codes)
        lead = resampler.mean(ours.astype(int) - theirs, limits=DIFFERENCE_OF_SHARES).to_json()
        corrected = min(1, 2 * len(pairs) * p_value)
        rows.append(
            [first, second, interval(lead), number(wins), number(losses), f"{corrected:.2g}"]
        )
    header = ["First", "Second", "Lead in accuracy", "Only first right", "Only second", "p"]
    note += " Each p is two-sided, with groups as the units, and multiplied by the number of pairs."
    return Section(title, note, [chart(accuracies(right, groups))], [Table(header, rows, 2)], True)


def _draw(by_method: Mapping[str, EstimateFields], axes: Axes) -> None:
    value, low, high = np.array(
        [(x["value"], x["low"], x["high"]) for x in by_method.values()], float
    ).T
    places = np.arange(len(by_method))
    axes.hlines(places, low, high, ACCENT)
    axes.plot(value, places, "o", color=ACCENT, markersize=4)
    axes.set_yticks(places, [name if len(name) <= 24 else f"...{name[-21:]}" for name in by_method])
    axes.set(xlabel="Accuracy", ylim=(len(places) - 0.5, -0.5))
    axes.grid(axis="x", alpha=0.3)
