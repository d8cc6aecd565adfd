"""Figures that several studies draw."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, SymLogNorm
from matplotlib.ticker import MaxNLocator

from sakiko_jax.report.page import ACCENT, GOOD, NEUTRAL, SIDEWAYS

_MOST_LABELS = 14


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
    """`values` is by layer, then by strength. Red and blue are centred on zero.

    Beyond `linear_to` the scale is logarithmic.
    """
    table = np.array(values, float).T
    reach = reach or np.nanmax(np.abs(table), initial=0) or 1
    low = -reach if colours == "RdBu" else 0
    logged = reach > linear_to
    norm = SymLogNorm(linear_to, vmin=low, vmax=reach) if logged else Normalize(low, reach)
    image = axes.imshow(table, colours, norm, aspect="auto", origin="lower")
    for axis, names in ((axes.xaxis, layers), (axes.yaxis, strengths)):
        step = -(-len(names) // _MOST_LABELS)
        axis.set_ticks(range(len(names))[::step], [f"{name:g}" for name in names[::step]])
    axes.set(xlabel="Layer", ylabel="Strength")
    axes.figure.colorbar(image, label=label, format="%g" if logged else None)


def curve(
    axes: Axes, xs: Sequence[float], estimates: Sequence[dict], label: str, colour: str = ACCENT
) -> None:
    value, low, high = (
        np.array([e[k] for e in estimates], float) for k in ("value", "low", "high")
    )
    axes.plot(xs, value, "o-", color=colour, label=label, markersize=3.5)
    axes.fill_between(xs, low, high, color=colour, alpha=0.15, linewidth=0)


def band(axes: Axes, xs: Sequence[float], ranges: Sequence[Sequence[float]]) -> None:
    """From the lowest random direction to the highest, where there were any."""
    if ranges:
        low, high = np.transpose(ranges)
        axes.fill_between(xs, low, high, color=NEUTRAL, alpha=0.5, label="random directions")


def against_nulls(
    axes: Axes, real: float, nulls: Mapping[str, Sequence[float]], label: str
) -> None:
    """`nulls` is by family."""
    every = np.concatenate([[real], *nulls.values()])
    spread = 0.05 * np.ptp(every) or 0.05
    edges = np.linspace(every.min() - spread, every.max() + spread, 36).tolist()
    labels = [f"{len(values)} {family}" for family, values in nulls.items()]
    colours = [NEUTRAL, SIDEWAYS, GOOD][: len(nulls)]
    axes.hist(list(nulls.values()), edges, stacked=True, color=colours, label=labels)
    axes.axvline(real, color=ACCENT, linewidth=2.5, label="real")
    axes.set(xlabel=label, ylabel="Directions")
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    legend(axes)


def destinations(axes: Axes, bars: Mapping[str, tuple[int, str]]) -> None:
    """Three counts of errors and then two of correct rows, each with its colour, by label."""
    sizes, colours = zip(*bars.values(), strict=True)
    drawn = axes.barh([0, 1, 2, 3.5, 4.5], sizes, color=colours, tick_label=list(bars))
    axes.bar_label(drawn, [f"{size:,}" for size in sizes], padding=3)
    axes.invert_yaxis()
    axes.set(xlabel="Rows", xlim=(0, 1.2 * max(*sizes, 1)))
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))


def legend(axes: Axes) -> None:
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3)
