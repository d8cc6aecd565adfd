"""What the contest recommends and why, in plain words."""

from collections.abc import Mapping

from sakiko_jax.artifacts.fix import BIAS, EDIT, ENTRANTS, FORCE, PROMPT
from sakiko_jax.report.formats import counted, listed
from sakiko_jax.studies.repair.agent.choices import Tuned
from sakiko_jax.studies.repair.agent.contest_result import Contest, EntrantOnTest, Replies
from sakiko_jax.studies.repair.agent.rivals import FORCED

CLAIMS = {
    "fewer_breaks": "breaks fewer correct rows",
    "better_replies": "writes better replies",
    "better_transfer": "does better on unseen tools",
}


def describe(name: str, entrant: EntrantOnTest) -> str:
    """What the `entrant` of this `name` does, as a phrase."""
    value = entrant["value"]
    if name == PROMPT:
        return f'end the system prompt with "{value}"'
    if name == BIAS:
        return f"add {value:+g} to the logit of the call's opener, for the reply's first token"
    gate = f"where a gate reaches {entrant['threshold']:g}"
    if name == FORCE:
        how = "force the reply's opening" if value == FORCED else "force or ban the call's opener"
        return f"{gate}, {how}"
    what = "add the trained vector" if name == EDIT else "apply its edits"
    return f"{gate}, {what} at a dose of {value:g}"


def lines(contest: Contest) -> list[str]:
    """The recommendation, its reasons, and what to know before following it."""
    entrants, name = contest["entrants"], contest["recommended"]
    if name is None:
        has_rivals = bool({*entrants} & {*ENTRANTS} - {EDIT})
        return (
            ["No built-in rival is admitted either."] * has_rivals
            + _own(contest)
            + _corrections(contest)
        )
    counts = entrants[name]["counts"]
    return [
        f"Recommended: {name}. That is: {describe(name, entrants[name])}. It fixed "
        f"{counts['fixed']:,} and broke {counts['broken']:,}. {_reason(name, contest)}".strip(),
        *_own(contest),
        *_corrections(contest),
        _questions(entrants[name]["replies"], contest["unedited"]),
        *_side_effects(entrants[name]),
        export_command("RUN_FOLDER"),
    ]


def export_command(folder: str) -> str:
    """The line that says how to ship the fix of the run in this `folder`."""
    return f"To ship it: sakiko export {folder} NEW_FOLDER --to transformers"


def own_line(line: str, rivals: Mapping[str, Tuned]) -> list[str]:
    """How the user's `line` did on dev, if it was among the settings of the `rivals`."""
    settings = rivals[PROMPT]["settings"] if PROMPT in rivals else []
    return [
        f"On dev, your line fixed {tried['counts']['fixed']:,} and broke "
        f"{tried['counts']['broken']:,}. The report has the other settings that were tried."
        for tried in settings
        if tried["value"] == line
    ]


def _reason(name: str, contest: Contest) -> str:
    entrants = contest["entrants"]
    if better := [other for other in entrants[name]["beaten_by"] if other not in ENTRANTS]:
        return (
            f"Your {listed(better, 'and')} did better, but only built-in entrants can be exported."
        )
    others = [n for n, entrant in entrants.items() if entrant["verdict"] == "ADMIT" and n != name]
    if {*entrants} == {EDIT}:
        return "No rival was tested."
    if contest["winner"] == name:
        return "It is right more often than every other entrant, beyond chance."
    if not others:
        return "It is the only entrant that is admitted."
    upheld = [CLAIMS[claim["name"]] for claim in contest["claims"] if claim["upheld"]]
    if name == EDIT and upheld and FORCE in others and not entrants[FORCE]["beaten_by"]:
        return f"Forcing is simpler and about as often right, but the edit {' and '.join(upheld)}."
    return "It is the simplest admitted entrant that no other was shown to beat."


def _own(contest: Contest) -> list[str]:
    own = [
        f"{name} reaches {entrant['replies']['accuracy']:.1%} ({entrant['verdict']})"
        for name, entrant in contest["entrants"].items()
        if name not in ENTRANTS
    ]
    return [f"With the edit's gates and as many settings, {listed(own, 'and')}."] if own else []


def _corrections(contest: Contest) -> list[str]:
    """Where Holm's correction made the difference, either way."""
    entrants, sentences = contest["entrants"], []
    correction = f"the correction for {counted(len(entrants), 'entrant')}"
    for name, entrant in entrants.items():
        if entrant["passes_alone"] and not entrant["passes_holm"]:
            sentences.append(
                f"The edit's verdict is that of the run's one planned question. It would not pass "
                f"{correction}, which the rivals must."
                if name == EDIT
                else f"The rival {name} would pass alone, but not with {correction}."
            )
    return sentences


def _questions(fixed: Replies, unedited: Replies) -> str:
    after, before = (replies["quality"]["asks_for_missing"] for replies in (fixed, unedited))
    if not after["of"]:
        return (
            "No reply in words could be checked for what it says, so read some in the report. To "
            "have questions checked, give their rows a gold_reply or a list of what is `missing`."
        )
    without = f", against {before['passed']:,} of {before['of']:,} without it" * bool(before["of"])
    return (
        f"The verdict counts only the kind of reply. With this fix, {after['passed']:,} of the "
        f"{counted(after['of'], 'question')} that a rule could check ask for a value that is "
        f"really missing{without}. Read the replies in the report before you ship."
    )


def _side_effects(entrant: EntrantOnTest) -> list[str]:
    if not (sources := entrant["side_effects"]):
        return []
    rows, changed = sum(s["rows"] for s in sources), sum(s["changed"] for s in sources)
    added, dropped = (
        sum(s["calls_added"] for s in sources),
        sum(s["calls_dropped"] for s in sources),
    )
    calls = f", adding {counted(added, 'call')} and dropping {dropped:,}" * bool(added or dropped)
    advice = " Send it only traffic like the log's, and check yours with `sakiko try`."
    return [
        f"On {counted(rows, 'unrelated request')}, it changed {changed:,} of the replies{calls}."
        + advice * bool(changed)
    ]
