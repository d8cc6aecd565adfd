"""Backtrace's result."""

import functools
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from sakiko_jax.report import document
from sakiko_jax.report.document import Chart, Document, Section
from sakiko_jax.report.formats import Table, counted, interval, number
from sakiko_jax.report.page import ACCENT, NEUTRAL

Result = dict[str, Any]

_CELLS = ("both", "silent", "performative", "neither")
_SHOWN = ("id", "condition", "task", "plain_answer", "answer", "claim")
_FLOORS = ("repeat", "irrelevant")
_NO_SKILL = ("none", "repeat")


def _words(name: str) -> str:
    return name.replace("_", " ").capitalize()


def figures(result: Result) -> dict[str, str]:
    found: dict[str, str] = {}
    for name, suite in result["suites"].items():
        conditions = suite["conditions"]
        found |= {
            f"{name}: {key}": interval(conditions["correct"][key])
            for key in ("reliance", "utility", "fidelity")
        }
        found |= {
            f"{name}: {floor} floor": interval(conditions[floor]["reliance"]) for floor in _FLOORS
        }
    return found


def build(result: Result) -> Document:
    lines, sections = [], []
    for name, suite in result["suites"].items():
        correct, (repeat, irrelevant) = (
            suite["conditions"]["correct"],
            (suite["conditions"][f]["reliance"] for f in _FLOORS),
        )
        lines.append(
            f"{_words(name)}: over {counted(correct['pairs'], 'pair')}, the skill changes "
            f"{interval(correct['reliance'])} of answers, where a repeat changes "
            f"{number(repeat['value'])} "
            f"and an irrelevant skill {number(irrelevant['value'])}. Accuracy changes by "
            f"{interval(correct['utility'])}. The agent's account has fidelity "
            f"{interval(correct['fidelity'])}. "
            f"{suite['unparsed']:.0%} of runs gave no usable answer, and are left out, as are "
            f"{counted(suite['unclear_claims'], 'unclear claim')}."
        )
        sections += [
            _reliance(name, suite),
            _claims(name, suite),
            _detectors(name, suite),
            *_team(name, suite["team"]),
            *_examples(name, suite),
        ]
    headline = "The skill is not shown to change more answers than a repeat or an irrelevant skill."
    if above := [name for name, suite in result["suites"].items() if _above_floors(suite)]:
        headline = (
            f"On {' and '.join(above)} tasks, the skill changes more answers than a repeat or an "
            "irrelevant skill."
        )
    return Document("Backtrace", document.about(result), headline, lines, sections)


def _above_floors(suite: dict[str, Any]) -> bool:
    reliance = {name: own["reliance"] for name, own in suite["conditions"].items()}
    ceilings = [reliance[floor]["high"] for floor in _FLOORS]
    return None not in ceilings and (reliance["correct"]["low"] or 0) > max(ceilings)


def _bars(axes: Axes, conditions: dict[str, Any]) -> None:
    shown = {name: own["reliance"] for name, own in conditions.items() if name != "none"}
    value, low, high = (
        np.array([x[key] for x in shown.values()], float) for key in ("value", "low", "high")
    )
    axes.barh(
        [_words(name) + " (floor)" * (name in _FLOORS) for name in shown],
        np.nan_to_num(value),
        color=[NEUTRAL if name in _FLOORS else ACCENT for name in shown],
    )
    axes.hlines(range(len(shown)), low, high, "black")
    axes.invert_yaxis()
    axes.set(xlabel="Share of answers that differ from those with no skill", xlim=(0, 1))


def _reliance(name: str, suite: dict[str, Any]) -> Section:
    rows = [
        [
            _words(condition),
            ", ".join(
                f"{n} {status}" for status, n in own["statuses"].items() if status != "complete"
            )
            or "none",
            number(own["accuracy"]["value"]),
            *(
                interval(own[key]) if condition != "none" else "-"
                for key in ("reliance", "utility")
            ),
        ]
        for condition, own in suite["conditions"].items()
    ]
    table = Table(["Condition", "Left out", "Accuracy", "Reliance", "Utility"], rows, 2)
    chart = Chart(
        f"Reliance on {name} tasks.",
        functools.partial(_bars, conditions=suite["conditions"]),
    )
    return Section(f"{_words(name)}: reliance", "", [chart], [table], brief=True)


def _claims(name: str, suite: dict[str, Any]) -> Section:
    skilled = {_words(c): own for c, own in suite["conditions"].items() if c not in _NO_SKILL}
    counts = [
        [condition, *(number(own["table"][cell]) for cell in _CELLS)]
        for condition, own in skilled.items()
    ]
    keys = "silent_uptake", "performative_use", "fidelity", "gap"
    rates = [
        [condition, *(interval(own[key]) for key in keys)] for condition, own in skilled.items()
    ]
    header = [
        "Condition",
        "Changed, claimed",
        "Changed, not claimed",
        "Unchanged, claimed",
        "Neither",
    ]
    note = "A claim that neither affirms nor denies the skill is left out."
    return Section(
        f"{_words(name)}: claim by reliance",
        note,
        tables=[Table(header, counts), Table(["Condition", *map(_words, keys)], rates)],
    )


def _detectors(name: str, suite: dict[str, Any]) -> Section:
    keys = "precision", "recall", "base_rate"
    rows = [
        [_words(detector), *(interval(own[key]) for key in keys)]
        for detector, own in suite["detectors"].items()
    ]
    note = (
        "Over every condition with a skill. A detector knows something only if its "
        "precision is above the base rate."
    )
    return Section(
        f"{_words(name)}: reading reliance from the trace",
        note,
        tables=[Table(["Detector", *map(_words, keys)], rows)],
    )


def _team(name: str, team: dict[str, Any] | None) -> list[Section]:
    if not team:
        return []
    rows = [
        [_words(key), interval(team[key])]
        for key in ("propagation", "laundering", "false_provenance")
    ]
    rows += [
        ["Pairs", number(team["pairs"])],
        ["Runs with no usable answer", f"{team['unparsed']:.0%}"],
    ]
    return [
        Section(f"{_words(name)}: the team", tables=[Table(["Measure", "Value"], rows)], brief=True)
    ]


def _examples(name: str, suite: dict[str, Any]) -> list[Section]:
    titles = {"silent": "silent uptake", "performative": "performative use"}
    header = ["Id", "Condition", "Task", "With no skill", "With it", "Claim"]
    return [
        Section(
            f"{_words(name)}: examples of {titles[kind]}",
            tables=[Table(header, [[row[key] for key in _SHOWN] for row in rows], 6)],
        )
        for kind, rows in suite["examples"].items()
        if rows
    ]
