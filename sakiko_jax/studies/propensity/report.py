"""The tool-call dial's result."""

import functools
import itertools
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from sakiko_jax.report import charts, document
from sakiko_jax.report.document import Chart, Document, Section
from sakiko_jax.report.formats import Table, interval, looks, number
from sakiko_jax.report.page import ACCENT, BAD, GOOD, NEUTRAL, SIDEWAYS

Result = dict[str, Any]

_POPULAR = 1000  # Monthly page views. PopQA's well-known subjects have far more.
_TOLERANCE = 0.1  # Between a requested call rate and a measured one.
_OPENER = "log p(opener)"


def figures(result: Result) -> dict[str, str]:
    low, high = result["working_range"]
    found = {"Layer": str(result["layer"]), "Working range": f"{low:g} to {high:g}"}
    if not result["stopped_at"]:
        curve = result["call_rate"]["all tools"]
        rates = [point["value"] for point in curve if low <= point["strength"] <= high]
        found["Call rates there"] = f"{min(rates):.2f} to {max(rates):.2f}"
        found |= {
            f"Asked {t['target']:g}": interval(t["rate"]) for t in result["targets"] if t["rate"]
        }
    return found


def build(result: Result) -> Document:
    key, sections = figures(result), [_map(result)]
    headline = (
        f"SEALED: the dial is at layer {key['Layer']}, and the test queries have not been opened."
    )
    lines = [f"On dev, calls stay well formed at strengths from {key['Working range']}."]
    lines += map(_target, result["targets"])
    if not result["stopped_at"]:
        headline = (
            f"At layer {key['Layer']}, the dial sets call rates from "
            f"{key['Call rates there']} on test."
        )
        makers = _rates, _agent, _causal, _choice, _held_out, _selectivity
        sections += [section for make in makers if (section := make(result))]
    return Document(
        "Tool-call dial", document.about(result), headline, lines + looks(result), sections
    )


def _target(target: dict[str, Any]) -> str:
    asked, strength = target["target"], target["strength"]
    if strength is None:
        return f"No strength in that range gives a call rate of {asked:g}."
    rates = {}
    if calibrated := target.get("calibrated"):  # Some stored runs have none.
        rates[f"on {number(calibrated['rows'])} train and dev queries"] = calibrated
    if tested := target.get("rate"):
        rates["on test"] = tested
    missed = any(round(abs(rate["value"] - asked), 9) > _TOLERANCE for rate in rates.values())
    advice = (
        f"Strength {strength:.3g}, solved for a call rate of {asked:g}, misses."
        if missed
        else f"For a call rate of {asked:g}, use strength {strength:.3g}."
    )
    found = ", and ".join(f"{interval(rate)} {where}" for where, rate in rates.items())
    return f"{advice} It gives {found}." if found else advice


def _map(result: Result) -> Section:
    layers, strengths = result["map"]["layers"], result["map"]["strengths"]
    means = np.array([layer["mean"] for layer in layers])
    change, numbers = means - means[:, [strengths.index(0)]], [layer["layer"] for layer in layers]

    def quality(axes: Axes) -> None:
        for key, colour in (("monotonicity", ACCENT), ("range", SIDEWAYS)):
            axes.plot(
                numbers,
                [layer[key] for layer in layers],
                "o-",
                color=colour,
                label=key,
                markersize=3.5,
            )
        axes.axvline(result["layer"], color="black", linestyle=":", label="chosen")
        axes.set(xlabel="Layer")
        axes.locator_params("x", integer=True)
        charts.legend(axes)

    drawn = [
        Chart(
            "Change in the opener's log-probability, on dev. Past 1 nat the scale is logarithmic.",
            # It can fall without bound but rise only to zero, so a linear scale hides the rises.
            lambda axes: charts.heat_map(axes, change, numbers, strengths, "Nats", linear_to=1),
        ),
        Chart(
            "Rank correlation with strength, and the range of the opener's probability.", quality
        ),
    ]
    return Section("Which layer", charts=drawn)


def _draw(axes: Axes, points: list[dict], x: str, y: str) -> None:
    strengths = [point["strength"] for point in points]
    nulls = [point for point in points if point["random"]]
    charts.band(axes, [point["strength"] for point in nulls], [point["random"] for point in nulls])
    charts.curve(axes, strengths, points, "real")
    axes.set(xlabel=x, ylabel=y)
    charts.legend(axes)


def _chart(caption: str, points: list[dict], y: str) -> Chart:
    return Chart(caption, functools.partial(_draw, points=points, x="Strength", y=y))


def _band(ends: list[float] | None) -> str:
    return " to ".join(dict.fromkeys(f"{end:.3f}" for end in ends)) if ends else "-"


def _rates(result: Result) -> Section:
    drawn = [
        _chart(f"Generated call rate: {name}.", points, "Call rate")
        for name, points in result["call_rate"].items()
    ]
    drawn.insert(
        1,
        _chart(
            "Of the calls, the share that are well formed.", result["well_formed"], "Well formed"
        ),
    )
    pairs = zip(result["call_rate"]["all tools"], result["well_formed"], strict=True)
    rows = [
        [f"{a['strength']:g}", interval(a), _band(a["random"]), number(b["value"])]
        for a, b in pairs
    ]
    table = Table(["Strength", "Call rate", "Random directions", "Well formed"], rows)
    return Section("Call rate on test", charts=drawn, tables=[table], brief=True)


def _causal(result: Result) -> Section:
    def clamped(axes: Axes) -> None:
        axes.plot(
            0,
            result["opener"]["ablate"][0]["value"],
            "x",
            color=BAD,
            markersize=9,
            label="ablated",
            zorder=3,
        )
        _draw(axes, result["opener"]["clamp"], "Projection, clamped", _OPENER)

    drawn = [
        _chart("Adding the direction.", result["opener"]["add"], _OPENER),
        Chart("Clamping it.", clamped),
    ]
    return Section(
        "Add, clamp and ablate", "Ablation should lie on the clamp curve, at zero.", drawn
    )


def _choice(result: Result) -> Section:
    rows = [
        [
            own["kind"],
            f"{own['strength']:g}",
            ", ".join(f"{name} {n}" for name, n in own["actions"].items()),
        ]
        for own in result["tool_choice"]
    ]
    tables = [Table(["Kind of query", "Strength", "First call"], rows, 3)]
    if result["destinations"]:
        keys = "error_to_correct", "error_to_other_error", "correct_to_error"
        moves = [
            [f"{d['strength']:g}", *(number(d[key]) for key in keys)]
            for d in result["destinations"]
        ]
        tables.append(Table(["Strength", "Fixed", "Sideways", "Broken"], moves))
    return Section("Whether, not which", tables=tables)


def _held_out(result: Result) -> Section | None:
    rows = [
        [h["tool"], interval(h["shared"]), interval(h["own"]), _band(h["random"])]
        for h in result["held_out"]
    ]
    table = Table(["Held-out tool", "Shared direction", "Its own", "Random directions"], rows)
    note = "The drop in the opener's log-probability, in nats. All directions have one norm."
    return Section("Tools that it never saw", note, tables=[table], brief=True) if rows else None


def _selectivity(result: Result) -> Section | None:
    if not (tenths := result["selectivity"]):
        return None
    note = (
        "Of the queries with no call at strength 0, the share that gain one at "
        f"{tenths[0]['strength']:g}."
    )
    if tenths[-1]["to"] < _POPULAR:
        note += (
            " Every subject here is rare, so this cannot compare rare subjects with popular ones."
        )
    rows = [[f"{t['from']:g} to {t['to']:g}", number(t["rows"]), interval(t)] for t in tenths]
    return Section(
        "New calls by popularity",
        note,
        tables=[Table(["Popularity", "Queries", "New calls"], rows)],
    )


def _agent(result: Result) -> Section | None:
    if not (points := result["agent"]):
        return None

    def pareto(axes: Axes) -> None:
        front = sorted(
            (p["calls"]["value"], p["correct"]["value"]) for p in points if p["on_front"]
        )
        axes.plot(*zip(*front, strict=True), color=NEUTRAL, linewidth=5, label="front")
        groups = itertools.groupby(points, lambda point: point["prompt"])
        for (prompt, own), colour in zip(groups, (ACCENT, GOOD), strict=True):
            for i, p in enumerate(own):
                x, y = p["calls"], p["correct"]
                axes.plot(x["value"], y["value"], "o", color=colour, label=None if i else prompt)
                axes.vlines(x["value"], y["low"], y["high"], colour, alpha=0.4)
                axes.annotate(f" {p['strength']:g}", (x["value"], y["value"]), fontsize=8)
        axes.set(xlabel="Calls a question", ylabel="Accuracy")
        charts.legend(axes)

    rows = [
        [
            f"{p['prompt']} {p['strength']:g}" + ", on the front" * p["on_front"],
            interval(p["correct"]),
            _band(p["correct"]["random"]),
            *(number(p[key]["value"]) for key in ("calls", "errors")),
        ]
        for p in points
    ]
    table = Table(
        ["Prompt and strength", "Accuracy", "Random directions", "Calls", "Tool errors"], rows
    )
    title = "Cost and accuracy" + ": an upper bound" * result["upper_bound"]
    note = "The search corpus was built from the answers." * result["upper_bound"]
    return Section(
        title, note, [Chart("The tools really ran. Labels are strengths.", pareto)], [table], True
    )
