"""An audit's verdict and its reasons, in plain words."""

from sakiko_jax.report.formats import (
    channel_name,
    counted,
    describe_test_set_uses,
    marked_if_reused,
    number,
)
from sakiko_jax.stats.licence import LICENCES
from sakiko_jax.stats.licence.interface import Criterion
from sakiko_jax.studies.repair.verdicts import certified_words, stop_words
from sakiko_jax.studies.repair.verdicts.result import AnyResult, ConditionFields

_LOW_AGREEMENT = 0.8

_HEADLINES = {
    "ADMIT": "ADMIT: the evidence supports calling this a repair.",
    "DECLINE": "DECLINE: the evidence does not support calling this a repair.",
    "UNADJUDICABLE": "UNADJUDICABLE: this evidence cannot decide whether it is a repair.",
    "VOID": "VOID: the run's own checks failed, so its numbers cannot be trusted.",
    None: "SEALED: development is done, and the test rows have not been opened.",
}


def headline(result: AnyResult) -> str:
    """The verdict in one sentence, and then whatever makes it or a part of it exploratory."""
    verdict, mark = _HEADLINES[result["verdict"]], ""
    if result["stopped_at"]:
        return verdict
    if result["exploratory"]:
        return f"{verdict} Exploratory: {_why_exploratory(result)}."
    if result.get("second_look"):
        mark = " Exploratory: another plan had opened these test rows."
    elif (logs := result.get("logs_judged") or 0) > 1:
        mark = f" Exploratory: this plan has judged {logs} logs, with no correction for that."
    elif result["verdict"] == "ADMIT" and result["channel"] and not result["preregistered"]:
        chosen = "change" if result.get("open_answers") else "channel"
        mark = f" Exploratory, unless the {chosen} was chosen before these rows were seen."
    if result["channel"] and len(result["channels"]) > 1:
        mark += " The other channels are exploratory."
    return marked_if_reused(verdict, result.get("looks", 0)) + mark


def is_repeat(result: AnyResult) -> bool:
    """Whether a result's rows were tested before, or its plan has judged other logs."""
    counts = result.get("looks", 0), result.get("logs_judged") or 0
    return max(counts) > 1 or result.get("second_look", False)


def reasons(result: AnyResult) -> list[str]:
    """Sentences on what happened, why the verdict is what it is, and what other licences say."""
    if result["stopped_at"] == "seal":
        return ["Run it again without stopping after development to open the test."]
    if result["stopped_at"]:
        stop = f"The run stopped in development, at {result['stopped_at']}, before any test."
        return [stop, *stop_words.failures(result), *stop_words.next_steps(result)]
    counts, scope = result["counts"], "of every kind"
    if result["channel"]:
        scope = f"in the channel {channel_name(result['channel'])} (gold → baseline)"
    by_group = " by group" * (result.get("groups", result["rows"]) < result["rows"])
    lines = [
        f"Of {counted(counts['channel_errors'], 'error')} {scope}, "
        f"{counts['arrived']:,} reached gold, "
        f"{counts['other_wrong']:,} went to another wrong action "
        f"and {counts['retained']:,} stayed.",
        f"Over all rows, {counts['fixed']:,} were fixed, and {counts['broken']:,} of "
        f"{counts['correct']:,} correct ones broke ({counts['exposed']:,} were exposed): "
        f"net {result['net_gain']:+,}, McNemar p = {result['mcnemar_p']:.3g}{by_group}.",
        *_failures(result),
        *(f"Integrity: {problem}." for problem in result["integrity_problems"]),
        *(
            f"{name} was not evaluated: {criterion(name).missing}."
            for name in result["not_evaluated"]
        ),
    ]
    if result["short_of_rows"]:
        size = f"about {result['rows_needed']:,}" if result["rows_needed"] else "over a million"
        lines.append(
            f"If these estimates are the truth, a fresh test needs {size} independent rows to be "
            "admitted 80% of the time."
        )
    others = [_under(name, result) for name in result["licences"] if name != result["licence"]]
    return [*lines, " ".join([f"The {result['licence']} licence binds.", *others])]


def certified_reasons(result: AnyResult) -> list[str]:
    """Sentences on why the certified licence ruled as it did, whether or not it binds."""
    unit = "row" if result["certified"]["groups"] == result["rows"] else "group"
    return certified_words.reasons(result["certified"], unit)


def criterion(name: str) -> Criterion:
    """The criterion behind a result's condition of this name, which has the words for it."""
    return next(c for licence in LICENCES.values() for c in licence.criteria if c.name == name)


def licences_with_criteria(result: AnyResult) -> list[str]:
    """The names of the licences that a result's `conditions` belong to."""
    return [name for name in result["licences"] if LICENCES[name].criteria]


def _failures(result: AnyResult) -> list[str]:
    if LICENCES[result["licence"]].has_certificate:
        return certified_reasons(result)
    conditions = {condition["name"]: condition for condition in result["conditions"]}
    return [_failure(conditions[name]) for name in result["failed"]]


def _under(licence: str, result: AnyResult) -> str:
    """The ruling of a licence that does not bind."""
    ruling, why = result["licences"][licence], ""
    if extra := [name for name in ruling["failed"] if name not in result["failed"]]:
        also = "also " if len(extra) < len(ruling["failed"]) else ""
        why = f", failing {also}{', '.join(extra)}"
    elif ruling["verdict"] == "UNADJUDICABLE" and not ruling["failed"]:
        missing = " and ".join(ruling["not_evaluated"])
        why = f", with {missing} not evaluated" if missing else ", being exploratory"
    pooled = LICENCES[licence].judges_whole_change and not result.get("channel_named", True)
    scope = ", for the whole change" if pooled else ""
    return f"Under {licence}{scope}: {ruling['verdict']}{why}."


def caveats(result: AnyResult) -> list[str]:
    """Sentences on what limits the verdict, such as the lack of a plan or a test used before."""
    lines = []
    if result["verdict"] == "ADMIT" and result["net_gain"] < 0:
        lines.append(
            "WARNING: this edit broke more rows than it fixed. Its ADMIT was stored under an "
            "earlier rule; today every licence gives DECLINE."
        )
    if not result["stopped_at"]:
        lines += _groups(result) + _unbounded_harm(result) + _refits(result)
    if result["exploratory"]:
        never = f"Exploratory, so it can never be admitted: {_why_exploratory(result)}."
        lines.append(" ".join([never, *_on_exploring(result)]))
    elif result["verdict"] == "ADMIT" and is_repeat(result):
        lines.append(
            "WARNING: this ADMIT is not corrected for the other tests, and each was a chance of a "
            "false one. Confirm it on fresh rows, under a new plan."
        )
    if not result["preregistered"]:
        lines.append("This is not preregistered: no frozen plan fixed the channel and thresholds.")
    if logs := result.get("logs_judged"):
        lines.append(
            f"Bound to the plan {result['plan'][:12]}, which has judged {counted(logs, 'log')}."
        )
    lines += describe_test_set_uses(result)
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


def _groups(result: AnyResult) -> list[str]:
    """Which figures respect the rows' groups, and which do not."""
    certified = result.get("certified")
    has_column = any(condition["name"].startswith("group_") for condition in result["conditions"])
    if not has_column or (certified and certified["groups"] == result["rows"]):
        return []
    figures = (
        f"The {result['rows']:,} rows come in {counted(result['groups'], 'group')}, which the "
        "rates' intervals and the McNemar test respect."
        if "groups" in result
        else "WARNING: the rows have groups, but this result was stored under earlier rules. Its "
        "intervals and McNemar test take rows to be independent, and its strict licence can pass "
        "on too few groups. `sakiko adjudicate RUN_FOLDER` applies the present rules."
    )
    if result["licence"] != "paper":
        return [figures, "The paper's licence ignores groups, so do not go by its verdict."]
    verdict = f", which is {certified['verdict']}" if certified else ""
    return [
        figures,
        "WARNING: the paper's licence ignores groups, and on dialogues it admits harmful edits far "
        f"too often. Go by the certified verdict{verdict}.",
    ]


def _unbounded_harm(result: AnyResult) -> list[str]:
    """Where the paper's bound on harm passes only because a bootstrap of no breaks is all zeros."""
    counts = result["counts"]
    bound = next(c for c in result["conditions"] if c["name"] == "collateral_bound")
    if result["licence"] != "paper" or counts["broken"] or not counts["correct"] or bound["passed"]:
        return []
    return [
        "With no break, the paper's bootstrap bounds harm at 0. "
        f"The exact bound from {counted(counts['correct'], 'correct row')} is "
        f"{bound['observed']:.1%}."
    ]


def _refits(result: AnyResult) -> list[str]:
    developed = result.get("development", {}).get("channels", [])
    if not (refits := [refit for c in developed for refit in c.get("refits", {}).values()]):
        return []
    stopped = sum(refit["budget"] is None for refit in refits)
    return [
        f"Of {counted(len(refits), 'refit')} on shuffled labels, {stopped:,} stopped in "
        "development, and count as no edit."
    ]


def _why_exploratory(result: AnyResult) -> str:
    if folds := result.get("folds"):
        return f"cross-fitted over {folds} folds"
    if result.get("development", {}).get("exploratory"):
        return "it went on past a gate"
    if "development" in result:
        return "its test rows were opened before"
    if result["channel"] and not result["channel_named"]:
        return "no channel was named in advance"
    if result["off_plan"]:
        return "this is not the channel that its run set out to test"
    if LICENCES[result["licence"]].needs_unopened_rows and result["second_look"]:
        return "its run was a second look"
    return "its run was exploratory"


def _on_exploring(result: AnyResult) -> list[str]:
    """What follows `_why_exploratory`."""
    if result.get("folds"):
        return [
            "It judges the method, not one direction, and its intervals leave out the luck of each "
            "fit."
        ]
    if "development" in result:
        return stop_words.failures(result)
    if result["channel"] and not result["channel_named"]:
        return ["Every channel is covered, and the largest is shown first."]
    return []


def agreement(development: AnyResult) -> list[str]:
    """Sentences on how often the model's decision, as read here, is the one in the user's log.

    Args:
      development: A result's field of that name, or what `preflight` returned.

    Returns:
      The share, and a warning if it is low; nothing if the rows had no logged action.
    """
    if (share := development.get("agreement")) is None:
        return []
    rows = counted(development["logged_rows"], "row")
    warning = (
        "WARNING: that is low, so this audit is not about what your agent does. Give candidates "
        "closer to its replies, or read generated decisions."
    )
    line = f"The readout agrees with the logged action on {share:.0%} of {rows}."
    return [line, warning] if share < _LOW_AGREEMENT else [line]


def _failure(condition: ConditionFields) -> str:
    name = condition["name"]
    figures = f" is {number(condition['observed'])}, needs {condition['needs']}"
    return f"{criterion(name).failure} ({name}{figures if condition['needs'] else ''})."
