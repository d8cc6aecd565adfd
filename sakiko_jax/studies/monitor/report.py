"""The monitor's result as a page, a summary in the terminal, and figures to compare runs by."""

import functools
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from sakiko_jax.report import charts
from sakiko_jax.report.document import Chart, Document, Section, about
from sakiko_jax.report.formats import (
    Table,
    counted,
    describe_groups,
    describe_test_set_uses,
    interval,
    marked_if_reused,
    number,
)
from sakiko_jax.report.page import BAD, GOOD, NEUTRAL, SIDEWAYS
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.stats.bootstrap import EstimateFields
from sakiko_jax.studies import Report
from sakiko_jax.studies.monitor.config import TRANSFER
from sakiko_jax.studies.monitor.explanation import TopFeature
from sakiko_jax.studies.monitor.probing import TASKS
from sakiko_jax.studies.monitor.result import (
    Ablations,
    Developed,
    Finished,
    MonitorResult,
    Outcomes,
    ProbeScores,
    TaskScores,
    Timeline,
)

_PROBE_TITLES = {
    "sae": "SAE latents",
    "raw": "Raw residual",
    "opener": "Opener probability",
    "majority": "Majority class",
}
_TIER_COLOURS = {"low": GOOD, "medium": SIDEWAYS, "high": BAD}
_CLASS_NAMES = {"need": ("without a call", "with one"), "risk": tuple(_TIER_COLOURS)}


def report(folder: RunFolder, result: MonitorResult) -> Report:
    """The report on a run. It needs only the result."""
    if result["stopped_at"] is None:
        auroc = interval(_need_probes(result, "test")["sae"]["auroc"])
        headline = f"On test, the SAE probe tells whether a tool is needed with AUROC {auroc}."
        lines, sections, figures = _test_lines(result), _test_sections(result), _figures(result)
    else:
        headline = "SEALED: the probes are fitted, and the test rows have not been opened."
        lines, sections, figures = [], [], {}
    lines += _risk_lines(result) + describe_test_set_uses(result)
    sections.append(_autoencoders(result))
    sections += [_top_features(task, fitted["top"]) for task, fitted in result["tasks"].items()]
    headline = marked_if_reused(headline, result["looks"])
    document = Document("Pre-action monitor", about(result), headline, lines, sections)
    return Report(document.html, document.show, lambda: figures)


def _scored(result: Finished) -> list[tuple[str, str, TaskScores]]:
    """Each split and task that has scores, with them."""
    return [
        (split, task, scores)
        for split, by_task in result["scores"].items()
        for task, scores in by_task.items()
        if scores
    ]


def _need_probes(result: Finished, split: str) -> dict[str, ProbeScores]:
    scores = result["scores"][split]["need"]
    assert scores is not None, "Every row has a label for need."
    return scores["probes"]


def _figures(result: Finished) -> dict[str, str]:
    return {
        f"{task.capitalize()} AUROC on {split}: {_PROBE_TITLES[name]}": interval(probe["auroc"])
        for split, task, scores in _scored(result)
        for name, probe in scores["probes"].items()
        if name != "majority"
    }


def _test_lines(result: Finished) -> list[str]:
    probes, flags = _need_probes(result, "test"), result["flags"]
    lines = [_comparison(name, probes[name]["sae_lead"]) for name in TASKS["need"].baselines]
    rows = result["split_sizes"]["test"]
    lines += describe_groups(result.get("test_groups", rows), rows)
    if TRANSFER in result["scores"]:
        auroc = interval(_need_probes(result, TRANSFER)["sae"]["auroc"])
        lines.append(f"Frozen, on the other data set, its AUROC is {auroc}.")
    return [
        *lines,
        "Labels are the next actions in the log, which are gold only if the log is.",
        f"It flags {flags['high_risk']:,} test rows as high-risk calls and "
        f"{flags['uncertain']:,} as uncertain.",
    ]


def _comparison(baseline: str, lead: EstimateFields) -> str:
    name = _PROBE_TITLES[baseline].lower()
    if lead["low"] is None or lead["high"] is None:
        return f"With one class in test, it cannot be compared with the {name}."
    if lead["low"] > 0:
        verb = "beats"
    elif lead["high"] < 0:
        verb = "loses to"
    else:
        verb = "is not told apart from"
    return f"It {verb} the {name}: the difference is {interval(lead)}."


def _risk_lines(result: Developed) -> list[str]:
    lines = []
    if "risk" not in result["tasks"]:
        lines.append("There is no risk probe: the train rows' tools are not of two or more tiers.")
    if result["unmatched_tools"]:
        lines.append(
            "No risk rule matches these tools, so the risk probe leaves them out: "
            f"{', '.join(result['unmatched_tools'])}."
        )
    return lines


def _test_sections(result: Finished) -> list[Section]:
    sections = [_scores(split, task, scores) for split, task, scores in _scored(result)]
    sections.append(_timelines(result["timelines"]))
    if result["outcomes"]:
        sections.append(_outcomes(result["outcomes"]))
    return [*sections, _ablation(result["ablation"])]


def _scores(split: str, task: str, scores: TaskScores) -> Section:
    rows = [
        [
            _PROBE_TITLES[name],
            interval(probe["auroc"]),
            interval(probe["macro_f1"]),
            number(probe["accuracy"]["value"]),
            number(probe["calibration_error"]["value"]),
        ]
        for name, probe in scores["probes"].items()
    ]
    counts = zip(scores["classes"], _CLASS_NAMES[task], strict=False)
    classes = ", ".join(f"{count:,} {name}" for count, name in counts)
    note = (
        f"{counted(scores['rows'], 'row')}: {classes}. Intervals resample whole groups. "
        "ECE is the expected calibration error."
    )
    table = Table(["Probe", "AUROC", "Macro-F1", "Accuracy", "ECE"], rows)
    return Section(f"Tool {task}, on {split}", note, tables=[table], brief=True)


def _timelines(timelines: list[Timeline]) -> Section:
    drawn = [
        Chart(f"Trajectory {x['trajectory']}.", functools.partial(_draw_timeline, timeline=x))
        for x in timelines
    ]
    note = "Triangles mark the log's calls, in the colour of their tier."
    return Section("Timelines", note, drawn)


def _draw_timeline(axes: Axes, timeline: Timeline) -> None:
    turns, p_tool = np.array(timeline["turn"]), np.array(timeline["p_tool"])
    axes.plot(turns, p_tool, color=NEUTRAL, zorder=1)
    axes.axhline(0.5, color=NEUTRAL, linestyle=":")
    for tier, colour in _TIER_COLOURS.items():
        predicted = np.array([risk == tier for risk in timeline["risk"]])
        axes.scatter(turns[predicted], p_tool[predicted], color=colour, label=f"{tier} risk")
    calls = np.array(timeline["needed"], bool)
    colour_of_tier = dict(enumerate(_TIER_COLOURS.values()))
    colours = [colour_of_tier.get(tier, "black") for tier in np.array(timeline["tier"])[calls]]
    axes.scatter(turns[calls], np.full(calls.sum(), 1.08), color=colours or None, marker="v")
    axes.set(xlabel="Assistant turn", ylabel="p(tool needed)", ylim=(-0.05, 1.15))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    charts.legend(axes)


def _outcomes(outcomes: Outcomes) -> Section:
    rows = [
        [name.replace("_", " ").capitalize(), number(kind["rows"]), interval(kind["probe_right"])]
        for name, kind in outcomes["kinds"].items()
    ]
    note = (
        f"The share of {counted(outcomes['episodes'], 'episode')} with every turn right is "
        f"{interval(outcomes['episode_success'])}."
    )
    if outcomes["first_failing_turn"]:
        note += f" The median first failing turn is {outcomes['first_failing_turn']:g}."
    table = Table(["Outcome", "Rows", "Share that the probe gets right"], rows)
    title = "What the model did, against what was required"
    return Section(title, note, tables=[table], brief=True)


def _ablation(ablations: Ablations) -> Section:
    in_probe = [(x["flips"], x["change"]) for x in ablations["probe"]]
    in_model = [(x["flips"], x["change"], x["fixed"], x["broken"]) for x in ablations["model"]]
    rows = [[*row, "-", "-"] for row in _top_against_random("probe", in_probe)]
    if in_model:
        rows += _top_against_random("model", in_model)
    note = (
        "In the model, the features' decoder directions are removed, and the opener's "
        "probability is read."
    )
    table = Table(["Features", "Flips", "Mean |Δp|", "Fixed", "Broken"], rows)
    return Section("Ablation", note, tables=[table], brief=True)


def _top_against_random(where: str, by_set: Sequence[Sequence[float]]) -> list[list[str]]:
    """A row of the top set's measures, and one of their ranges over the random sets."""
    top, *random = by_set
    rows = [[f"In the {where}: top", *map(number, top)]]
    if random:
        ranges = [f"{number(min(x))} to {number(max(x))}" for x in zip(*random, strict=True)]
        rows.append([f"In the {where}: {len(random)} random sets", *ranges])
    return rows


def _autoencoders(result: Developed) -> Section:
    header = ["Layer", "Variance explained on dev", "Dead latents"]
    rows = {
        x["layer"]: [str(x["layer"]), number(x["explained_variance"]), number(x["dead"])]
        for x in result["autoencoders"]
    }
    for task, fitted in result["tasks"].items():
        header.append(f"{task.capitalize()} features (weight)")
        for share in fitted["layers"]:
            rows[share["layer"]].append(f"{share['features']} ({share['importance']:.0%})")
    table = Table(header, list(rows.values()))
    return Section("Autoencoders, and where the features lie", tables=[table])


def _top_features(task: str, features: list[TopFeature]) -> Section:
    rows = [
        [
            f"{feature['layer']}/{feature['latent']}",
            feature.get("name", "-"),
            "\n\n".join(feature["contexts"]),
            number(feature["importance"]),
        ]
        for feature in features
    ]
    header = [
        "Layer/latent",
        "Name (model-labelled)",
        "How its top train contexts end",
        "Importance",
    ]
    return Section(f"Top features for tool {task}", tables=[Table(header, rows, 3)])
