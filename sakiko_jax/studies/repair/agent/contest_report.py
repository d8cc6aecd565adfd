"""The contest's sections of a fix's report."""

from collections.abc import Callable, Mapping

import pandas as pd

from sakiko_jax.artifacts.fix import EDIT
from sakiko_jax.report.document import Section
from sakiko_jax.report.formats import Table, number
from sakiko_jax.studies.repair.agent import contest_words, side_effects
from sakiko_jax.studies.repair.agent.choices import Tuned
from sakiko_jax.studies.repair.agent.contest_result import Claim, Contest, Replies, Share
from sakiko_jax.studies.repair.agent.quality import UNEDITED
from sakiko_jax.studies.repair.verdicts.result import CountsFields

_MOST_ROWS, _MOST_LETTERS = 12, 400
_QUALITY = {
    "good": "Right action, no failed check",
    "right_tool": "Calls: the gold tool",
    "right_arguments": "Calls: the right arguments",
    "asks_for_missing": "Questions: for a missing value",
    "repeats": "Repeat themselves",
    "cut_off": "Cut off",
}


def share(count: Share) -> str:
    """A count as "3 of 4 (75%)", or a dash if it is of nothing."""
    passed, total = count["passed"], count["of"]
    return f"{passed:,} of {total:,} ({passed / total:.0%})" if total else "-"


def moved(counts: CountsFields) -> list[str]:
    """The cells of the columns Fixed, Sideways and Broken."""
    return [*map(number, (counts["fixed"], counts["other_wrong"], counts["broken"]))]


def summary(contest: Contest) -> Section:
    """One line for each entrant."""
    unedited = contest["unedited"]
    rows = [[UNEDITED, "", *_accuracy(unedited, "", ""), ""]]
    for name, entrant in contest["entrants"].items():
        counts, effects = entrant["counts"], entrant["side_effects"]
        changed = f"{sum(s['changed'] for s in effects)} of {sum(s['rows'] for s in effects)}"
        figures = _accuracy(entrant["replies"], number(counts["fixed"]), number(counts["broken"]))
        rows.append([name, entrant["verdict"], *figures, changed if effects else "-"])
    header = ["Entrant", "Verdict", "Accuracy", "Fixed", "Broken", "Good replies", "Side effects"]
    note = (
        "All ran on the same test rows. A good reply takes the right action and fails none of the "
        "checks below. Side effects are the unrelated requests whose reply changed."
    )
    return Section("The contest", note, (), [Table(header, rows, 2)], True)


def details(
    contest: Contest, replies: pd.DataFrame, unrelated: pd.DataFrame | None
) -> list[Section]:
    """The evidence behind `summary`.

    Args:
      contest: Of a result.
      replies: Each entrant's on the test errors, a column for each, beside the rows' "text".
      unrelated: The table of side effects, if there is one.
    """
    sections = [_entrants(contest), _quality(contest), *_pairs(contest), *_nulls(contest)]
    if len(replies) and len(contest["entrants"]) > 1:
        columns = ["text", *contest["entrants"]]
        table = Table(["Request", *columns[1:]], _cells(replies[columns]), len(columns))
        note = (
            "On some of the errors that a fix changed. A dash is a reply that was left as it was."
        )
        sections.insert(2, Section("Replies side by side", note, tables=[table]))
    return sections + ([] if unrelated is None else [_side_effects(contest, unrelated)])


def on_dev(rivals: Mapping[str, Tuned]) -> Section:
    """Every setting that the `rivals` tried, so that one which lost can still be found."""
    rows = [
        [
            name,
            str(setting["value"]),
            number(setting["threshold"]) if tuned["remedies"] else "-",
            *moved(setting["counts"]),
            str(1 + tuned["chain"].index(i)) if i in tuned["chain"] else "",
        ]
        for name, tuned in rivals.items()
        for i, setting in enumerate(tuned["settings"])
    ]
    header = ["Rival", "Setting", "Threshold", "Fixed", "Sideways", "Broken", "In chain"]
    return Section("Rivals on dev", tables=[Table(header, rows, 2)])


def _accuracy(replies: Replies, fixed: str, broken: str) -> list[str]:
    good = replies["quality"]["good"]
    return [f"{replies['accuracy']:.1%}", fixed, broken, f"{good['passed'] / good['of']:.1%}"]


def _cells(texts: pd.DataFrame) -> list[list[str]]:
    def clipped(text: str) -> str:
        return text if len(text) <= _MOST_LETTERS else f"{text[:_MOST_LETTERS]} [...]"

    return [[*map(clipped, row)] for row in texts.head(_MOST_ROWS).fillna("-").to_numpy()]


def _entrants(contest: Contest) -> Section:
    rows = [
        [
            name,
            contest_words.describe(name, entrant),
            ", ".join(entrant["certified"]["failed"]) or "none",
            number(entrant["settings_tried"]),
            f"{entrant['certified']['largest_p']:.2g}",
            f"{entrant['certified']['level']:.3g}",
        ]
        for name, entrant in contest["entrants"].items()
    ]
    header = ["Entrant", "What it does", "Failed", "Settings on dev", "Largest p", "Level"]
    note = (
        "Each was tuned on dev by the same rules. The levels have Holm's correction, unless the "
        "edit failed with it."
    )
    return Section("The entrants", note, tables=[Table(header, rows, 3)])


def _quality(contest: Contest) -> Section:
    columns = {UNEDITED: contest["unedited"]}
    columns |= {name: entrant["replies"] for name, entrant in contest["entrants"].items()}
    figures: dict[str, Callable[[Replies], float | None]] = {
        "Gold reply's log-probability": lambda replies: replies["gold_likelihood"],
        "Own reply's, to the unedited model": lambda replies: replies["own_likelihood"],
        "Prompt tokens for a request": lambda replies: replies["prompt_tokens"],
        "Reply tokens for a request": lambda replies: replies["reply_tokens"],
    }
    rows = [
        [title, *(share(replies["quality"][check]) for replies in columns.values())]
        for check, title in _QUALITY.items()
    ]
    for title, figure in figures.items():
        if figure(contest["unedited"]) is not None:
            rows.append(
                [title, *("-" if x is None else f"{x:.2f}" for x in map(figure, columns.values()))]
            )
    note = (
        "Calls and questions are checked where they are the right action, by fallible rules. "
        "Log-probabilities are for each token, on a sample of the errors; the gold reply's leaves "
        "out its first token."
    )
    return Section("The replies", note, tables=[Table(["Replies", *columns], rows)])


def _pairs(contest: Contest) -> list[Section]:
    if not contest["pairs"]:
        return []
    rows = [
        [
            pair["first"],
            pair["second"],
            number(pair["wins"]),
            number(pair["losses"]),
            f"{pair['p_value']:.2g}",
        ]
        for pair in contest["pairs"]
        if pair["wins"] >= pair["losses"]
    ]
    tables = [Table(["Entrant", "Against", "Only it is right", "Only the other", "p"], rows, 2)]
    claims = [
        [
            contest_words.CLAIMS[claim["name"]],
            *map(number, (claim["rows"], claim["wins"], claim["losses"])),
            f"{claim['p_value']:.2g}",
            f"{claim['reverse_p_value']:.2g}",
            _outcome(claim),
        ]
        for claim in contest["claims"]
    ]
    if claims:
        header = ["Against forcing, the edit", "Rows", "For", "Against", "p", "Reverse p", "Claim"]
        tables.append(Table(header, claims))
    outcome = f"{contest['winner']} wins." if contest["winner"] else "None beats every other."
    note = f"One entrant beats another if p is at most {contest['level']:.3g}. {outcome}"
    return [Section("In pairs", note, tables=tables)]


def _outcome(claim: Claim) -> str:
    if claim["upheld"]:
        return "upheld"
    return "forcing is better" if claim["reversed"] else "not shown"


def _nulls(contest: Contest) -> list[Section]:
    if not contest["nulls"]:
        return []
    ours = contest["entrants"][EDIT]
    gain, good = ours["counts"]["fixed"] - ours["counts"]["broken"], ours["replies"]["quality"]
    rows = [[EDIT, "", "", number(gain), number(good["good"]["passed"]), ""]]
    for kind, null in contest["nulls"].items():
        best = max(null["net_gains"]), max(null["good_replies"])
        counts = len(null["net_gains"]), null["stopped"], *best
        rows.append([kind, *map(number, counts), number(null["p_value"])])
    header = ["Arms", "Count", "Stopped on dev", "Best net gain", "Most good replies", "p"]
    note = (
        "A shuffled arm repeats development on permuted labels. An arbitrary one has the edit's "
        "gates, and vectors trained towards the same actions on any rows. Neither has a say in "
        "the verdict."
    )
    return [Section("Nulls", note, tables=[Table(header, rows)])]


def _side_effects(contest: Contest, unrelated: pd.DataFrame) -> Section:
    rows = [
        [
            name,
            of["source"],
            *map(number, (of["rows"], of["fired"], of["changed"])),
            *map(number, (of["calls_added"], of["calls_dropped"])),
        ]
        for name, entrant in contest["entrants"].items()
        for of in entrant["side_effects"]
    ]
    header = ["Entrant", "Source", "Requests", "Applied to", "Changed", "Calls added", "Dropped"]
    tables, shown = [Table(header, rows, 2)], contest["recommended"] or EDIT
    is_changed = unrelated["reply"] != unrelated["baseline_reply"]
    if len(changed := unrelated[is_changed & (unrelated["entrant"] == shown)]):
        cells = _cells(changed[["text", "baseline_reply", "reply"]])
        tables.append(Table(["Request", "Reply before", f"Reply with {shown}"], cells, 3))
    note = (
        f"The first {side_effects.TOKENS} tokens of replies to requests that have nothing to do "
        "with the fix. The verdict does not cover such traffic."
    )
    return Section("Side effects", note, tables=tables)
