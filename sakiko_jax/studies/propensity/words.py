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
ALL_RARE = "Every subject here is rare, so this cannot compare rare subjects with popular ones."
_RIVALS = ("calling at random", "a threshold on the model's own probability of a call")
_POPULAR = 1000  # Monthly page views. PopQA's well-known subjects have far more.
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
        if not any(result["working_range"]):
            return (
                f"The call rate stays at {unedited:.0%}, since every strength that was tried "
                "breaks calls. Try smaller dial.strengths."
            )
        return (
            f"While calls stay well formed, the dial moves the call rate by under {_TOLERANCE:.0%} "
            f"from its {unedited:.0%}. Try larger dial.strengths, other dial.layers, or more "
            "varied queries."
        )
    met = [
        f"asked for {x['target']:.0%}, it gives {value_of(rate):.0%}"
        if (rate := x["rate"])
        else f"no strength was found for {x['target']:.0%}, which the dev queries never reached"
        for x in result["targets"]
    ]
    return (
        f"The model calls a tool on {unedited:.0%} of test queries, and the dial can set that from "
        f"{low:.0%} to {high:.0%}." + f" {'; '.join(met).capitalize()}." * bool(met)
    )


def lines(result: DialResult) -> list[str]:
    """What supports the headline."""
    return [
        f"The dial adds one direction to the activations at layer {result['layer']}, times a "
        f"strength. On dev, calls stay well formed at strengths from {working_range(result)}.",
        *map(_advice, result["targets"]),
        *(_where_calls_go(result) if result["stopped_at"] is None else []),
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


def are_all_rare(result: FinishedResult) -> bool:
    """Whether the queries have popularities, and none is that of a well-known subject."""
    return bool(result["selectivity"]) and result["selectivity"][-1]["to"] < _POPULAR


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


def _where_calls_go(result: FinishedResult) -> list[str]:
    return [
        ALL_RARE
        if name == RARE and are_all_rare(result)
        else _changes(name, contrast, result["working_range"])
        for name, contrast in result.get("targeting", {}).items()
    ]


def _changes(name: str, contrast: Contrast, strengths: list[float]) -> str:
    """Of added calls if there are any, where nearest half are moved, since a gap has most room."""
    (first, second), (low, high) = _LONG_SIDES[name], strengths
    partial = [x for x in contrast["changes"] if low <= x["strength"] <= high and 0 < x["rate"] < 1]
    if not partial:
        return (
            f"There are too few test queries or strengths to tell whether the dial favours {first}."
        )
    gap = min(partial, key=lambda x: (x["strength"] < 0, abs(x["rate"] - 0.5)))
    had, does = ("no call", "adds one to") if gap["strength"] > 0 else ("a call", "keeps it on")
    by_verdict: dict[str, list[str]] = {}
    for rival, lead in zip(_RIVALS, (gap["gap"], gap["lead"]), strict=True):
        by_verdict.setdefault(_compared(lead), []).append(rival)
    verdicts = [f"{verdict} {listed(rivals, 'or')}" for verdict, rivals in by_verdict.items()]
    return (
        f"Unedited, {gap['rows']:,} replies have {had}. Among them, strength {gap['strength']:g} "
        f"{does} {gap['first']:.0%} of {first}, and {gap['second']:.0%} of {second}. That is "
        f"{', and '.join(verdicts)}."
    )


def _compared(lead: EstimateFields) -> str:
    if (lead["low"] or 0) > 0:
        return "better than"
    return "worse than" if (lead["high"] or 0) < 0 else "not shown to differ from"
