"""Figures that several studies draw."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, SymLogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sakiko_jax.report.page import ACCENT, GOOD, NEUTRAL, SIDEWAYS

_MOST_LABELS = 14
_LETTERS_AN_INCH, _MARK_LETTERS = 15, 7  # At the charts' font size, for a legend's entries.


def heat_map(
    axes: Axes,
    values: Any,
    layers: Sequence[int],
    strengths: Sequence[float],
    label: str,
    colours: str = "RdBu",
    reach: float = 0.0,
    linear_to: float = np.inf,
) -> None:
    """Draws one value for each layer and strength of an edit, with a colour bar.

    Args:
      axes: To draw on.
      values: `[layers, strengths]`, as an array or nested lists. None leaves a cell blank.
      layers: The labels along the x axis.
      strengths: The labels along the y axis.
      label: Of the colour bar.
      colours: A matplotlib colour map. "RdBu" is centred on zero, and any other starts there.
      reach: The value at the top of the scale. 0 stands for the largest magnitude in `values`.
      linear_to: The magnitude beyond which the scale is logarithmic.
    """
    table = np.array(values, float).T
    high = reach or np.nanmax(np.abs(table), initial=0) or 1
    low = -high if colours == "RdBu" else 0
    logarithmic = high > linear_to
    norm = SymLogNorm(linear_to, vmin=low, vmax=high) if logarithmic else Normalize(low, high)
    image = axes.imshow(table, colours, norm, aspect="auto", origin="lower")
    for axis, ticks in ((axes.xaxis, layers), (axes.yaxis, strengths)):
        step = math.ceil(len(ticks) / _MOST_LABELS)
        axis.set_ticks(range(0, len(ticks), step), [f"{tick:g}" for tick in ticks[::step]])
    axes.set(xlabel="Layer", ylabel="Strength")
    axes.figure.colorbar(image, label=label, format="%g" if logarithmic else None)


def curve(
    axes: Axes,
    xs: Sequence[float],
    estimates: Sequence[Mapping[str, Any]],
    label: str,
    colour: str = ACCENT,
) -> None:
    """Draws a line through estimates, with their intervals shaded.

    Args:
      axes: To draw on.
      xs: Where each estimate stands, such as its strength.
      estimates: Each has a "value", "low" and "high". None leaves a gap.
      label: For the legend.
      colour: Of the line and the shading.
    """
    value, low, high = (
        np.array([estimate[key] for estimate in estimates], float)
        for key in ("value", "low", "high")
    )
    axes.plot(xs, value, "o-", color=colour, label=label, markersize=3.5)
    axes.fill_between(xs, low, high, color=colour, alpha=0.15, linewidth=0)


def band(axes: Axes, xs: Sequence[float], ranges: Sequence[Sequence[float]]) -> None:
    """Shades the range that random directions cover, for a `curve` to be read against.

    Args:
      axes: To draw on.
      xs: Where each range stands.
      ranges: The lowest and highest value at each x, `[xs, 2]`. If empty, nothing is drawn.
    """
    if ranges:
        low, high = np.transpose(ranges)
        axes.fill_between(xs, low, high, color=NEUTRAL, alpha=0.5, label="random directions")


def against_nulls(
    axes: Axes, real: float, nulls: Mapping[str, Sequence[float]], label: str
) -> None:
    """Draws a stacked histogram of the null directions' values, and a line at the real one's.

    Args:
      axes: To draw on.
      real: The real direction's value.
      nulls: The values in each family of null directions, by its name; at most three families.
      label: Of the x axis.
    """
    all_values = np.concatenate([[real], *nulls.values()])
    margin = 0.05 * np.ptp(all_values) or 0.05
    edges = np.linspace(all_values.min() - margin, all_values.max() + margin, 36).tolist()
    labels = [f"{len(values)} {family}" for family, values in nulls.items()]
    colours = [NEUTRAL, SIDEWAYS, GOOD][: len(nulls)]
    axes.hist(list(nulls.values()), edges, stacked=True, color=colours, label=labels)
    axes.axvline(real, color=ACCENT, linewidth=2.5, label="real")
    axes.set(xlabel=label, ylabel="Directions")
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    legend(axes)


def destinations(axes: Axes, bars: Mapping[str, tuple[int, str]]) -> None:
    """Draws where an edit sent the rows, as two groups of horizontal bars.

    Args:
      axes: To draw on.
      bars: A count and a colour by label: three for the errors, and then two for the correct rows.
    """
    sizes, colours = zip(*bars.values(), strict=True)
    drawn = axes.barh([0, 1, 2, 3.5, 4.5], sizes, color=colours, tick_label=list(bars))
    axes.bar_label(drawn, [f"{size:,}" for size in sizes], padding=3)
    axes.invert_yaxis()
    axes.set(xlabel="Rows", xlim=(0, 1.2 * max(*sizes, 1)))
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))


def legend(axes: Axes) -> None:
    """Puts the legend above the axes, where it hides no data, in as many columns as fit."""
    labels, figure = axes.get_legend_handles_labels()[1], cast(Figure, axes.figure)
    room = figure.get_figwidth() * _LETTERS_AN_INCH
    columns = room // (_MARK_LETTERS + max(map(len, labels), default=0))
    figure.legends.clear()
    figure.legend(loc="outside upper center", ncols=max(1, int(columns)), columnspacing=1)
