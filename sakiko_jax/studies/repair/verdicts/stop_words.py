"""Why an audit failed a gate in development, and what to do about it.

Development has three gates: `support` (enough errors, and enough references, which are rows where
the model rightly chose the channel's gold action), `router` and `dose`.

Thresholds come from the result's `gates`. A result of format 1 has none, and gets the counts alone.
"""

from collections.abc import Mapping
from typing import Any

from sakiko_jax.report.formats import channel_name, counted, number
from sakiko_jax.studies.repair.verdicts.result import AnyResult

Developed = Mapping[str, Any]
"""What development found for one channel: an item of a result's `development["channels"]`."""

_SUPPORT = {
    "train_errors": "errors in train",
    "train_references": "references in train",
    "dev_errors": "errors in dev",
    "dev_references": "references in dev",
}
# Each condition on a dose: its rate, the part of the estimate tested, and its threshold's key.
_DOSE_CONDITIONS = {
    "gain": ("target_gain", "value", "min_gain"),
    "gain_interval": ("target_gain", "low", "min_gain"),
    "hit": ("target_hit", "value", "min_hit"),
    "hit_interval": ("target_hit", "low", "min_hit"),
    "collateral": ("collateral", "value", "max_collateral"),
    "collateral_interval": ("collateral", "high", "max_collateral"),
}
_GO_ON = (
    "To see the test's tables anyway, as an exploratory run, add --config.go_on_past_gates=True."
)


def failures(result: AnyResult) -> list[str]:
    """One sentence or two for each gate that the primary channel failed, with its figures."""
    primary, gates = result["development"]["channels"][0], result.get("gates", {})
    explain = {"support": _support, "router": _router, "dose": _dose}
    return [explain[gate](primary, gates.get(gate, {})) for gate in primary["failed_gates"]]


def next_steps(result: AnyResult) -> list[str]:
    """What to do about the gate at which the run stopped."""
    primary = result["development"]["channels"][0]
    if result["stopped_at"] == "support":
        return [for_absent_rows(primary) or _more_rows(result)]
    if result["stopped_at"] == "router":
        advice = (
            "Try the router at another layer (--config.sites.observe_layer) or with more rows. "
            "Or use `sakiko repair`, which chooses its gate by what the fix does."
        )
    else:
        advice = f"{_other_dose(primary)} Or use `sakiko repair`, which trains its edit."
    return [advice, f"A changed config needs a new folder. {_GO_ON}"]


def absent_rows(channel: Developed) -> str:
    """The kinds of row of which a channel has none at all, such as "references in dev"."""
    return " and ".join(words for key, words in _SUPPORT.items() if not channel[key])


def for_absent_rows(channel: Developed) -> str | None:
    """The advice for a channel that more rows of the same kind would not help; else None."""
    gold, source = channel["gold"], channel["source"]
    if not channel["train_errors"] + channel["dev_errors"]:
        return (
            f"The model never chooses {source} where {gold} is right in these rows, so this "
            "channel has nothing to repair. Name one that has errors in --config.channels.primary, "
            "or add rows that the model gets wrong."
        )
    if not channel["train_references"] + channel["dev_references"]:
        return (
            f"The model never chooses {gold} where it should in these rows, so there are no "
            "correct examples to compare with. Use `sakiko repair`, which needs none."
        )
    return None


def _more_rows(result: AnyResult) -> str:
    primary, least = result["development"]["channels"][0], result.get("gates", {}).get("support")
    advice = "Add rows: `sakiko preflight` says how many."
    if not result["folds"]:
        advice += " With these rows, --config.data.folds=5 gives an exploratory estimate."
    if not least or any(primary[key] < least[key] for key in _SUPPORT if "references" in key):
        advice += " Or use `sakiko repair`, which needs no references."
    return advice


def _needs(limits: dict[str, Any], key: str, relation: str = "") -> str:
    return f" (needs {relation}{limits[key]:g})" if key in limits else ""


def _support(channel: Developed, limits: dict[str, Any]) -> str:
    figures = ", ".join(
        f"{channel[key]:,} {words}{_needs(limits, key)}" for key, words in _SUPPORT.items()
    )
    short = [f"support.{key}" for key in _SUPPORT if channel[key] < limits.get(key, 0)]
    problem = f"fails {', '.join(short)}" if short else "has too few rows"
    if channel["supported"]:
        problem = "has no train rows of the kind that its direction points towards"
    return (
        f"The channel {channel_name(channel)} {problem}: {figures}. A reference is a row where the "
        f"model rightly chose {channel['gold']}."
    )


def _router(channel: Developed, limits: dict[str, Any]) -> str:
    auc, errors = channel["router"]["auc"], counted(channel["dev_errors"], "dev error")
    if not limits or auc is None:
        return (
            f"The router did not reach the AUC and precision asked of it on {errors} "
            f"(AUC {number(auc)})."
        )
    measured = f"its AUC is {number(auc)}{_needs(limits, 'min_auc')}"
    if auc < limits["min_auc"]:
        return (
            f"The router fails router.min_auc: it cannot tell the channel's {errors} from the "
            f"correct rows, and {measured}."
        )
    thresholds = ", ".join(f"{threshold:g}" for threshold in limits["thresholds"])
    return (
        f"The router fails router.min_precision: {measured}, but at none of the thresholds "
        f"{thresholds} are {limits['min_precision']:.0%} of the rows that it fires on among the "
        f"channel's {errors}."
    )


def _best_step(channel: Developed) -> dict[str, Any]:
    return next(step for step in channel["dose_curve"] if step["dose"] == channel["dose"])


def _dose(channel: Developed, limits: dict[str, Any]) -> str:
    step, failed = _best_step(channel), []
    counts = step["counts"]
    for name in step["failed"]:
        if name == "exits":
            moved = counts["arrived"] + counts["other_wrong"]
            failed.append(f"exits is {moved:,}{_needs(limits, 'min_exits')}")
        else:
            rate, part, key = _DOSE_CONDITIONS[name]
            needs = _needs(limits, key, "<= " if rate == "collateral" else "> ")
            failed.append(f"{name} is {number(step[rate][part])}{needs}")
    return (
        f"No dose met the conditions on dev. At the one with most gain, {step['dose']:g}, of "
        f"{counted(counts['channel_errors'], 'error')} {counts['arrived']:,} reached gold and "
        f"{counts['other_wrong']:,} went to another wrong action, and {counts['broken']:,} of "
        f"{counted(counts['correct'], 'correct row')} broke. It fails because {', '.join(failed)}."
    )


def _other_dose(channel: Developed) -> str:
    step = _best_step(channel)
    counts, failed = step["counts"], step["failed"]
    if any(name.startswith("collateral") for name in failed):
        return (
            "The edit may break too many correct rows: try higher --config.router.thresholds, or "
            "smaller doses in --config.dose.grid."
        )
    if "hit" in failed and counts["other_wrong"]:
        return (
            "The errors that move do not mostly reach gold: try another layer "
            "(--config.sites.inject_layer) or estimator (--config.direction.estimator)."
        )
    if "exits" in failed or "gain" in failed:
        return (
            "Too few errors move: try larger doses in --config.dose.grid, or another layer "
            "(--config.sites.inject_layer)."
        )
    return "The gain could be luck on so few dev errors: add rows."
