"""What Janus found, in words and as a table. It draws nothing, and so needs no matplotlib."""

from collections.abc import Sequence
from typing import NamedTuple

from sakiko_jax.report.formats import Table, bounds, counted, marked_if_reused, number
from sakiko_jax.report.terminal import say, tabulate
from sakiko_jax.studies.slices.findings import Confirmed
from sakiko_jax.studies.slices.janus import SliceReport

_CAVEAT = (
    "This is an empirical screen, with no finite-sample guarantee on the false discovery rate."
)


class Summary(NamedTuple):
    """The text that the terminal and the page share.

    Attributes:
      headline: One sentence.
      lines: What it rests on.
      table: Of the confirmed slices, if there are any.
    """

    headline: str
    lines: Sequence[str] = ()
    table: Table | None = None

    def show(self) -> None:
        """Prints it in the terminal."""
        say(self.headline, "bold")
        say()
        for line in self.lines:
            say(line)
        if self.table:
            tabulate(self.table)


SEALED = Summary("SEALED: the settings are frozen, and the rows have not been opened.")


def summarise(result: SliceReport, uses: int = 1) -> Summary:
    """Puts a result into words. `uses` is how many plans have opened its rows."""
    lines = _lines(result)
    if uses > 1:
        lines.append(f"By your ledger, {uses} plans have opened these rows.")
    lines.append(_CAVEAT)
    if not result["confirmed"]:
        return Summary(marked_if_reused("No slice is confirmed.", uses), lines)
    slices = counted(len(result["confirmed"]), "slice")
    groups = counted(len(leaders(result)), "group")
    headline = marked_if_reused(f"Confirmed: {slices}, in {groups}.", uses)
    return Summary(headline, lines, _table(result))


def show(result: SliceReport) -> None:
    """Prints what `slices` returned."""
    summarise(result).show()


def leaders(result: SliceReport) -> list[Confirmed]:
    """The confirmed slices that are not grouped under a simpler one."""
    return [finding for finding in result["confirmed"] if not finding["grouped_under"]]


def _lines(result: SliceReport) -> list[str]:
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
    if not result["grouped_by"]:
        lines.append(
            "Rows are taken to be independent. If some are related, such as one dialogue's, name "
            "their column as the group, or luck will be confirmed."
        )
    if result["pairs_skipped"]:
        lines.append("There are too many descriptors to try them in pairs.")
    if left_out := result["left_out"]:
        lines.append(f"Left out: {', '.join(f'{name} ({why})' for name, why in left_out.items())}.")
    for name, value in result["not_numbers"].items():
        lines.append(f"{name} is read as categories, because {value!r} is no number.")
    return lines


def _table(result: SliceReport) -> Table:
    grouped_under = [finding["grouped_under"] for finding in result["confirmed"]]

    def row(leader: Confirmed) -> list[str]:
        interval = bounds(leader["holdout_low"], leader["holdout_high"], 2, signed=True)
        return [
            leader["name"],
            f"{leader['holdout_errors']:,} / {leader['holdout_rows']:,}",
            number(leader["discovery_lift"], signed=True),
            f"{leader['holdout_lift']:+.3f} {interval}",
            number(grouped_under.count(leader["name"])),
        ]

    header = ["Slice", "Holdout errors", "Discovery lift", "Holdout lift", "Like it"]
    return Table(header, [row(leader) for leader in leaders(result)])
