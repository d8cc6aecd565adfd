"""What Janus found, in words and as a table. It draws nothing, and so needs no matplotlib."""

from collections.abc import Sequence
from typing import NamedTuple

from sakiko_jax.report.formats import Table, bounds, counted, marked_if_reused, number
from sakiko_jax.report.terminal import say, tabulate
from sakiko_jax.studies.slices.findings import LEVEL, Confirmed
from sakiko_jax.studies.slices.janus import SliceReport
from sakiko_jax.studies.slices.stability import MOST_WORK

_CAVEAT = (
    "The paper's rule is an empirical screen, with no finite-sample guarantee on the false "
    "discovery rate."
)
_MOST_NAMES = 3  # In the headline.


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
    table = _table(result) if result["confirmed"] else None
    return Summary(marked_if_reused(_headline(result), uses), lines, table)


def show(result: SliceReport) -> None:
    """Prints what `slices` returned."""
    summarise(result).show()


def leaders(result: SliceReport) -> list[Confirmed]:
    """The confirmed slices that are not grouped under a simpler one."""
    return [finding for finding in result["confirmed"] if not finding["grouped_under"]]


def _headline(result: SliceReport) -> str:
    if not result["confirmed"]:
        least = result["settings"]["min_lift"]
        return (
            "No slice is confirmed: no kind of row is shown to have an error rate that differs "
            f"from the rest's by {least:g} or more."
        )
    slices = counted(len(result["confirmed"]), "slice")
    if "stability" not in result:  # An earlier result, which has no corrected test either.
        return f"The paper's rule confirms {slices}, in {counted(len(leaders(result)), 'group')}."
    if not (passing := [x for x in result["confirmed"] if x["holdout_p"] <= LEVEL]):
        return (
            f"The paper's rule confirms {slices}, but none passes a corrected test on held-out "
            "rows, so this may be luck."
        )
    names = {finding["name"] for finding in passing}
    simplest = [finding for finding in passing if finding["grouped_under"] not in names]
    said = [
        f"{'more' if x['holdout_lift'] > 0 else 'less'} often where {x['name']}"
        for x in simplest[:_MOST_NAMES]
    ]
    return (
        f"Rows fail {'; '.join(said)}. Of {slices} that the paper's rule confirms, "
        f"{len(passing):,} also {'passes' if len(passing) == 1 else 'pass'} a corrected test on "
        "held-out rows."
    )


def _small_but_sure(result: SliceReport) -> list[str]:
    """Where errors are rare, a slice can be far beyond luck and still short of `min_lift`."""
    confirmed = {finding["name"] for finding in result["confirmed"]}
    named = [
        f"{x['name']} ({x['holdout_lift']:+.3f})"
        for x in result["survivors"]
        if x["name"] not in confirmed and x.get("holdout_p", 1) <= LEVEL
    ]
    line = (
        "These pass the corrected test, with a lift too small for the paper's rule: "
        f"{'; '.join(named[:_MOST_NAMES])}."
    )
    return [line] if named else []


def _stability(result: SliceReport) -> list[str]:
    if not (stability := result.get("stability")):
        rows = result["rows"]["discovery"] + result["rows"]["holdout"]
        is_large = "stability" in result and rows * result["descriptors"] > MOST_WORK
        why = f"Other splits are not tried, since rows times descriptors is over {MOST_WORK:,}."
        return [why] if is_large else []
    line = (
        f"Of {stability['splits']} other ways to split the rows, {stability['any_confirmed']} "
        f"confirm some slice, and in {stability['any_significant']} one passes the corrected test."
    )
    reported = {finding["name"] for finding in result["confirmed"]}
    if missed := [x for x in stability["slices"] if x["name"] not in reported]:
        line += (
            f" The commonest that this split does not confirm is {missed[0]['name']}, in "
            f"{missed[0]['confirmed']}."
        )
    return [line]


def _lines(result: SliceReport) -> list[str]:
    rows, settings = result["rows"], result["settings"]
    grouped = f", split by {result['grouped_by']}" if result["grouped_by"] else ""
    lines = [
        "A slice is the rows that fit a descriptor, such as one value of a column. Its lift is its "
        "error rate less that of the other rows. By the rule of the Janus paper, it must beat "
        "shuffled copies of itself (decoys) on one half of the rows, and then hold on the other.",
        f"{rows['discovery']:,} discovery and {rows['holdout']:,} holdout rows{grouped}, with an "
        f"error rate of {result['error_rate']:.1%}.",
        f"Of {counted(result['descriptors'], 'descriptor')} with enough rows, a fixed threshold "
        f"(|lift| >= {settings['min_lift']:g}) would report {result['fixed_threshold']:,}, decoys "
        f"alone {len(result['survivors']):,}, "
        f"and decoys with holdout {len(result['confirmed']):,}.",
        *_small_but_sure(result),
        *_stability(result),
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
    """The leaders, and any slice that passes the corrected test where its leader does not."""
    confirmed, stability = result["confirmed"], result.get("stability")
    grouped_under = [finding["grouped_under"] for finding in confirmed]
    passing = {x["name"] for x in confirmed if x.get("holdout_p", 1) <= LEVEL}
    recurs = {x["name"]: x["confirmed"] for x in stability["slices"]} if stability else {}

    def cells(x: Confirmed) -> dict[str, str]:
        interval = bounds(x["holdout_low"], x["holdout_high"], 2, signed=True)
        by_title = {
            "Slice": x["name"],
            "Holdout errors": f"{x['holdout_errors']:,} / {x['holdout_rows']:,}",
            "Discovery lift": number(x["discovery_lift"], signed=True),
            "Holdout lift": f"{x['holdout_lift']:+.3f} {interval}",
        }
        if "holdout_p" in x:
            verdict = "passes" if x["name"] in passing else "fails"
            by_title["Corrected test"] = f"{verdict}, p = {x['holdout_p']:.2g}"
        if stability:
            by_title["Other splits"] = f"{recurs[x['name']]} of {stability['splits']}"
        return by_title | {"Like it": number(grouped_under.count(x["name"]))}

    rows = [
        cells(x)
        for x in confirmed
        if not x["grouped_under"] or (x["name"] in passing and x["grouped_under"] not in passing)
    ]
    return Table(list(rows[0]), [list(row.values()) for row in rows])
