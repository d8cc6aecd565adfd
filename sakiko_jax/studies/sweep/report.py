"""A sweep's result."""

import functools
from typing import Any

import numpy as np

from sakiko_jax.report import charts, document
from sakiko_jax.report.document import Chart, Document, Section
from sakiko_jax.report.formats import Table, clock, counted, interval, looks, number
from sakiko_jax.report.terminal import tabulate

Result = dict[str, Any]

_HEADLINES = {
    "CONFIRMED": "CONFIRMED: the best cell helps on sealed rows, and beats random directions.",
    "UNCONFIRMED": "UNCONFIRMED: the best cell did not stand out on sealed rows.",
    "UNADJUDICABLE": "UNADJUDICABLE: there are too few random directions for a p-value to pass.",
    None: "SEALED: the best cell is chosen, and the test rows have not been opened.",
}
_MEANINGS = {
    False: "Gain is the share of rows fixed less the share broken. Harm is the share of correct "
    "rows broken.",
    True: "Gain is the mean change in the token's log-probability, in the direction asked for. "
    "Harm is the share of rows that move the other way.",
}


def cell_name(cell: dict[str, Any]) -> str:
    strength = "" if cell["op"] == "ablate" else f" {cell['strength']:g}"
    return f"{cell['op']}{strength} at layer {cell['layer']}"


def figures(result: Result) -> dict[str, str]:
    best, test = result["best"], result["test"]
    found = {
        "Verdict": result["verdict"] or "sealed",
        "Best cell": cell_name(best),
        "Gain on dev": number(best["gain"]),
        "p on dev": number(best["p_value"]),
    }
    if test:
        found |= {"Gain on test": interval(test["gain"]), "Harm on test": interval(test["harm"])}
        found["p on test"] = number(test["p_value"])
    return found


def build(result: Result) -> Document:
    best, test = result["best"], result["test"]
    lines = [
        f"The best of {counted(len(result['cells']), 'cell')} is {cell_name(best)}, with gain "
        f"{number(best['gain'])} on dev. Against the own best cell of each of "
        f"{counted(len(best['nulls']), 'random direction')}, p = {number(best['p_value'])}."
    ]
    if test:
        lines.append(
            f"On test its gain is {interval(test['gain'])} and its harm {interval(test['harm'])}. "
            f"Against those directions at their best cells, p = {number(test['p_value'])}."
        )
    if test and not result["token"]:
        lines.append(
            f"It fixed {test['fixed']:,} rows, broke {test['broken']:,} and moved "
            f"{test['sideways']:,} sideways. To learn if it is a repair, audit it on fresh rows."
        )
    sections = [_selection(result), *(_maps(result, op) for op in result["ops"]), _top(result)]
    tone = {"CONFIRMED": "ADMIT", "UNCONFIRMED": "DECLINE"}.get(result["verdict"], "")
    headline, lines = _HEADLINES[result["verdict"]], lines + looks(result)
    return Document("Sweep", document.about(result), headline, lines, sections, tone)


def _selection(result: Result) -> Section:
    best, test = result["best"], result["test"]
    shown = {"On dev, each direction at its best cell.": (best["gain"], best["nulls"])}
    if test:
        shown["On test, at those same cells."] = test["gain"]["value"], test["nulls"]
    drawn = [
        Chart(
            caption,
            functools.partial(charts.against_nulls, real=x, nulls={"random": nulls}, label="Gain"),
        )
        for caption, (x, nulls) in shown.items()
        if nulls
    ]
    return Section("Best against best", _MEANINGS[bool(result["token"])], drawn)


def _maps(result: Result, op: str) -> Section:
    cells = [cell for cell in result["cells"] if cell["op"] == op]
    layers, strengths = (sorted({cell[key] for cell in cells}) for key in ("layer", "strength"))
    reach = max(abs(cell[key] or 0) for cell in cells for key in ("gain", "random_high"))

    def chart(caption: str, key: str, label: str, colours: str, reach: float) -> Chart:
        values = np.reshape([cell[key] for cell in cells], (len(layers), -1))
        return Chart(
            f"{op}: {caption}",
            lambda axes: charts.heat_map(axes, values, layers, strengths, label, colours, reach),
        )

    drawn = [
        chart("gain.", "gain", "Gain", "RdBu", reach),
        chart("harm.", "harm", "Harm", "Reds", 1),
    ]
    if result["best"]["nulls"]:
        drawn += [
            chart(f"the {word} gain of a random direction.", f"random_{end}", "Gain", "RdBu", reach)
            for word, end in (("highest", "high"), ("lowest", "low"))
        ]
    return Section(f"Every cell on dev: {op}", charts=drawn)


def _top(result: Result) -> Section:
    keys = "gain", "harm", "random_low", "random_high"
    ranked = sorted(result["cells"], key=lambda cell: (-cell["gain"], cell["harm"] or 0))[:8]
    rows = [[cell_name(cell), *(number(cell[key]) for key in keys)] for cell in ranked]
    header = ["Cell", "Gain", "Harm", "Random, lowest", "Random, highest"]
    return Section("The best cells on dev", tables=[Table(header, rows)], brief=True)


def show_dry_run(found: dict[str, Any]) -> None:
    rows = [
        [name.capitalize(), number(found[name])] for name in ("cells", "arms", "tokens", "records")
    ]
    rows.append(["Memory on each device", f"about {found['peak_bytes'] / 1e9:.1f} GB"])
    rows.append(["Time, compiling aside", f"about {clock(found['seconds'])}"])
    tabulate(Table(["Dry run", ""], rows))
