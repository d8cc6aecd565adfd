"""The monitor's result."""

import functools
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from sakiko_jax.report import charts, document
from sakiko_jax.report.document import Chart, Document, Section
from sakiko_jax.report.formats import Table, counted, interval, looks, number
from sakiko_jax.report.page import BAD, GOOD, NEUTRAL, SIDEWAYS

Result = dict[str, Any]

_PROBES = {
    "sae": "SAE latents",
    "raw": "Raw residual",
    "opener": "Opener probability",
    "majority": "Majority class",
}
_METRICS = {
    "auroc": "AUROC",
    "macro_f1": "Macro-F1",
    "accuracy": "Accuracy",
    "calibration_error": "ECE",
}
_FEW_ROWS = 30
_TIERS = {"low": GOOD, "medium": SIDEWAYS, "high": BAD}


def figures(result: Result) -> dict[str, str]:
    return {
        f"{task.capitalize()} AUROC on {split}: {_PROBES[name]}": interval(probe["auroc"])
        for split, tasks in result.get("scores", {}).items()
        for task, found in tasks.items()
        for name, probe in (found["probes"].items() if found else ())
        if name != "majority"
    }


def build(result: Result) -> Document:
    headline, lines = "SEALED: the probes are fitted, and the test rows have not been opened.", []
    sections = [
        _autoencoders(result),
        *(_features(task, own) for task, own in result["tasks"].items()),
    ]
    if not result["stopped_at"]:
        need = result["scores"]["test"]["need"]["probes"]
        headline = (
            "On test, the SAE probe tells whether a tool is needed with AUROC "
            f"{interval(need['sae']['auroc'])}."
        )
        lines = [_against(name, need[name]["sae_lead"]) for name in ("raw", "opener")]
        if (rows := result["split_sizes"]["test"]) < _FEW_ROWS:
            lines.append(f"With only {counted(rows, 'test row')}, the intervals are too narrow.")
        if elsewhere := result["scores"].get("transfer"):
            auroc = elsewhere["need"]["probes"]["sae"]["auroc"]
            lines.append(f"Frozen, on the other data set, its AUROC is {interval(auroc)}.")
        lines.append("Labels are the next actions in the log, which are gold only if the log is.")
        lines.append(
            (
                "It flags {high_risk:,} test rows as high-risk calls and {uncertain:,} as "
                "uncertain."
            ).format(**result["flags"])
        )
        scored = [
            _scores(s, task, own)
            for s, tasks in result["scores"].items()
            for task, own in tasks.items()
            if own
        ]
        sections = [
            *scored,
            _timelines(result),
            *_outcomes(result["outcomes"]),
            _ablation(result["ablation"]),
            *sections,
        ]
    if "risk" not in result["tasks"]:
        lines.append("There is no risk probe: the train rows' tools are not of two or more tiers.")
    if result["unmatched_tools"]:
        lines.append(
            "No risk rule matches these tools, so the risk probe leaves them out: "
            f"{', '.join(result['unmatched_tools'])}."
        )
    return Document(
        "Pre-action monitor",
        document.about(result),
        headline,
        lines + looks(result),
        sections,
    )


def _against(name: str, lead: dict[str, Any]) -> str:
    if lead["value"] is None:
        return f"With one class in test, it cannot be compared with the {_PROBES[name].lower()}."
    verb = (
        "beats" if lead["low"] > 0 else "loses to" if lead["high"] < 0 else "is not told apart from"
    )
    return f"It {verb} the {_PROBES[name].lower()}: the difference is {interval(lead)}."


def _scores(split: str, task: str, found: dict[str, Any]) -> Section:
    rows = [
        [
            _PROBES[name],
            *(interval(probe[key]) for key in ("auroc", "macro_f1")),
            *(number(probe[key]["value"]) for key in ("accuracy", "calibration_error")),
        ]
        for name, probe in found["probes"].items()
    ]
    names = ("without a call", "with one") if task == "need" else _TIERS
    classes = ", ".join(f"{n:,} {name}" for n, name in zip(found["classes"], names, strict=False))
    note = f"{counted(found['rows'], 'row')}: {classes}. Intervals resample whole groups."
    note += " ECE is the expected calibration error."
    return Section(
        f"Tool {task}, on {split}",
        note,
        tables=[Table(["Probe", *_METRICS.values()], rows)],
        brief=True,
    )


def _timeline(axes: Axes, line: dict[str, Any]) -> None:
    turns, needed = np.array(line["turn"]), np.array(line["needed"], bool)
    axes.plot(turns, line["p_tool"], color=NEUTRAL, zorder=1)
    axes.axhline(0.5, color=NEUTRAL, linestyle=":")
    for tier, colour in _TIERS.items():
        own = np.array([risk == tier for risk in line["risk"]])
        axes.scatter(turns[own], np.array(line["p_tool"])[own], color=colour, label=f"{tier} risk")
    truth = [[*_TIERS.values(), "black"][tier] for tier in np.array(line["tier"])[needed]]
    axes.scatter(turns[needed], np.full(needed.sum(), 1.08), color=truth or None, marker="v")
    axes.set(xlabel="Assistant turn", ylabel="p(tool needed)", ylim=(-0.05, 1.15))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    charts.legend(axes)


def _timelines(result: Result) -> Section:
    drawn = [
        Chart(f"Trajectory {x['trajectory']}.", functools.partial(_timeline, line=x))
        for x in result["timelines"]
    ]
    return Section(
        "Timelines", "Triangles mark the log's calls, in the colour of their tier.", drawn
    )


def _outcomes(found: dict[str, Any] | None) -> list[Section]:
    if not found:
        return []
    rows = [
        [name.replace("_", " ").capitalize(), number(x["rows"]), interval(x["probe_right"])]
        for name, x in found["kinds"].items()
    ]
    note = (
        f"The share of {counted(found['episodes'], 'episode')} with every turn right is "
        f"{interval(found['episode_success'])}."
    )
    if found["first_failing_turn"]:
        note += f" The median first failing turn is {found['first_failing_turn']:g}."
    table = Table(["Outcome", "Rows", "Share that the probe gets right"], rows)
    return [
        Section("What the model did, against what was required", note, tables=[table], brief=True)
    ]


def _ablation(found: dict[str, list]) -> Section:
    rows = []
    for place, (top, *others) in ((place, sets) for place, sets in found.items() if sets):
        keys = "flips", "change", "fixed", "broken"
        rows.append([f"In the {place}: top", *(number(top[k]) if k in top else "-" for k in keys)])
        if others:
            ends = [
                [number(end(x[k] for x in others)) for end in (min, max)] if k in top else ["-"]
                for k in keys
            ]
            rows.append([f"In the {place}: {len(others)} random sets", *map(" to ".join, ends)])
    note = (
        "In the model, the features' decoder directions are removed, and the opener's "
        "probability is read."
    )
    return Section(
        "Ablation",
        note,
        tables=[Table(["Features", "Flips", "Mean |Δp|", "Fixed", "Broken"], rows)],
        brief=True,
    )


def _autoencoders(result: Result) -> Section:
    shares = {task: {x["layer"]: x for x in own["layers"]} for task, own in result["tasks"].items()}
    rows = [
        [str(x["layer"]), number(x["explained_variance"]), number(x["dead"])]
        + [
            f"{own[x['layer']]['features']} ({own[x['layer']]['importance']:.0%})"
            for own in shares.values()
        ]
        for x in result["autoencoders"]
    ]
    header = [
        "Layer",
        "Variance explained on dev",
        "Dead latents",
        *(f"{task.capitalize()} features (weight)" for task in shares),
    ]
    return Section("Autoencoders, and where the features lie", tables=[Table(header, rows)])


def _features(task: str, found: dict[str, Any]) -> Section:
    rows = [
        [
            f"{x['layer']}/{x['latent']}",
            x.get("name", "-"),
            "\n\n".join(x["contexts"]),
            number(x["importance"]),
        ]
        for x in found["top"]
    ]
    header = [
        "Layer/latent",
        "Name (model-labelled)",
        "How its top train contexts end",
        "Importance",
    ]
    return Section(f"Top features for tool {task}", tables=[Table(header, rows, 3)])
