"""The sections of a fix's report that show replies, before and after."""

import pandas as pd

from sakiko_jax.report.document import Section
from sakiko_jax.report.formats import Table
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies.repair.agent import chains, words
from sakiko_jax.studies.repair.agent.quality import CHECKS, FAULTS

_FIRST_FIXED, _MOST_ROWS, _MOST_LETTERS = 4, 100, 700


def of_edit(fired: pd.DataFrame) -> tuple[list[Section], list[Section]]:
    """The rows that the edit `fired` on, as the sections for a page's top and those for its end."""
    was_right, is_right = (fired[name] == fired["gold"] for name in ("baseline", "prediction"))
    fixed, moved = fired[~was_right & is_right], fired["prediction"] != fired["baseline"]
    # Remedies take turns, so that the first few rows show each of them.
    fixed = fixed.iloc[fixed.groupby("remedy").cumcount().to_numpy().argsort(kind="stable")]

    def section(title: str, rows: pd.DataFrame, note: str = "") -> Section:
        more = f" The first {_MOST_ROWS} are shown." * (len(rows) > _MOST_ROWS)
        return Section(title, note + more, tables=[_side_by_side(rows)] if len(rows) else [])

    broken, sideways = fired[was_right & moved], fired[~was_right & ~is_right & moved]
    few, others = fixed.iloc[:_FIRST_FIXED], fixed.iloc[_FIRST_FIXED:]
    first = [
        section(
            f"Fixed: {len(fixed):,}", few, "More are at the end of the page." * bool(len(others))
        ),
        section(f"Broken: {len(broken):,}", broken, "Right before the fix, and wrong after it."),
        section(
            f"Sideways: {len(sideways):,}", sideways, "Wrong before, and otherwise wrong after."
        ),
    ]
    return first, [section("More fixed rows", others)] if len(others) else []


def failing_a_check(folder: RunFolder, records: pd.DataFrame, name: str | None) -> list[Section]:
    """The errors that one entrant counts as fixed, though its reply fails a check.

    Args:
      folder: Whose test is finished.
      records: Its records.
      name: Of the entrant; None if there is none to show.
    """
    if name is None or (checked := folder.table("replies")) is None:
        return []
    arm = records[records["arm"] == chains.arm_of(name).name]
    fixed = arm[(arm["baseline"] != arm["gold"]) & (arm["prediction"] == arm["gold"])]
    its = checked[checked["entrant"] == name].set_index("id")[[*CHECKS, *FAULTS]].astype("boolean")
    failed = pd.concat([~its[[*CHECKS]], its[[*FAULTS]]], axis=1).fillna(False).astype(bool)
    reasons = failed.dot(failed.columns + " ").str.strip()[failed.any(axis=1)]
    rows = fixed[fixed["id"].isin(reasons.index)].merge(folder.rows()[["id", "text"]], on="id")
    if rows.empty:
        return []
    rows["prediction"] = "fails " + rows["id"].map(reasons)
    title = f"Fixed by {name}, but failing a check: {len(rows):,} of {len(fixed):,}"
    note = (
        "These replies are of the right kind, which is all that the verdict counts. By a fallible "
        "rule, each asks for the wrong thing, has a wrong call, repeats itself or is cut off."
    )
    return [Section(title, note, tables=[_side_by_side(rows)])]


def _side_by_side(rows: pd.DataFrame) -> Table:
    def clipped(text: str) -> str:
        return text if len(text) <= _MOST_LETTERS else f"{text[:_MOST_LETTERS]} [...]"

    cells = [
        [
            f"{clipped(row.text)}\n[{row.id}: should {words.verb(row.gold)}]",
            f"{clipped(row.baseline_reply)}\n[{row.baseline}]",
            f"{clipped(row.reply)}\n[{row.prediction}]",
        ]
        for row in rows.head(_MOST_ROWS).itertuples()
    ]
    return Table(["Request", "Reply before", "Reply after"], cells, 3)
