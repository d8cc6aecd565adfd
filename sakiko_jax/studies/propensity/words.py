"""The dial's findings in sentences, for the top of its report."""

from sakiko_jax.report.formats import interval, listed, number
from sakiko_jax.stats.intervals import EstimateFields
from sakiko_jax.studies.propensity.choices import Target
from sakiko_jax.studies.propensity.records import ALL_TOOLS
from sakiko_jax.studies.propensity.result import DialResult, FinishedResult, value_of
from sakiko_jax.studies.propensity.targeting import RARE, UNANSWERED, Contrast

SIDES = {
    UNANSWERED: ("unanswered queries", "answered ones"),
    RARE: ("rare subjects", "popular ones"),
}
_LONG_SIDES = SIDES | {UNANSWERED: ("queries that the model cannot answer alone", "the rest")}
_TOLERANCE = 0.1  # Call rates that are nearer than this count as one.


def headline(result: DialResult) -> str:
    """Which call rates can be set, and how near the requested ones came."""
    if result["stopped_at"] is not None:
        return (
            f"SEALED: the dial is at layer {result['layer']}, and the test queries have not been "
            "opened."
        )
    (low, high), curve = reach(result), result["call_rate"][ALL_TOOLS]
    unedited = next(value_of(point) for point in curve if point["strength"] == 0)
    if high - low < _TOLERANCE:
        remedy = (
            "Every strength that was tried breaks calls, so try smaller dial.strengths."
            if not any(result["working_range"])
            else "Try larger dial.strengths, other dial.layers, or more varied queries."
        )
        return f"The dial does not move the call rate, which stays near {unedited:.0%}. {remedy}"
    met = [
        f"asked for {x['target']:.0%}, it gives {value_of(rate):.0%}"
        if (rate := x["rate"])
        else f"{x['target']:.0%} is out of reach"
        for x in result["targets"]
    ]
    return (
        f"The model calls a tool on {unedited:.0%} of test queries, and the dial can set that from "
        f"{low:.0%} to {high:.0%}." + f" {'; '.join(met).capitalize()}." * bool(met)
    )


def lines(result: DialResult) -> list[str]:
    """What supports the headline."""
    contrasts = result.get("targeting", {}) if result["stopped_at"] is None else {}
    return [
        f"The dial adds one direction to the activations at layer {result['layer']}, times a "
        f"strength. On dev, calls stay well formed at strengths from {working_range(result)}.",
        *map(_advice, result["targets"]),
        *(_targeting(name, contrast) for name, contrast in contrasts.items()),
        "Brackets hold 95% intervals. They take queries that differ to be independent, so if yours "
        "are related, such as rewordings of one question, they are too narrow.",
    ]


def working_range(result: DialResult) -> str:
    """The strengths between which calls stay well formed."""
    low, high = result["working_range"]
    return f"{low:g} to {high:g}"


def reach(result: FinishedResult) -> tuple[float, float]:
    """The lowest and the highest call rate on test, within the working range."""
    low, high = result["working_range"]
    curve = result["call_rate"][ALL_TOOLS]
    rates = [value_of(point) for point in curve if low <= point["strength"] <= high]
    return min(rates), max(rates)


def _advice(target: Target) -> str:
    """Which strength to use for a target, or that it was missed."""
    asked, strength = target["target"], target["strength"]
    if strength is None:
        return f"No strength in that range gives a call rate of {asked:g}."
    rates: dict[str, EstimateFields] = {}
    if calibrated := target.get("calibrated"):  # Some stored runs have none.
        rates[f"on {number(calibrated['rows'])} train and dev queries"] = calibrated
    if tested := target.get("rate"):
        rates["on test"] = tested
    missed = any(round(abs(value_of(rate) - asked), 9) > _TOLERANCE for rate in rates.values())
    advice = (
        f"Strength {strength:.3g}, solved for a call rate of {asked:g}, misses."
        if missed
        else f"For a call rate of {asked:g}, use strength {strength:.3g}."
    )
    evidence = ", and ".join(f"{interval(rate)} {where}" for where, rate in rates.items())
    return f"{advice} It gives {evidence}." if evidence else advice


def _targeting(name: str, contrast: Contrast) -> str:
    """At the strength whose call rate is nearest one half, where a gap has most room."""
    first, second = _LONG_SIDES[name]
    added = [x for x in contrast["gaps"] if x["op"] == "add" and 0 < x["rate"] < 1]
    if not added:
        why = "no strength calls on only some" if contrast["gaps"] else "the test has only one kind"
        return f"Calls on {first} cannot be compared with those on {second}: {why}."
    gap = min(added, key=lambda x: abs(x["rate"] - 0.5))
    rivals = {
        "calling at random": gap["gap"],
        "a threshold on the model's own probability of a call": gap["lead"],
    }
    comparisons = [f"{_compared(lead)} {rival}" for rival, lead in rivals.items()]
    return (
        f"At strength {gap['strength']:g} it calls on {gap['first']:.0%} of {first}, and on "
        f"{gap['second']:.0%} of {second}. That is {listed(comparisons, 'and')}."
    )


def _compared(lead: EstimateFields) -> str:
    if (lead["low"] or 0) > 0:
        return "better than"
    return "worse than" if (lead["high"] or 0) < 0 else "not told apart from"
