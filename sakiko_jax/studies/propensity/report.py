"""The dial's result as a page and a terminal summary."""

import functools
import itertools

import numpy as np
from matplotlib.axes import Axes

from sakiko_jax.report import charts, document
from sakiko_jax.report.document import Chart, Document, Section
from sakiko_jax.report.formats import (
    Table,
    describe_test_set_uses,
    interval,
    marked_if_reused,
    number,
)
from sakiko_jax.report.page import ACCENT, BAD, GOOD, NEUTRAL, SIDEWAYS
from sakiko_jax.stats.intervals import EstimateFields
from sakiko_jax.studies.propensity.choices import CurvePoint, Target
from sakiko_jax.studies.propensity.records import ALL_TOOLS
from sakiko_jax.studies.propensity.result import AgentPoint, DialResult, FinishedResult, value_of

_POPULAR = 1000  # Monthly page views. PopQA's well-known subjects have far more.
_TOLERANCE = 0.1  # Between a requested call rate and a measured one.
_OPENER = "log p(opener)"


def figures(result: DialResult) -> dict[str, str]:
    """The few figures by which dials are compared, as text by title."""
    by_title = {"Layer": str(result["layer"]), "Working range": _working_range(result)}
    if result["stopped_at"] is None:
        by_title["Call rates there"] = _rates_in_working_range(result)
        for target in result["targets"]:
            if rate := target["rate"]:
                by_title[f"Asked {target['target']:g}"] = interval(rate)
    return by_title


def build(result: DialResult) -> Document:
    """The report: the strength for each target, the layer map, and whatever the test measured."""
    layer, sections = result["layer"], [_layer_map(result)]
    if result["stopped_at"] is None:
        rates = _rates_in_working_range(result)
        headline = f"At layer {layer}, the dial sets call rates from {rates} on test."
        makers = _call_rates, _agent, _causal, _tool_choice, _held_out, _selectivity
        sections += [section for make in makers if (section := make(result))]
    else:
        headline = (
            f"SEALED: the dial is at layer {layer}, and the test queries have not been opened."
        )
    lines = [
        f"On dev, calls stay well formed at strengths from {_working_range(result)}.",
        *map(_advice, result["targets"]),
        "Intervals take queries that differ to be independent. If yours are related, such as "
        "rewordings of one question, the intervals are too narrow.",
        *describe_test_set_uses(result),
    ]
    headline = marked_if_reused(headline, result["looks"])
    return Document("Tool-call dial", document.about(result), headline, lines, sections)


def _working_range(result: DialResult) -> str:
    low, high = result["working_range"]
    return f"{low:g} to {high:g}"


def _rates_in_working_range(result: FinishedResult) -> str:
    low, high = result["working_range"]
    curve = result["call_rate"][ALL_TOOLS]
    rates = [value_of(point) for point in curve if low <= point["strength"] <= high]
    return f"{min(rates):.2f} to {max(rates):.2f}"


def _advice(target: Target) -> str:
    """Which strength to use for a target, or that it was missed."""
    asked, strength = target["target"], target["strength"]
    if strength is None:
        return f"No strength in that range gives a call rate of {asked:g}."
    rates: dict[str, EstimateFields] = {}
    if calibrated := target.get("calibrated"):  # Some stored runs have none.
        rates[f"on {number(calibrated['rows'])} train and dev queries"] = calibrated
    if tested := target.get("rate"):
        rates["on test"] = tested
    missed = any(round(abs(value_of(rate) - asked), 9) > _TOLERANCE for rate in rates.values())
    advice = (
        f"Strength {strength:.3g}, solved for a call rate of {asked:g}, misses."
        if missed
        else f"For a call rate of {asked:g}, use strength {strength:.3g}."
    )
    evidence = ", and ".join(f"{interval(rate)} {where}" for where, rate in rates.items())
    return f"{advice} It gives {evidence}." if evidence else advice


def _layer_map(result: DialResult) -> Section:
    responses, strengths = result["map"]["layers"], result["map"]["strengths"]
    layers = [response["layer"] for response in responses]
    means = np.array([response["mean"] for response in responses])
    change = means - means[:, [strengths.index(0)]]

    def draw_change(axes: Axes) -> None:
        # It can fall without bound but rise only to zero, so a linear scale hides the rises.
        charts.heat_map(axes, change, layers, strengths, "Nats", linear_to=1)

    def draw_quality(axes: Axes) -> None:
        for label, values, colour in (
            ("monotonicity", [response["monotonicity"] for response in responses], ACCENT),
            ("range", [response["range"] for response in responses], SIDEWAYS),
        ):
            axes.plot(layers, values, "o-", color=colour, label=label, markersize=3.5)
        axes.axvline(result["layer"], color="black", linestyle=":", label="chosen")
        axes.set(xlabel="Layer")
        axes.locator_params("x", integer=True)
        charts.legend(axes)

    drawn = [
        Chart(
            "Change in the opener's log-probability, on dev. Past 1 nat the scale is logarithmic.",
            draw_change,
        ),
        Chart(
            "Rank correlation with strength, and the range of the opener's probability.",
            draw_quality,
        ),
    ]
    return Section("Which layer", charts=drawn)


def _call_rates(result: FinishedResult) -> Section:
    with_all_tools, *with_each_alone = (
        _curve_chart(f"Generated call rate: {harness}.", curve, "Call rate")
        for harness, curve in result["call_rate"].items()
    )
    well_formed = _curve_chart(
        "Of the calls, the share that are well formed.", result["well_formed"], "Well formed"
    )
    rows = [
        [f"{rate['strength']:g}", interval(rate), _span(rate["random"]), number(formed["value"])]
        for rate, formed in zip(result["call_rate"][ALL_TOOLS], result["well_formed"], strict=True)
    ]
    table = Table(["Strength", "Call rate", "Random directions", "Well formed"], rows)
    drawn = [with_all_tools, well_formed, *with_each_alone]
    return Section("Call rate on test", charts=drawn, tables=[table], brief=True)


def _agent(result: FinishedResult) -> Section | None:
    if not (points := result["agent"]):
        return None
    rows = [
        [
            f"{point['prompt']} {point['strength']:g}"
            + (", on the front" if point["on_front"] else ""),
            interval(point["correct"]),
            _span(point["correct"]["random"]),
            number(point["calls"]["value"]),
            number(point["errors"]["value"]),
        ]
        for point in points
    ]
    header = ["Prompt and strength", "Accuracy", "Random directions", "Calls", "Tool errors"]
    title, note = "Cost and accuracy", ""
    if result["upper_bound"]:
        title, note = f"{title}: an upper bound", "The search corpus was built from the answers."
    draw = functools.partial(_draw_front, points=points)
    chart = Chart("The tools really ran. Labels are strengths.", draw)
    return Section(title, note, [chart], [Table(header, rows)], brief=True)


def _draw_front(axes: Axes, points: list[AgentPoint]) -> None:
    def place(point: AgentPoint) -> tuple[float, float]:
        return value_of(point["calls"]), value_of(point["correct"])

    front = sorted(place(point) for point in points if point["on_front"])
    axes.plot(*zip(*front, strict=True), color=NEUTRAL, linewidth=5, label="front")
    by_prompt = itertools.groupby(points, lambda point: point["prompt"])
    for (prompt, of_prompt), colour in zip(by_prompt, (ACCENT, GOOD), strict=True):
        for i, point in enumerate(of_prompt):
            calls, accuracy = place(point)
            low, high = np.array([point["correct"]["low"], point["correct"]["high"]], float)
            axes.plot(calls, accuracy, "o", color=colour, label=None if i else prompt)
            axes.vlines(calls, low, high, colour, alpha=0.4)
            axes.annotate(f" {point['strength']:g}", (calls, accuracy), fontsize=8)
    axes.set(xlabel="Calls a question", ylabel="Accuracy")
    charts.legend(axes)


def _causal(result: FinishedResult) -> Section:
    opener = result["opener"]

    def draw_clamp(axes: Axes) -> None:
        ablated = value_of(opener["ablate"][0])
        axes.plot(0, ablated, "x", color=BAD, markersize=9, label="ablated", zorder=3)
        _draw_curve(axes, opener["clamp"], "Projection, clamped", _OPENER)

    drawn = [
        _curve_chart("Adding the direction.", opener["add"], _OPENER),
        Chart("Clamping it.", draw_clamp),
    ]
    return Section(
        "Add, clamp and ablate", "Ablation should lie on the clamp curve, at zero.", drawn
    )


def _tool_choice(result: FinishedResult) -> Section:
    rows = [
        [
            choice["kind"],
            f"{choice['strength']:g}",
            ", ".join(f"{action} {count}" for action, count in choice["actions"].items()),
        ]
        for choice in result["tool_choice"]
    ]
    tables = [Table(["Kind of query", "Strength", "First call"], rows, labels=3)]
    if result["destinations"]:
        rows = [
            [
                f"{moves['strength']:g}",
                number(moves["error_to_correct"]),
                number(moves["error_to_other_error"]),
                number(moves["correct_to_error"]),
            ]
            for moves in result["destinations"]
        ]
        tables.append(Table(["Strength", "Fixed", "Sideways", "Broken"], rows))
    return Section("Whether, not which", tables=tables)


def _held_out(result: FinishedResult) -> Section | None:
    rows = [
        [drop["tool"], interval(drop["shared"]), interval(drop["own"]), _span(drop["random"])]
        for drop in result["held_out"]
    ]
    table = Table(["Held-out tool", "Shared direction", "Its own", "Random directions"], rows)
    note = "The drop in the opener's log-probability, in nats. All directions have one norm."
    return Section("Tools that it never saw", note, tables=[table], brief=True) if rows else None


def _selectivity(result: FinishedResult) -> Section | None:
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
    rows = [
        [f"{tenth['from']:g} to {tenth['to']:g}", number(tenth["rows"]), interval(tenth)]
        for tenth in tenths
    ]
    table = Table(["Popularity", "Queries", "New calls"], rows)
    return Section("New calls by popularity", note, tables=[table])


def _curve_chart(caption: str, curve: list[CurvePoint], y_label: str) -> Chart:
    return Chart(caption, lambda axes: _draw_curve(axes, curve, "Strength", y_label))


def _draw_curve(axes: Axes, curve: list[CurvePoint], x_label: str, y_label: str) -> None:
    spans = {point["strength"]: point["random"] for point in curve if point["random"]}
    charts.band(axes, list(spans), list(spans.values()))
    charts.curve(axes, [point["strength"] for point in curve], curve, "real")
    axes.set(xlabel=x_label, ylabel=y_label)
    charts.legend(axes)


def _span(ends: list[float] | None) -> str:
    """The random directions' range, or one number if both of its ends print alike."""
    return " to ".join(dict.fromkeys(f"{end:.3f}" for end in ends)) if ends else "-"
