"""An audit's verdict and its reasons, in plain words."""

from typing import Any

from sakiko_jax.report.formats import channel_name, counted, looks, number
from sakiko_jax.studies.repair.verdicts import certified_words, stop_words

Result = dict[str, Any]

_LOW_AGREEMENT = 0.8

MEANINGS = {
    "support": "Errors in the channel",
    "gain": "Target gain",
    "gain_interval": "Lower bound of target gain",
    "specificity": "p against random directions",
    "hit": "Target hit",
    "hit_interval": "Lower bound of target hit",
    "collateral": "Share of correct rows broken",
    "collateral_interval": "Upper bound of that share",
    "net_gain": "Rows fixed, less rows broken",
    "zero_arm": "A zero dose changes nothing",
    "integrity": "The records are whole and consistent",
    "collateral_bound": "Exact bound on harm to correct rows",
    "exposed_bound": "Exact bound on harm to exposed rows",
    "coverage": "Share of the channel repaired",
    "group_gain_interval": "Lower bound of target gain, by group",
    "group_hit_interval": "Lower bound of target hit, by group",
    "group_collateral_bound": "Exact bound on groups with a break",
    "group_exposed_bound": "Exact bound on exposed groups with a break",
}
_FAILURES = {
    "support": "The channel has too few errors to judge",
    "gain": "Too few errors reached the right action, against those that went to another wrong one",
    "gain_interval": "The gain could be luck",
    "specificity": "Random directions did as well too often",
    "hit": "Too few of the errors that moved reached the right action",
    "hit_interval": "It is not certain that moved errors mostly reach the right action",
    "collateral": "Too many correct decisions broke",
    "collateral_interval": "Harm to correct decisions may be over the limit",
    "net_gain": "It broke more rows than it fixed, so accuracy fell",
    "zero_arm": "A zero dose did not reproduce the baseline",
    "integrity": "The records are incomplete or inconsistent",
    "collateral_bound": "The correct rows do not rule out harm",
    "exposed_bound": "The correct rows that were fired on do not rule out harm",
    "coverage": "Too little of the channel was repaired",
    "group_gain_interval": "With related rows counted together, the gain could be luck",
    "group_hit_interval": "With related rows counted together, target hit is uncertain",
    "group_collateral_bound": "The groups with correct rows do not rule out harm",
    "group_exposed_bound": "The groups that were fired on do not rule out harm",
}
_MISSING = {
    "specificity": "there are too few random arms for a p-value to pass",
    "zero_arm": "there is no zero arm",
}
_HEADLINES = {
    "ADMIT": "ADMIT: the evidence supports calling this a repair.",
    "DECLINE": "DECLINE: the evidence does not support calling this a repair.",
    "UNADJUDICABLE": "UNADJUDICABLE: this evidence cannot decide whether it is a repair.",
    "VOID": "VOID: the run's own checks failed, so its numbers cannot be trusted.",
    None: "SEALED: development is done, and the test rows have not been opened.",
}


def headline(result: Result) -> str:
    return _HEADLINES[result["verdict"]]


def reasons(result: Result) -> list[str]:
    """What happened, then why the verdict is what it is."""
    if result["stopped_at"] == "seal":
        return ["Run it again without stopping after development to open the test."]
    if result["stopped_at"]:
        stop = f"The run stopped in development, at {result['stopped_at']}, before any test."
        return [stop, *stop_words.failures(result), *stop_words.next_steps(result)]
    counts, scope = result["counts"], "of every kind"
    if result["channel"]:
        scope = f"in the channel {channel_name(result['channel'])} (gold → baseline)"
    lines = [
        f"Of {counted(counts['channel_errors'], 'error')} {scope}, "
        f"{counts['arrived']:,} reached gold, "
        f"{counts['other_wrong']:,} went to another wrong action "
        f"and {counts['retained']:,} stayed.",
        f"Over all rows, {counts['fixed']:,} were fixed, and {counts['broken']:,} of "
        f"{counts['correct']:,} correct ones broke ({counts['exposed']:,} were exposed): "
        f"net {result['net_gain']:+,}, McNemar p = {result['mcnemar_p']:.3g}.",
        *_failures(result),
        *(f"Integrity: {problem}." for problem in result["integrity_problems"]),
        *(f"{name} was not evaluated: {_MISSING[name]}." for name in result["not_evaluated"]),
    ]
    if result["short_of_rows"]:
        size = f"about {result['rows_needed']:,}" if result["rows_needed"] else "over a million"
        lines.append(
            f"If these estimates are the truth, a fresh test needs {size} independent rows to be "
            "admitted 80% of the time."
        )
    others = [_under(name, result) for name in result["licences"] if name != result["licence"]]
    return [*lines, " ".join([f"The {result['licence']} licence binds.", *others])]


def certified_reasons(result: Result) -> list[str]:
    unit = "row" if result["certified"]["groups"] == result["rows"] else "group"
    return certified_words.reasons(result["certified"], unit)


def _failures(result: Result) -> list[str]:
    if result["licence"] == "certified":
        return certified_reasons(result)
    conditions = {condition["name"]: condition for condition in result["conditions"]}
    return [_failure(conditions[name]) for name in result["failed"]]


def _under(licence: str, result: Result) -> str:
    """The ruling of a licence that does not bind."""
    ruling, why = result["licences"][licence], ""
    if extra := [name for name in ruling["failed"] if name not in result["failed"]]:
        also = "also " * (len(extra) < len(ruling["failed"]))
        why = f", failing {also}{', '.join(extra)}"
    elif ruling["verdict"] == "UNADJUDICABLE" and not ruling["failed"]:
        missing = " and ".join(ruling["not_evaluated"])
        why = f", with {missing} not evaluated" if missing else ", being exploratory"
    whole = licence == "certified" and not result.get("channel_named", True)
    return f"Under {licence}{', for the whole change' * whole}: {ruling['verdict']}{why}."


def caveats(result: Result) -> list[str]:
    lines = []
    if result["verdict"] == "ADMIT" and result["net_gain"] < 0:
        lines.append(
            "WARNING: this edit broke more rows than it fixed. Its ADMIT was stored under an "
            "earlier rule; today every licence gives DECLINE."
        )
    if folds := result.get("folds"):
        lines.append(
            f"Exploratory, so it can never be admitted: cross-fitted over {folds} folds. It judges "
            "the method, not one direction, and its intervals leave out the luck of each fit."
        )
    elif result["exploratory"] and result.get("development", {}).get("exploratory"):
        gates = " ".join(stop_words.failures(result))
        lines.append(f"Exploratory, so it can never be admitted: it went on past a gate. {gates}")
    elif result["exploratory"] and "development" in result:
        lines.append("Exploratory, so it can never be admitted: its test rows were opened before.")
    elif result["exploratory"] and (result["channel_named"] or not result["channel"]):
        why = "was exploratory" + ", or a second look" * (result["licence"] == "certified")
        lines.append(f"Exploratory, so it can never be admitted: its run {why}.")
    elif result["exploratory"]:
        lines.append(
            "Exploratory, so it can never be admitted: no channel was named in advance. Every "
            "channel is covered, and the largest is shown first."
        )
    if not result["preregistered"]:
        lines.append("This is not preregistered: no frozen plan fixed the channel and thresholds.")
    if logs := result.get("logs_judged"):
        lines.append(
            f"Bound to the plan {result['plan'][:12]}, which has judged {counted(logs, 'log')}."
        )
    lines += looks(result)
    if len(result.get("actions") or ()) == 2:
        lines.append(
            "With two actions, no error can go to another wrong one: that count is always 0."
        )
    tested = "development" in result and not result["stopped_at"]
    if tested and not result["development"]["channels"][0]["train_references"]:
        lines.append("With no references in train, difference_of_means uses all other rows.")
    if ties := result.get("zero_arm", {}).get("ties"):
        lines.append(f"Numerical ties, held at their baseline decision unless they broke: {ties}.")
    return lines + agreement(result.get("development", {})) + result.get("notes", [])


def agreement(development: Result) -> list[str]:
    if (share := development.get("agreement")) is None:
        return []
    rows = counted(development["logged_rows"], "row")
    warning = (
        "WARNING: that is low, so this audit is not about what your agent does. Give candidates "
        "closer to its replies, or read generated decisions."
    )
    line = f"The readout agrees with the logged action on {share:.0%} of {rows}."
    return [line] + [warning] * (share < _LOW_AGREEMENT)


def _failure(condition: dict[str, Any]) -> str:
    name = condition["name"]
    figures = f" is {number(condition['observed'])}, needs {condition['needs']}"
    return f"{_FAILURES[name]} ({name}{figures if condition['needs'] else ''})."
