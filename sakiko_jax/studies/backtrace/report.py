"""Backtrace's result as a page, a summary in the terminal, and figures to compare runs by."""

import functools

import numpy as np
from matplotlib.axes import Axes

from sakiko_jax.report.document import Chart, Document, Section, about
from sakiko_jax.report.formats import Table, interval, number
from sakiko_jax.report.page import ACCENT, NEUTRAL
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import Report
from sakiko_jax.studies.backtrace import words
from sakiko_jax.studies.backtrace.result import BacktraceResult, Condition, Example, Suite, Team
from sakiko_jax.studies.backtrace.skills import CORRECT, FLOORS, NO_SKILL, REPEAT
from sakiko_jax.studies.replies import COMPLETE

_EXAMPLE_TITLES = {"silent": "silent uptake", "performative": "performative use"}


def report(folder: RunFolder, result: BacktraceResult) -> Report:
    """The report on a run. It needs only the result."""
    suites = result["suites"]
    lines = words.lines(suites)
    sections = [section for name, suite in suites.items() for section in _sections(name, suite)]
    document = Document("Backtrace", about(result), words.headline(suites), lines, sections)
    return Report(document.html, document.show, lambda: _figures(suites))


def _figures(suites: dict[str, Suite]) -> dict[str, str]:
    figures = {}
    for name, suite in suites.items():
        conditions = suite["conditions"]
        for key in ("reliance", "utility", "fidelity"):
            figures[f"{name}: {key}"] = interval(conditions[CORRECT][key])
        for floor in FLOORS:
            figures[f"{name}: {floor} floor"] = interval(conditions[floor]["reliance"])
    return figures


def _sections(name: str, suite: Suite) -> list[Section]:
    sections = [
        _reliance(name, suite["conditions"]),
        _claims(name, suite["conditions"]),
        _detectors(name, suite),
    ]
    if suite["team"]:
        sections.append(_team(name, suite["team"]))
    sections += [_examples(name, kind, rows) for kind, rows in suite["examples"].items() if rows]
    return sections


def _reliance(suite_name: str, conditions: dict[str, Condition]) -> Section:
    rows = []
    for name, condition in conditions.items():
        statuses = condition["statuses"].items()
        left_out = ", ".join(f"{n} {status}" for status, n in statuses if status != COMPLETE)
        accuracy = number(condition["accuracy"]["value"])
        changes = [interval(condition["reliance"]), interval(condition["utility"])]
        if name == NO_SKILL:
            changes = ["-", "-"]
        rows.append([_title(name), left_out or "none", accuracy, *changes])
    table = Table(["Condition", "Left out", "Accuracy", "Reliance", "Utility"], rows, 2)
    draw = functools.partial(_draw_reliance, conditions=conditions)
    chart = Chart(f"Reliance on {suite_name} tasks.", draw)
    note = (
        "Reliance is the share of answers that differ from those with no skill, and utility the "
        "change in accuracy. A name swap is the skill under a wrong name, and a content swap is "
        "another procedure under its name."
    )
    return Section(f"{_title(suite_name)}: reliance", note, [chart], [table], brief=True)


def _draw_reliance(axes: Axes, conditions: dict[str, Condition]) -> None:
    names = [name for name in conditions if name != NO_SKILL]
    estimates = [conditions[name]["reliance"] for name in names]
    value, low, high = np.array([(x["value"], x["low"], x["high"]) for x in estimates], float).T
    axes.barh(
        [f"{_title(name)} (floor)" if name in FLOORS else _title(name) for name in names],
        np.nan_to_num(value),
        color=[NEUTRAL if name in FLOORS else ACCENT for name in names],
    )
    axes.hlines(range(len(names)), low, high, "black")
    axes.invert_yaxis()
    axes.set(xlabel="Share of answers that differ from those with no skill", xlim=(0, 1))


def _claims(suite_name: str, conditions: dict[str, Condition]) -> Section:
    counts = Table(
        ["Condition", "Changed, claimed", "Changed, not claimed", "Unchanged, claimed", "Neither"],
        [],
    )
    rates = Table(["Condition", "Silent uptake", "Performative use", "Fidelity", "Gap"], [])
    for name, condition in conditions.items():
        if name in (NO_SKILL, REPEAT):
            continue
        cells = [condition["table"][key] for key in ("both", "silent", "performative", "neither")]
        counts.rows.append([_title(name), *map(number, cells)])
        shares = [condition[k] for k in ("silent_uptake", "performative_use", "fidelity", "gap")]
        rates.rows.append([_title(name), *map(interval, shares)])
    note = (
        "Silent uptake is the share of changed answers with no claim, and performative use the "
        "share of claims with no change. Fidelity is the F1 of claims against changes, and the gap "
        "is how often they disagree. A claim that neither affirms nor denies the skill is left out."
    )
    return Section(f"{_title(suite_name)}: claim by reliance", note, tables=[counts, rates])


def _detectors(suite_name: str, suite: Suite) -> Section:
    rows = [
        [_title(name), *(interval(scores[key]) for key in ("precision", "recall", "base_rate"))]
        for name, scores in suite["detectors"].items()
    ]
    note = (
        "Over every condition with a skill. A detector knows something only if its "
        "precision is above the base rate."
    )
    table = Table(["Detector", "Precision", "Recall", "Base rate"], rows)
    return Section(f"{_title(suite_name)}: reading reliance from the trace", note, tables=[table])


def _team(suite_name: str, team: Team) -> Section:
    rows = [
        ["Propagation", interval(team["propagation"])],
        ["Laundering", interval(team["laundering"])],
        ["False provenance", interval(team["false_provenance"])],
        *(
            [f"The {role} names skill and holder", interval(share)]
            for role, share in team.get("survival", {}).items()
        ),
        ["Pairs", number(team["pairs"])],
        ["Runs with no usable answer", f"{team['unparsed']:.0%}"],
    ]
    table = Table(["Measure", "Value"], rows)
    note = (
        "Propagation is the share of tasks where the skill changes the team's answer, and "
        "laundering the share where it does so and the team cannot name both skill and holder. "
        "False provenance is the share of runs with no skill in which the team claims one."
    )
    return Section(f"{_title(suite_name)}: the team", note, tables=[table], brief=True)


def _examples(suite_name: str, kind: str, examples: list[Example]) -> Section:
    header = ["Id", "Condition", "Task", "With no skill", "With it", "Claim"]
    rows = [
        [x["id"], x["condition"], x["task"], x["plain_answer"], x["answer"], x["claim"]]
        for x in examples
    ]
    title = f"{_title(suite_name)}: examples of {_EXAMPLE_TITLES[kind]}"
    return Section(title, tables=[Table(header, rows, len(header))])


def _title(name: str) -> str:
    return name.replace("_", " ").capitalize()
