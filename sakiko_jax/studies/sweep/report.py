"""A sweep's result as a page and a terminal summary, and its dry run as a table."""

import functools
from collections.abc import Sequence

import numpy as np

from sakiko_jax.report import charts, document
from sakiko_jax.report.document import Chart, Document, Section
from sakiko_jax.report.formats import (
    Table,
    clock,
    counted,
    describe_groups,
    describe_test_set_uses,
    interval,
    marked_if_reused,
    number,
)
from sakiko_jax.report.terminal import tabulate
from sakiko_jax.studies.sweep.cost import Cost
from sakiko_jax.studies.sweep.result import CellResult, SweepResult, Verdict

_HEADLINES: dict[Verdict | None, str] = {
    "CONFIRMED": "CONFIRMED: the best cell helps on sealed rows, and beats random directions.",
    "UNCONFIRMED": "UNCONFIRMED: the best cell did not stand out on sealed rows.",
    "UNADJUDICABLE": "UNADJUDICABLE: there are too few random directions for a p-value to pass.",
    None: "SEALED: the best cell is chosen, and the test rows have not been opened.",
}
_TONES: dict[Verdict | None, str] = {"CONFIRMED": "ADMIT", "UNCONFIRMED": "DECLINE"}
_DECISION_TERMS = (
    "Gain is the share of rows fixed less the share broken. Harm is the share of correct rows "
    "broken."
)
_TOKEN_TERMS = (
    "Gain is the mean change in the token's log-probability, in the direction asked for. "
    "Harm is the share of rows that move the other way."
)
_TOP_CELLS = 8


def figures(result: SweepResult) -> dict[str, str]:
    """The few figures by which sweeps are compared, as text by title."""
    best, test = result["best"], result["test"]
    by_title = {
        "Verdict": (result["verdict"] or "sealed") + ", exploratory" * (result["looks"] > 1),
        "Best cell": _cell_name(best),
        "Gain on dev": number(best["gain"]),
        "p on dev": number(best["p_value"]),
    }
    if test:
        by_title["Gain on test"] = interval(test["gain"])
        by_title["Harm on test"] = interval(test["harm"])
        by_title["p on test"] = number(test["p_value"])
    return by_title


def build(result: SweepResult) -> Document:
    """The report: the verdict, best against best, each op's heat maps, and the top cells."""
    best, test = result["best"], result["test"]
    lines = [
        f"The best of {counted(len(result['cells']), 'cell')} is {_cell_name(best)}, with gain "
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
    sections = [
        _best_against_best(result),
        *(_heat_maps(result, op) for op in result["ops"]),
        _top_cells(result),
    ]
    headline = marked_if_reused(_HEADLINES[result["verdict"]], result["looks"])
    tone = _TONES.get(result["verdict"], "")
    if test and "groups" in test:
        lines += describe_groups(test["groups"], result["split_sizes"]["test"])
    lines += describe_test_set_uses(result)
    return Document("Sweep", document.about(result), headline, lines, sections, tone)


def show_cost(cost: Cost) -> None:
    """Prints a dry run's figures in the terminal."""
    rows = [
        ["Cells", number(cost["cells"])],
        ["Arms", number(cost["arms"])],
        ["Tokens", number(cost["tokens"])],
        ["Records", number(cost["records"])],
        ["Memory on each device", f"about {cost['peak_bytes'] / 1e9:.1f} GB"],
        ["Time, compiling aside", f"about {clock(cost['seconds'])}"],
    ]
    tabulate(Table(["Dry run", ""], rows))


def _cell_name(cell: CellResult) -> str:
    strength = "" if cell["op"] == "ablate" else f" {cell['strength']:g}"
    return f"{cell['op']}{strength} at layer {cell['layer']}"


def _best_against_best(result: SweepResult) -> Section:
    def histogram(caption: str, gain: float, nulls: list[float]) -> Chart:
        draw = functools.partial(
            charts.against_nulls, real=gain, nulls={"random": nulls}, label="Gain"
        )
        return Chart(caption, draw)

    best, test, drawn = result["best"], result["test"], []
    if best["nulls"]:
        caption = "On dev, each direction at its best cell."
        drawn.append(histogram(caption, best["gain"], best["nulls"]))
    if test and test["nulls"] and (gain := test["gain"]["value"]) is not None:
        drawn.append(histogram("On test, at those same cells.", gain, test["nulls"]))
    return Section("Best against best", _TOKEN_TERMS if result["token"] else _DECISION_TERMS, drawn)


def _heat_maps(result: SweepResult, op: str) -> Section:
    cells = [cell for cell in result["cells"] if cell["op"] == op]
    layers = sorted({cell["layer"] for cell in cells})
    strengths = sorted({cell["strength"] for cell in cells})
    gains = [cell["gain"] for cell in cells]
    highs = [cell["random_high"] for cell in cells]
    lows = [cell["random_low"] for cell in cells]
    # One colour scale for all the maps of gain, so that they can be compared by eye.
    gain_scale = "Gain", "RdBu", max(abs(gain or 0) for gain in [*gains, *highs])

    def heat_map(
        caption: str, values: Sequence[float | None], label: str, colours: str, reach: float
    ) -> Chart:
        table = np.array(values, float).reshape(len(layers), -1)
        return Chart(
            f"{op}: {caption}",
            lambda axes: charts.heat_map(axes, table, layers, strengths, label, colours, reach),
        )

    drawn = [
        heat_map("gain.", gains, *gain_scale),
        heat_map("harm.", [cell["harm"] for cell in cells], "Harm", "Reds", 1),
    ]
    if result["best"]["nulls"]:
        drawn.append(heat_map("the highest gain of a random direction.", highs, *gain_scale))
        drawn.append(heat_map("the lowest gain of a random direction.", lows, *gain_scale))
    return Section(f"Every cell on dev: {op}", charts=drawn)


def _top_cells(result: SweepResult) -> Section:
    ranked = sorted(result["cells"], key=lambda cell: (-cell["gain"], cell["harm"] or 0))
    rows = [
        [
            _cell_name(cell),
            number(cell["gain"]),
            number(cell["harm"]),
            number(cell["random_low"]),
            number(cell["random_high"]),
        ]
        for cell in ranked[:_TOP_CELLS]
    ]
    header = ["Cell", "Gain", "Harm", "Random, lowest", "Random, highest"]
    return Section("The best cells on dev", tables=[Table(header, rows)], brief=True)
