"""Janus's result in words and as a table."""

from typing import Any

from sakiko_jax.report.formats import Table, counted, number
from sakiko_jax.report.terminal import say, tabulate

Result = dict[str, Any]
CAVEAT = "This is an empirical screen, with no finite-sample guarantee on the false discovery rate."


def leaders(result: Result) -> list[dict[str, Any]]:
    return [finding for finding in result["confirmed"] if not finding["grouped_under"]]


def headline(result: Result) -> str:
    if result.get("stopped_at"):
        return "SEALED: the settings are frozen, and the rows have not been opened."
    if not result["confirmed"]:
        return "No slice is confirmed."
    groups = counted(len(leaders(result)), "group")
    return f"Confirmed: {counted(len(result['confirmed']), 'slice')}, in {groups}."


def reasons(result: Result) -> list[str]:
    if result.get("stopped_at"):
        return []
    rows, settings = result["rows"], result["settings"]
    grouped = f", split by {result['grouped_by']}" if result["grouped_by"] else ""
    lines = [
        f"{rows['discovery']:,} discovery and {rows['holdout']:,} holdout rows{grouped}, with an "
        f"error rate of {result['error_rate']:.1%}.",
        f"Of {counted(result['descriptors'], 'descriptor')} with enough rows, a fixed threshold "
        f"(|lift| >= {settings['min_lift']:g}) would report {result['fixed_threshold']:,}, decoys "
        f"alone {len(result['survivors']):,}, "
        f"and decoys with holdout {len(result['confirmed']):,}.",
    ]
    if result["pairs_skipped"]:
        lines.append("There are too many descriptors to try them in pairs.")
    if left_out := result["left_out"]:
        lines.append(f"Left out: {', '.join(f'{name} ({why})' for name, why in left_out.items())}.")
    for name, value in result["not_numbers"].items():
        lines.append(f"{name} is read as categories, because {value!r} is no number.")
    if result.get("looks", 1) > 1:
        lines.append(f"By your ledger, {result['looks']} plans have opened these rows.")
    return [*lines, CAVEAT]


def table(result: Result) -> Table:
    parents = [finding["grouped_under"] for finding in result["confirmed"]]
    rows = [
        [
            f["name"],
            f"{f['holdout_errors']:,} / {f['holdout_rows']:,}",
            number(f["discovery_lift"], signed=True),
            f"{f['holdout_lift']:+.3f} [{f['holdout_low']:+.2f}, {f['holdout_high']:+.2f}]",
            number(parents.count(f["name"])),
        ]
        for f in leaders(result)
    ]
    return Table(["Slice", "Holdout errors", "Discovery lift", "Holdout lift", "Like it"], rows)


def show(result: Result) -> None:
    say(headline(result), "bold")
    say()
    for line in reasons(result):
        say(line)
    if result.get("confirmed"):
        tabulate(table(result))


def figures(result: Result) -> dict[str, str]:
    found = result.get("confirmed", [])
    return {
        "Result": headline(result),
        "Confirmed": "; ".join(f["name"] for f in found[:5]) or "none",
    }
