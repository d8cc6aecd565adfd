"""A fix's verdict, what the fix does and what to do next, in plain words."""

from sakiko_jax.artifacts.fix import EDIT
from sakiko_jax.report.formats import counted, describe_test_set_uses, marked_if_reused, number
from sakiko_jax.studies.repair.agent import contest_words
from sakiko_jax.studies.repair.agent.choices import ActionChoices
from sakiko_jax.studies.repair.agent.result import AgentResult, SealedRows, TestedFix, UntestedFix
from sakiko_jax.studies.repair.verdicts import certified_words

_LOW_AGREEMENT = 0.8
_RARE = 0.05  # An error rate at which a run that has other remedies asks for no more rows.
_VERBS = {
    "tool_call": "call a tool",
    "request_for_info": "ask the user",
    "cannot_answer": "decline",
    "direct": "answer directly",
    "no_call": "reply without a call",
}
_VERDICTS = {
    "ADMIT": "the edit is a certified repair",
    "DECLINE": "the edit is not a repair, so do not ship it",
    "UNADJUDICABLE": "this test cannot tell whether the edit is a repair",
    "VOID": "the run's own checks failed, so its numbers cannot be trusted",
}
_STOPS = {
    "support": "because the model makes too few errors here to learn one from",
    "router": "because no gate could tell the errors from the other rows",
    "dose": "because the trained edit did not fix enough for what it broke",
}


def verb(action: str) -> str:
    """An action as the words that follow "the model should"."""
    return _VERBS.get(action, f"take the action {action}")


def headline(result: AgentResult) -> str:
    """The verdict in one line."""
    return marked_if_reused(_verdict(result), result["looks"])


def _verdict(result: AgentResult) -> str:
    if result["stopped_at"] == "seal":
        return "SEALED: a fix is ready, and the test rows have not been opened."
    contest, rival = result.get("contest"), ""
    if contest and (chosen := contest["recommended"]) and chosen != EDIT:
        accuracy = contest["entrants"][chosen]["replies"]["accuracy"]
        rival = f" The simpler fix {chosen} is certified at {accuracy:.1%}, and recommended."
    elif _rival_is_sealed(result):
        rival = " Another entrant is ready, and the test rows have not been opened."
    if result["stopped_at"] is not None:
        made = "no edit was made" if contest or rival else "no fix was made"
        return f"{result['verdict']}: {made}, {_STOPS[result['stopped_at']]}.{rival}"
    before, after = result["accuracy"]["before"], result["accuracy"]["after"]
    verdict = f"{result['verdict']}: {_VERDICTS[result['verdict']]}"
    whose = " with the edit" * bool(rival)
    return f"Accuracy {before:.1%} → {after:.1%}{whose}. {verdict}.{rival}"


def lines(result: AgentResult, own_line: str = "") -> list[str]:
    """What happened in a `result`, why, and what limits it. `own_line` is `contest.line`."""
    events = _tested(result) if result["stopped_at"] is None else _untested(result)
    advice = contest_words.lines(contest) if (contest := result.get("contest")) else []
    on_dev = contest_words.own_line(own_line, result["development"].get("rivals", {}))
    left = _left_unrepaired(result) if result["stopped_at"] is None else []
    return [*events, *advice, *left, *on_dev, *_caveats(result)]


def reasons(result: TestedFix) -> list[str]:
    """Why the certified licence gave its verdict, a sentence for each condition."""
    unit = "row" if result["test"]["groups"] == result["test"]["rows"] else "group"
    if not result["counts"]["channel_errors"] and result["verdict"] != "VOID":
        return ["The model made no error on the test rows, so there was nothing to repair."]
    sentences = certified_words.reasons(result["certified"], unit) + _integrity(result)
    if result["verdict"] != "ADMIT" and not result["exploratory"]:
        sentences.append(
            "These test rows have now been seen, so only new ones can admit another fix."
        )
    return sentences


def specificity(result: TestedFix) -> str:
    """How the fix compares with random vectors."""
    compared = result["specificity"]
    if not compared["arms"]:
        return "No random vectors were tried."
    return (
        f"On {counted(compared['rows'], 'error')} that it fired on, {compared['matched']} of "
        f"{compared['arms']} random vectors of the same length did as well as the fix "
        f"(p = {result['p_value']:.3g}). This is a sanity check, with no say in the verdict."
    )


def _tested(result: TestedFix) -> list[str]:
    counts, test, layer = result["counts"], result["test"], result["sites"]["inject"][1]
    jobs = " and ".join(
        f"to {verb(r['action'])} ({counted(r['fired'], 'row')})" for r in result["fix"]["remedies"]
    )
    return [
        f"On {counted(test['rows'], 'sealed test row')}, judged on what the model wrote, the edit "
        f"fixed {counts['fixed']:,} of {counted(counts['channel_errors'], 'error')}, sent "
        f"{counts['other_wrong']:,} sideways to another wrong action, and broke "
        f"{counts['broken']:,} of {counted(counts['correct'], 'correct decision')}.",
        "The edit reads each prompt's last token. Where it expects a mistake, it adds a trained "
        f"vector at layer {layer} that gets the model {jobs}. The other "
        f"{test['rows'] - test['fired']:,} replies are untouched.",
        *([] if result["verdict"] == "ADMIT" else reasons(result)),
        _tools(test),
    ]


def _tools(test: SealedRows) -> str:
    if not (unseen := test["with_unseen_tools"]):
        return (
            "The test had no unseen tools, so the verdict holds for these tools and says nothing "
            "of new ones."
        )
    if unseen == test["rows"]:
        return "Every test row offered tools that the fix had never seen."
    accuracy = test["accuracy_with_unseen_tools"]
    return (
        f"{unseen:,} of the test rows offered unseen tools. On those, accuracy went from "
        f"{accuracy['before']:.1%} to {accuracy['after']:.1%}."
    )


def _untested(result: UntestedFix) -> list[str]:
    development = result["development"]
    opened = "No test row was opened."
    if result["looks"]:
        opened = "The test was opened for other entrants, so only new rows can admit another fix."
    baseline = (
        f"The model is right on {development['accuracy']:.1%} of the "
        f"{counted(development['rows_seen'], 'row')} of development. {opened}"
    )
    go_on = ["Run it again without --development-only to open the test."]
    is_waiting = result["stopped_at"] == "seal" or _rival_is_sealed(result)
    return [baseline, *_integrity(result), *_left_unrepaired(result), *go_on * is_waiting]


def _integrity(result: AgentResult) -> list[str]:
    return [f"Integrity: {problem}." for problem in result["integrity_problems"] or ()]


def _rival_is_sealed(result: AgentResult) -> bool:
    return bool(result["development"].get("rival_is_promising")) and not result.get("contest")


def _left_unrepaired(result: AgentResult) -> list[str]:
    """Why each action with errors has no remedy. With no errors at all, the first one says so."""
    actions = result["development"]["actions"]
    shown = [a for a in actions if a["failed"] and (a["train_errors"] or a is actions[0])]

    def why(chosen: ActionChoices) -> str:
        errors, rows = chosen["train_errors"], chosen["train_rows"]
        is_rare = chosen["failed"] == "support" and errors <= _RARE * rows
        if is_rare and result["development"]["remedies"]:
            return f"the model is already right on {rows - errors:,} of {rows:,} in train."
        return _failure(chosen, result)

    return [f"Rows that should {verb(a['action'])} are left alone: {why(a)}" for a in shown]


def _failure(chosen: ActionChoices, result: AgentResult) -> str:
    needs = result["needs"]
    if chosen["failed"] == "support":
        split, errors, needed = "train", chosen["train_errors"], needs["train_errors"]
        if "dev_errors" in chosen:
            split, errors, needed = "dev", chosen["dev_errors"], needs["dev_errors"]
        if errors >= needed:
            return "train has no row of another action to tell them from. Add some."
        rows = -(-result["data"]["rows"] * needed // errors) if errors else 0
        return (
            f"the model makes {counted(errors, 'error')} in {split}, and a fix needs {needed}. "
            "Add rows on which the model gets this wrong"
            + (f": at this rate, about {rows:,} rows in all." if rows else ", if there are any.")
        )
    if chosen["failed"] == "router":
        return (
            f"its gate (router) has an AUC of {number(chosen['auc'])} on {chosen['dev_errors']} "
            f"dev errors, and needs {needs['auc']:g}. Check that the labels follow from the "
            "prompts, then add rows, or read a later layer with --config.sites.inject_depth=0.85 "
            "and --config.sites.observe_depth=0.85."
        )
    best = chosen["best_on_dev"]
    return (
        f"no dose passed. The best fixed {best['fixed']} of {chosen['dev_errors']} dev errors and "
        f"broke {counted(best['broken'], 'row')}, where fixes must outnumber breaks "
        f"{needs['worth']:g} to one. Raise --config.training.steps or --config.dose.grid, and give "
        "a gold_reply to any rows that lack one."
    )


def _caveats(result: AgentResult) -> list[str]:
    data, development = result["data"], result["development"]
    used_before = result["looks"] > 1 or result["fitted_elsewhere"]
    caveats = describe_test_set_uses(result) if used_before else []
    if data["unlabelled"]:
        caveats.append(f"Set aside for want of a label: {counted(data['unlabelled'], 'row')}.")
    caveats += [f"Not used: {count:,} {reason}." for reason, count in data["left_out"].items()]
    if (share := development["agreement"]) is not None:
        warning = " That is low: is it the same model, with the same prompt?"
        caveats.append(
            f"The model takes the logged action on {share:.0%} of "
            f"{counted(development['logged_rows'], 'row')}.{warning * (share < _LOW_AGREEMENT)}"
        )
    if result["test"] and (cut_off := result["test"]["cut_off"]):
        caveats.append(f"Test replies cut off at readout.max_tokens: {cut_off:,}.")
    return caveats
