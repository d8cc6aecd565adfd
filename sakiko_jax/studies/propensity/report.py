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
from sakiko_jax.studies.propensity import words
from sakiko_jax.studies.propensity.choices import CurvePoint
from sakiko_jax.studies.propensity.records import ALL_TOOLS
from sakiko_jax.studies.propensity.result import AgentPoint, DialResult, FinishedResult, value_of
from sakiko_jax.studies.propensity.targeting import Gap

_GAPS = ("Gap", "Threshold's gap")
_OPENER = "log p(opener)"


def figures(result: DialResult) -> dict[str, str]:
    """The few figures by which dials are compared, as text by title."""
    by_title = {"Layer": str(result["layer"]), "Working range": words.working_range(result)}
    if result["stopped_at"] is None:
        by_title["Call rates there"] = "{:.2f} to {:.2f}".format(*words.reach(result))
        for target in result["targets"]:
            if rate := target["rate"]:
                by_title[f"Asked {target['target']:g}"] = interval(rate)
    return by_title


def build(result: DialResult) -> Document:
    """The report: the strength for each target, whatever the test measured, and the layer map."""
    sections = []
    if result["stopped_at"] is None:
        makers = _call_rates, _targeting, _selectivity, _agent, _causal, _tool_choice, _held_out
        sections = [section for make in makers if (section := make(result))]
    headline = marked_if_reused(words.headline(result), result["looks"])
    lines = [*words.lines(result), *describe_test_set_uses(result)]
    sections.append(_layer_map(result))
    return Document("Tool-call dial", document.about(result), headline, lines, sections)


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


def _targeting(result: FinishedResult) -> Section | None:
    drawn, tables = [], []
    for name, contrast in result.get("targeting", {}).items():
        if not (gaps := contrast["gaps"]):
            continue
        first, second = words.SIDES[name]
        caption = f"The call rate on {first}, less that on {second}."
        drawn.append(Chart(caption, functools.partial(_draw_gaps, gaps=gaps)))
        sizes = zip(words.SIDES[name], contrast["rows"], strict=True)
        sides = [f"On {rows:,} {side}" for side, rows in sizes]
        tables.append(Table(["Strength", "Call rate", *sides, *_GAPS], _gap_rows(gaps)))
        if changes := contrast["changes"]:
            header = ["Changes only", "Call rate", f"On {first}", f"On {second}", *_GAPS]
            tables.append(Table(header, _gap_rows(changes)))
    note = (
        "Calling at random has no gap. The threshold makes as many calls as the dial, on the "
        "queries where the unedited model is likeliest to open one. Unanswered queries are those "
        "that the model gets wrong with no tools, and rare subjects the less popular half. "
        "Changes are among the queries that a strength could move: above zero, those with no call "
        "unedited, and below zero, those with one."
    )
    return Section("Where the calls go", note, drawn, tables, brief=True) if tables else None


def _gap_rows(gaps: list[Gap]) -> list[list[str]]:
    return [
        [
            f"{x['strength']:g}" if x["op"] == "add" else "Ablated",
            *map(number, (x["rate"], x["first"], x["second"])),
            *map(interval, (x["gap"], x["opener_gap"])),
        ]
        for x in gaps
    ]


def _draw_gaps(axes: Axes, gaps: list[Gap]) -> None:
    added = sorted((x for x in gaps if x["op"] == "add"), key=lambda x: x["rate"])
    rates = [x["rate"] for x in added]
    charts.curve(axes, rates, [x["gap"] for x in added], "dial")
    charts.curve(axes, rates, [x["opener_gap"] for x in added], "threshold", SIDEWAYS)
    axes.axhline(0, color=NEUTRAL, label="at random")
    axes.set(xlabel="Call rate", ylabel="Gap")
    charts.legend(axes)


def _causal(result: FinishedResult) -> Section:
    def clamp_chart(caption: str, by_op: dict[str, list[CurvePoint]], y_label: str) -> Chart:
        def draw(axes: Axes) -> None:
            ablated = value_of(by_op["ablate"][0])
            axes.plot(0, ablated, "x", color=BAD, markersize=9, label="ablated", zorder=3)
            _draw_curve(axes, by_op["clamp"], "Projection, clamped", y_label)

        return Chart(caption, draw)

    drawn = [
        _curve_chart("Adding the direction.", result["opener"]["add"], _OPENER),
        clamp_chart("Clamping it.", result["opener"], _OPENER),
    ]
    tables = []
    if rates := result.get("causal_call_rate"):
        drawn.append(
            clamp_chart("Clamping it: the call rate in whole replies.", rates, "Call rate")
        )
        named = [(f"{point['strength']:.3g}", point) for point in rates["clamp"]]
        rows = [
            [name, interval(point), _span(point["random"])]
            for name, point in [*named, ("Ablated", rates["ablate"][0])]
        ]
        tables.append(Table(["Projection, clamped", "Call rate", "Random directions"], rows))
    note = (
        "Clamping sets the activations' projection on the direction to one value, and ablation "
        "removes it. So ablation should lie on the clamp curve, at zero."
    )
    return Section("Add, clamp and ablate", note, drawn, tables)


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
    if not (tenths := result.get("selectivity_by_strength") or result["selectivity"]):
        return None
    note = "Of the queries with no call at strength 0, the share that gain one."
    note += f" {words.ALL_RARE}" * words.are_all_rare(result)
    by_strength = {x: list(part) for x, part in itertools.groupby(tenths, lambda t: t["strength"])}
    rows = [
        [
            f"{same[0]['from']:,.10g} to {same[0]['to']:,.10g}",
            number(same[0]["rows"]),
            *map(interval, same),
        ]
        for same in zip(*by_strength.values(), strict=True)
    ]
    table = Table(["Popularity", "Queries", *(f"At {x:g}" for x in by_strength)], rows)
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
