"""A fix's report, for the page and the terminal."""

import functools
import shlex
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from sakiko_jax.artifacts.fix import ENTRANTS
from sakiko_jax.report import charts, paired
from sakiko_jax.report.document import Chart, Document, Section, about
from sakiko_jax.report.formats import Table, counted, number
from sakiko_jax.report.page import ACCENT, BAD, GOOD, NEUTRAL, SIDEWAYS
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import Report
from sakiko_jax.studies.arms import REAL
from sakiko_jax.studies.repair.agent import (
    chains,
    comparison,
    contest_report,
    contest_words,
    reply_report,
    words,
)
from sakiko_jax.studies.repair.agent.choices import SettingCounts
from sakiko_jax.studies.repair.agent.quality import UNEDITED
from sakiko_jax.studies.repair.agent.result import AgentResult, Calls, TestedFix, preferred_entrant
from sakiko_jax.studies.repair.failures import TITLES
from sakiko_jax.studies.repair.rows import units
from sakiko_jax.studies.repair.verdicts import certified_words
from sakiko_jax.studies.slices import summarise

_MOST_LETTERS = 700
_CALL_CHECKS = {
    "well_formed": "Well formed, to a tool on offer",
    "gold_tool": "Name the gold tool",
    "required_arguments": "Have every required argument",
}


def report(folder: RunFolder, result: AgentResult) -> Report:
    """Presents a folder's result. Only the page shows replies."""
    return Report(
        html=lambda: _page(folder, result),
        show=lambda: _show(folder, result),
        figures=lambda: _figures(result),
    )


def _show(folder: RunFolder, result: AgentResult) -> None:
    """Only the terminal names the folder, since a page must not change when its run is moved."""
    document, command = _document(folder, result, None, []), contest_words.export_command
    own = {command("RUN_FOLDER"): command(shlex.quote(str(folder.root)))}
    document._replace(lines=[own.get(line, line) for line in document.lines]).show()


def _page(folder: RunFolder, result: AgentResult) -> bytes:
    if (records := folder.records()) is None:
        return _document(folder, result, None, []).html()
    real = records[records["arm"] == REAL.name].merge(folder.rows()[["id", "text"]], on="id")
    details = []
    if contest := result.get("contest"):
        by_id = real.set_index("id")
        right = pd.DataFrame({UNEDITED: by_id["baseline"] == by_id["gold"]})
        errors = by_id.loc[~right[UNEDITED], ["text"]]
        errors["text"] += "\n[should " + by_id["gold"].map(words.verb) + "]"
        for name in contest["entrants"]:
            arm = records[records["arm"] == chains.arm_of(name).name].set_index("id")
            is_changed = (arm["reply"] != arm["baseline_reply"]).fillna(False)
            errors[name] = arm["reply"].where(is_changed).reindex(errors.index)
            right[name] = (arm["prediction"] == arm["gold"]).reindex(right.index, fill_value=False)
        errors = errors.dropna(how="all", subset=[*contest["entrants"]])
        # Gold actions take turns, so that the first few rows show each of them.
        errors = errors.iloc[
            errors.groupby(by_id["gold"]).cumcount().to_numpy().argsort(kind="stable")
        ]
        if {*contest["entrants"]} - {*ENTRANTS}:
            side_by_side = comparison.section(records, result["development"])
        else:
            chart = paired.chart(paired.accuracies(right, units(real).tolist()))
            side_by_side = Section("The fixes side by side", "Each as it would ship.", [chart])
        side_effects = folder.table("side_effects")
        details = [
            *reply_report.failing_a_check(folder, records, preferred_entrant(result)),
            side_by_side,
            *contest_report.details(contest, errors, side_effects),
        ]
    return _document(folder, result, real[real["fired"]], details).html()


def _figures(result: AgentResult) -> dict[str, str]:
    verdict = {
        "Verdict": (result["verdict"] or "sealed") + ", exploratory" * result["exploratory"],
        "Failed": ", ".join(result["failed"]) or "none",
    }
    if contest := result.get("contest"):
        verdict["Recommended"] = contest["recommended"] or "none"
    if result["stopped_at"] is not None:
        return verdict
    values: dict[str, Any] = {f"Accuracy {when}": x for when, x in result["accuracy"].items()}
    values |= {name.replace("_", " ").capitalize(): n for name, n in result["counts"].items()}
    return verdict | {name: number(value) for name, value in values.items()}


def _document(
    folder: RunFolder,
    result: AgentResult,
    replies: pd.DataFrame | None,
    contest_details: list[Section],
) -> Document:
    first, rest = ([], []) if replies is None else reply_report.of_edit(replies)
    summary = [contest_report.summary(contest)] if (contest := result.get("contest")) else []
    of_edit = [*first, *_evidence(result)] if result["stopped_at"] is None else []
    failures = _failure_slices(result)
    sections = [*summary, *of_edit, *failures, *contest_details, *_development(result), *rest]
    headline, tone = words.headline(result), result["verdict"] or "plain"
    lines = words.lines(result, folder.plan()["config"]["contest"]["line"])
    return Document("Agent repair", about(result), headline, lines, sections, tone)


def _evidence(result: TestedFix) -> list[Section]:
    drawn = [
        Chart("Accuracy on the test rows, by gold action.", functools.partial(_accuracy, result)),
        Chart("What happened to the decisions.", functools.partial(_destinations, result)),
    ]
    passed = " ".join(words.reasons(result)) * (result["verdict"] == "ADMIT")
    sections = [
        Section(
            "Where decisions went", words.specificity(result), drawn, [_channels(result)], True
        ),
        Section("The certificate", passed, (), [certified_words.table(result["certified"])], True),
        Section(
            "The sealed chain",
            "Settings were put in order on dev, and tested in that order until one failed. The "
            "one that ships was chosen for passing, so its estimates are a little optimistic.",
            tables=[_chain(result)],
        ),
    ]
    if (
        result["calls"]["after"]["well_formed"]["of"]
        + result["calls"]["before"]["well_formed"]["of"]
    ):
        note = (
            "Of the calls attempted on test rows that need one. The last column has the fix's own."
        )
        sections.insert(1, Section("The calls", note, (), [_calls(result["calls"])], True))
    return sections


def _failure_slices(result: AgentResult) -> list[Section]:
    entrant, sections = preferred_entrant(result), []
    for name, screen in result.get("failure_slices", {}).items():
        rows = screen["rows"]["discovery"] + screen["rows"]["holdout"]
        failing, summary = round(screen["error_rate"] * rows), summarise(screen)
        of = "that were right are now wrong" if name == "broken" else "are wrong before and after"
        note = f"Under `{entrant}`, {failing:,} of {counted(rows, 'test row')} {of}."
        if failing:
            note = " ".join([note, summary.headline, *summary.lines])
        sections.append(
            Section(TITLES[name], note, tables=[summary.table] if summary.table else [])
        )
    return sections


def _accuracy(result: TestedFix, axes: Axes) -> None:
    names, matrices = result["actions"] or [], result["confusion"] or {"baseline": [], "real": []}
    golds = [i for i in range(len(names)) if sum(matrices["real"][i])]
    bars = (
        ("before", result["accuracy"]["before"], matrices["baseline"], NEUTRAL, -0.2),
        ("after", result["accuracy"]["after"], matrices["real"], ACCENT, 0.2),
    )
    for when, overall, matrix, colour, offset in bars:
        shares = [overall or 0.0, *(matrix[i][i] / sum(matrix[i]) for i in golds)]
        places = [place + offset for place in range(len(shares))]
        drawn = axes.barh(places, shares, 0.4, color=colour, label=when)
        axes.bar_label(drawn, [f"{share:.0%}" for share in shares], padding=3)
    axes.set_yticks(range(1 + len(golds)), ["all rows", *(names[i] for i in golds)])
    axes.invert_yaxis()
    axes.set(xlim=(0, 1.25), xticks=(0, 0.5, 1), xlabel="Accuracy")
    charts.legend(axes)


def _destinations(result: TestedFix, axes: Axes) -> None:
    counts = result["counts"]
    bars = {
        "Errors: fixed": (counts["arrived"], GOOD),
        "Errors: sideways": (counts["other_wrong"], SIDEWAYS),
        "Errors: stayed": (counts["retained"], NEUTRAL),
        "Correct: kept": (counts["correct"] - counts["broken"], NEUTRAL),
        "Correct: broken": (counts["broken"], BAD),
    }
    charts.destinations(axes, bars)


def _channels(result: TestedFix) -> Table:
    rows = []
    for channel in result["channels"]:
        counts = channel["errors"], channel["fired"], channel["arrived"], channel["other_wrong"]
        rows.append([channel["gold"], channel["source"], *map(number, counts)])
    return Table(["Gold", "Model's action", "Errors", "Fired on", "Fixed", "Sideways"], rows, 2)


def _calls(calls: Calls) -> Table:
    columns = calls["before"], calls["after"], calls["added"]
    rows = [
        [title, *(contest_report.share(column[check]) for column in columns)]
        for check, title in _CALL_CHECKS.items()
    ]
    return Table(["Calls", "Before", "After", "Added"], rows)


def _setting(setting: SettingCounts) -> list[str]:
    moved = contest_report.moved(setting["counts"])
    return [f"{setting['threshold']:g}", f"{setting['dose']:g}", *moved]


def _chain(result: TestedFix) -> Table:
    outcomes = {True: "passed", False: "failed", None: "not tested"}
    admitted = result["verdict"] == "ADMIT"
    rows = [
        [*_setting(link), outcomes[link["passed"]] + ", ships" * (link["ships"] and admitted)]
        for link in result["chain"]
    ]
    return Table(["Threshold", "Dose", "Fixed", "Sideways", "Broken", "On test"], rows, 0)


def _development(result: AgentResult) -> list[Section]:
    development = result["development"]
    rows = [
        [
            chosen["action"],
            ", ".join(f"{action} {count:,}" for action, count in chosen["instead"].items()),
            f"{chosen['train_errors']:,} of {chosen['train_rows']:,}",
            number(chosen["dev_errors"]) if "dev_errors" in chosen else "-",
            number(chosen["auc"]) if "auc" in chosen else "-",
            f"failed {chosen['failed']}" if chosen["failed"] else "kept",
        ]
        for chosen in development["actions"]
    ]
    header = ["Gold", "Taken instead", "Train errors", "Dev errors", "Gate AUC", "Remedy"]
    stopped = bool(result["stopped_at"])
    sections = [Section("Development", tables=[Table(header, rows, 2)], brief=stopped)]
    if settings := development["settings"]:
        order = {index: str(1 + place) for place, index in enumerate(development["chain"])}
        rows = [[*_setting(setting), order.get(i, "")] for i, setting in enumerate(settings)]
        table = Table(["Threshold", "Dose", "Fixed", "Sideways", "Broken", "In chain"], rows, 0)
        sections.append(Section("Settings on dev", tables=[table], brief=stopped))
    if rivals := development.get("rivals"):
        sections.append(contest_report.on_dev(rivals))
    if worth := development["worth_labelling"]:
        rows = [[row["id"], row["text"][:_MOST_LETTERS], number(row["chance"])] for row in worth]
        note = "Of a sample of the unlabelled rows, those that look most like the model's errors."
        table = Table(["Id", "Last message", "Chance of an error"], rows, 2)
        sections.append(Section("Worth labelling next", note, tables=[table]))
    return sections
