"""An audit's verdict and its reasons, in plain words."""

from sakiko_jax.report.formats import channel_name, counted, describe_test_set_uses, number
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
    """The verdict in one sentence."""
    return _HEADLINES[result["verdict"]]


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
    if why := _why_exploratory(result):
        lines.append(f"Exploratory, so it can never be admitted: {why}")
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


def _why_exploratory(result: AnyResult) -> str | None:
    if folds := result.get("folds"):
        return (
            f"cross-fitted over {folds} folds. It judges the method, not one direction, and its "
            "intervals leave out the luck of each fit."
        )
    if not result["exploratory"]:
        return None
    if result.get("development", {}).get("exploratory"):
        return f"it went on past a gate. {' '.join(stop_words.failures(result))}"
    if "development" in result:
        return "its test rows were opened before."
    if result["channel"] and not result["channel_named"]:
        return (
            "no channel was named in advance. Every channel is covered, and the largest is shown "
            "first."
        )
    if LICENCES[result["licence"]].needs_unopened_rows:
        return "its run was exploratory, or a second look."
    return "its run was exploratory."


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
