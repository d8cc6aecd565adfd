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
    describe_test_set_uses,
    interval,
    marked_if_reused,
    number,
)
from sakiko_jax.report.page import BAD, GOOD, NEUTRAL, SIDEWAYS
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import Report
from sakiko_jax.studies.monitor import words
from sakiko_jax.studies.monitor.ablation_result import Ablations
from sakiko_jax.studies.monitor.alerts import AlertScores
from sakiko_jax.studies.monitor.explanation import TopFeature
from sakiko_jax.studies.monitor.result import (
    Developed,
    Finished,
    MonitorResult,
    Outcomes,
    TaskScores,
    Timeline,
)

_TIER_COLOURS = {"low": GOOD, "medium": SIDEWAYS, "high": BAD}
_CLASS_NAMES = {"need": ("without a call", "with one"), "risk": tuple(_TIER_COLOURS)}


def report(folder: RunFolder, result: MonitorResult) -> Report:
    """The report on a run."""
    if result["stopped_at"] is None:
        allowed = folder.plan()["config"]["alerts"]["false_alarms"]
        headline, lines = words.headline(result), words.lines(result, allowed)
        sections, figures = _test_sections(result), _figures(result)
    else:
        headline = "SEALED: the probes are fitted, and the test rows have not been opened."
        lines, sections, figures = [], [], {}
    lines += words.risk_lines(result) + describe_test_set_uses(result)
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


def _figures(result: Finished) -> dict[str, str]:
    return {
        f"{task.capitalize()} AUROC on {split}: {words.PROBE_TITLES[name]}": interval(
            probe["auroc"]
        )
        for split, task, scores in _scored(result)
        for name, probe in scores["probes"].items()
        if name != "majority"
    }


def _test_sections(result: Finished) -> list[Section]:
    sections = [_alerts(split, scores) for split, scores in result.get("alerts", {}).items()]
    sections += [_scores(split, task, scores) for split, task, scores in _scored(result)]
    sections.append(_timelines(result["timelines"]))
    if result["outcomes"]:
        sections.append(_outcomes(result["outcomes"]))
    if result["ablation"]["model"]:
        sections.append(_ablation(result["ablation"]))
    return [section for section in sections if section.charts or section.tables]


def _alerts(split: str, by_alert: dict[str, AlertScores]) -> Section:
    tables = [_alert_table(alert, scores) for alert, scores in by_alert.items() if scores["probes"]]
    note = (
        "Each probe has its own thresholds, from dev, and the saved monitor uses the SAE probe's. "
        "AUROC is how well a probe ranks these errors against the turns where the model acted "
        "alike and was right."
    )
    return Section(f"Alerts, on {split}", note, tables=tables, brief=True)


def _alert_table(alert: str, scores: AlertScores) -> Table:
    header = [
        f"{words.ALERT_NOUNS[alert].capitalize()}s",
        f"Caught, of {scores['errors']:,}",
        f"False alarms, of {scores['right_turns']:,}",
        "Precision",
        "AUROC",
    ]
    rows = []
    for name, x in scores["probes"].items():
        rates = x["caught"], x["false_alarms"], x["precision"], x["auroc"]
        rows.append([words.PROBE_TITLES[name], *map(interval, rates)])
    return Table(header, rows)


def _scores(split: str, task: str, scores: TaskScores) -> Section:
    rows = [
        [
            words.PROBE_TITLES[name],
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
    axes.plot(turns, p_tool, ".-", color=NEUTRAL, zorder=1)  # Dots, for want of a risk probe.
    axes.axhline(0.5, color=NEUTRAL, linestyle=":")
    for tier, colour in _TIER_COLOURS.items():
        predicted = np.array([risk == tier for risk in timeline["risk"]])
        axes.scatter(turns[predicted], p_tool[predicted], color=colour, label=f"{tier} risk")
    calls = np.array(timeline["needed"], bool)
    colour_of_tier = dict(enumerate(_TIER_COLOURS.values()))
    colours = [colour_of_tier.get(tier, "black") for tier in np.array(timeline["tier"])[calls]]
    axes.scatter(turns[calls], np.full(calls.sum(), 1.08), color=colours or None, marker="v")
    axes.set(xlabel="Assistant turn", ylabel="p(tool needed)", ylim=(-0.05, 1.15))
    axes.set_xlim(turns[0] - 0.5, turns[-1] + 0.5)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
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
    scored = [(x["flips"], x["change"], x["fixed"], x["broken"]) for x in ablations["model"]]
    header = ["Opening a call", "Crosses one half", "Mean |Δp|", "Fixed", "Broken"]
    tables = [Table(header, _top_against_random(scored))]
    if written := ablations.get("written"):
        counts = [(x["calls"], x["fixed"], x["broken"]) for x in written]
        header = [
            "Written replies",
            f"Calls, from {written[0]['calls_before']:,}",
            "Fixed",
            "Broken",
        ]
        tables.insert(0, Table(header, _top_against_random(counts)))
    note = (
        "The decoder directions of the need probe's top features are removed from the model, on "
        f"{counted(ablations['model'][0]['rows'], 'test row')}. So are those of random features."
    )
    return Section("Does the model use these features?", note, tables=tables, brief=True)


def _top_against_random(by_set: Sequence[Sequence[float]]) -> list[list[str]]:
    """A row of the top set's measures, and one of their ranges over the random sets."""
    top, *random = by_set
    rows = [["Top features", *map(number, top)]]
    if random:
        ranges = [f"{number(min(x))} to {number(max(x))}" for x in zip(*random, strict=True)]
        rows.append([counted(len(random), "random set"), *ranges])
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
