"""A fix's verdict, what the fix does and what to do next, in plain words."""

from typing import Any

from sakiko_jax.report.formats import counted, looks, number
from sakiko_jax.studies.repair.verdicts import certified_words

Result = dict[str, Any]

_LOW_AGREEMENT = 0.8
_VERBS = {
    "tool_call": "call a tool",
    "request_for_info": "ask the user",
    "cannot_answer": "decline",
    "direct": "answer directly",
    "no_call": "reply without a call",
}
_VERDICTS = {
    "ADMIT": "the fix is a certified repair",
    "DECLINE": "the fix is not a repair, so do not ship it",
    "UNADJUDICABLE": "this test cannot tell whether the fix is a repair",
    "VOID": "the run's own checks failed, so its numbers cannot be trusted",
}
_STOPS = {
    "support": "no fix was made, because the model makes too few errors here to learn one from",
    "router": "no fix was made, because no gate could tell the errors from the other rows",
    "dose": "no fix was made, because the trained edit did not fix enough for what it broke",
}


def verb(action: str) -> str:
    return _VERBS.get(action, f"take the action {action}")


def headline(result: Result) -> str:
    if result["stopped_at"] == "seal":
        return "SEALED: a fix is ready, and the test rows have not been opened."
    if result["stopped_at"]:
        return f"{result['verdict']}: {_STOPS[result['stopped_at']]}."
    before, after = result["accuracy"]["before"], result["accuracy"]["after"]
    verdict = f"{result['verdict']}: {_VERDICTS[result['verdict']]}"
    return f"Accuracy {before:.1%} → {after:.1%}. {verdict}."


def lines(result: Result) -> list[str]:
    """What happened, why the verdict is what it is, and what limits it."""
    tested = not result["stopped_at"]
    return [*(_tested(result) if tested else _untested(result)), *_caveats(result)]


def reasons(result: Result) -> list[str]:
    """The certified licence's conditions."""
    unit = "row" if result["test"]["groups"] == result["test"]["rows"] else "group"
    problems = [f"Integrity: {problem}." for problem in result["integrity_problems"]]
    if not result["counts"]["channel_errors"] and result["verdict"] != "VOID":
        return ["The model made no error on the test rows, so there was nothing to repair."]
    spent = ["These test rows have now been seen, so only new ones can admit another fix."]
    found = certified_words.reasons(result["certified"], unit) + problems
    return found + spent * (result["verdict"] != "ADMIT" and not result["exploratory"])


def specificity(result: Result) -> str:
    found = result["specificity"]
    if not found["arms"]:
        return "No random vectors were tried."
    return (
        f"On {counted(found['rows'], 'error')} that it fired on, {found['matched']} of "
        f"{found['arms']} random vectors of the same length did as well as the fix "
        f"(p = {result['p_value']:.3g}). This is a sanity check, and does not bind."
    )


def _tested(result: Result) -> list[str]:
    counts, test, layer = result["counts"], result["test"], result["sites"]["inject"][1]
    jobs = " and ".join(
        f"to {verb(r['action'])} ({counted(r['fired'], 'row')})" for r in result["fix"]["remedies"]
    )
    return [
        f"On {counted(test['rows'], 'sealed test row')}, judged on what the model wrote, it fixed "
        f"{counts['fixed']:,} of {counted(counts['channel_errors'], 'error')}, sent "
        f"{counts['other_wrong']:,} sideways to another wrong action, and broke "
        f"{counts['broken']:,} of {counted(counts['correct'], 'correct decision')}.",
        "The fix reads each prompt's last token. Where it expects a mistake, it adds a trained "
        f"vector at layer {layer} that gets the model {jobs}. The other "
        f"{test['rows'] - test['fired']:,} replies are untouched.",
        *([] if result["verdict"] == "ADMIT" else reasons(result)),
        _tools(test),
        *_left_unrepaired(result),
    ]


def _tools(test: dict[str, Any]) -> str:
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


def _untested(result: Result) -> list[str]:
    development = result["development"]
    baseline = (
        f"The model is right on {development['accuracy']:.1%} of the "
        f"{counted(development['rows_seen'], 'row')} read so far. No test row was opened."
    )
    go_on = ["Run it again without --development-only to open the test."]
    return [baseline, *_left_unrepaired(result), *go_on * (result["stopped_at"] == "seal")]


def _left_unrepaired(result: Result) -> list[str]:
    """Why each action with errors has no remedy. With no errors at all, the first one says so."""
    actions = result["development"]["actions"]
    shown = [a for a in actions if a["failed"] and (a["train_errors"] or a is actions[0])]
    return [
        f"No remedy for rows that should {verb(found['action'])}: {_failure(found, result)}"
        for found in shown
    ]


def _failure(found: dict[str, Any], result: Result) -> str:
    needs = result["needs"]
    if found["failed"] == "support":
        split = "dev" if "dev_errors" in found else "train"
        errors, needed = found[f"{split}_errors"], needs[f"{split}_errors"]
        if errors >= needed:
            return "support failed, since train has no row of another action. Add some."
        rows = -(-result["data"]["rows"] * needed // errors) if errors else 0
        return (
            f"support failed, with {counted(errors, 'error')} in {split} where it needs {needed}. "
            "Add rows on which the model gets this wrong"
            + (f": at this rate, about {rows:,} rows in all." if rows else ", if there are any.")
        )
    if found["failed"] == "router":
        return (
            f"its gate (router) has an AUC of {number(found['auc'])} on {found['dev_errors']} dev "
            f"errors, and needs {needs['auc']:g}. Check that the labels follow from the prompts, "
            "then add rows, or read a later layer with --config.sites.inject_depth=0.85 and "
            "--config.sites.observe_depth=0.85."
        )
    best = found["best_on_dev"]
    return (
        f"no dose passed. The best fixed {best['fixed']} of {found['dev_errors']} dev errors and "
        f"broke {counted(best['broken'], 'row')}, where fixes must outnumber breaks "
        f"{needs['worth']:g} to one. Raise --config.training.steps or --config.dose.grid, and give "
        "a gold_reply to any rows that lack one."
    )


def _caveats(result: Result) -> list[str]:
    data, development = result["data"], result["development"]
    found = looks(result) if result["looks"] > 1 or result["fitted_elsewhere"] else []
    if data["unlabelled"]:
        found.append(f"Set aside for want of a label: {counted(data['unlabelled'], 'row')}.")
    found += [f"Not used: {count:,} {reason}." for reason, count in data["left_out"].items()]
    if (share := development["agreement"]) is not None:
        warning = " That is low: is it the same model, with the same prompt?"
        found.append(
            f"The model takes the logged action on {share:.0%} of "
            f"{counted(development['logged_rows'], 'row')}.{warning * (share < _LOW_AGREEMENT)}"
        )
    if cut_off := (result["test"] or {}).get("cut_off"):
        found.append(f"Test replies cut off at readout.max_tokens: {cut_off:,}.")
    return found
