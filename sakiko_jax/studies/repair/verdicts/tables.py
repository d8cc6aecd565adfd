"""An audit's result as tables, for the terminal and the page alike."""

from sakiko_jax.report.formats import Table, channel_name, interval, number
from sakiko_jax.stats.licence import LICENCES
from sakiko_jax.studies.repair.verdicts import words
from sakiko_jax.studies.repair.verdicts.result import AnyResult

_RATES = {
    "target_hit": "Target hit: arrived / exits",
    "target_gain": "Target gain: (arrived - other wrong) / errors",
    "coverage": "Coverage: arrived / errors",
    "collateral": "Collateral: broken / correct",
    "collateral_exposed": "Exposed collateral: broken / exposed",
}
_OUTCOMES = {True: "pass", False: "FAIL", None: "not evaluated"}


def _numbers(values: AnyResult, *keys: str) -> list[str]:
    return [number(values[key]) for key in keys]


def rates(result: AnyResult) -> Table:
    """The real arm's rates with their intervals, and its p-values against null arms."""
    rows = [[title, interval(result[key])] for key, title in _RATES.items()]
    rows.append(["p against random directions", number(result["p_value"])])
    rows += [[f"p against {name} nulls", number(p)] for name, p in result["harder_nulls"].items()]
    return Table(["Measure", "Value [interval]"], rows)


def transitions(result: AnyResult) -> Table:
    """What became of every row, whatever its channel."""
    rows = [
        [key.replace("_to_", " → ").replace("_", " "), number(count)]
        for key, count in sorted(result["transitions"].items(), reverse=True)
    ]
    rows.append(["Repair rate: fixed / errors", number(result["repair_rate"])])
    rows.append(["Lateral drift: other error / errors", number(result["lateral_drift"])])
    return Table(["All rows", ""], rows)


def licence(result: AnyResult) -> Table:
    """Each condition: what it measures, which licences ask for it, and its outcome."""
    rows = [
        [
            condition["name"],
            words.criterion(condition["name"]).meaning,
            _asked_by(condition["name"], words.licences_with_criteria(result)),
            number(condition["observed"]) if condition["needs"] else "",
            condition["needs"],
            _OUTCOMES[condition["passed"]],
        ]
        for condition in result["conditions"]
    ]
    return Table(["Condition", "Meaning", "Licence", "Observed", "Needs", "Outcome"], rows, 3)


def _asked_by(condition: str, licences: list[str]) -> str:
    asking = [name for name in licences if words.criterion(condition) in LICENCES[name].criteria]
    return "both" if len(asking) == len(licences) == 2 else ", ".join(asking)


def channels(result: AnyResult) -> Table:
    """Each channel's verdict, and where its errors went."""
    fields = "channel_errors", "retained", "arrived", "other_wrong"
    rows = [
        [
            channel_name(assessed["channel"]),
            # Before format 4, a secondary channel's own field does not say so.
            assessed["verdict"] + ", exploratory" * (assessed["exploratory"] or index > 0),
            *_numbers(assessed["counts"], *fields),
            number(assessed["target_gain"]["value"]),
        ]
        for index, assessed in enumerate(result["channels"])
    ]
    header = ["Gold → baseline", "Verdict", "Errors", "Stayed", "Arrived", "Other", "Gain"]
    return Table(header, rows, 2)


def arms(result: AnyResult) -> Table:
    """The real arm beside the zero arm and the controls. Null arms are left out."""
    shown = [arm for arm in result["arms"] if not arm["family"]]
    shown.sort(key=lambda arm: arm["name"] != "real")
    rows = [
        [
            arm["name"],
            *_numbers(arm["counts"], "arrived", "other_wrong", "broken"),
            number(arm["target_gain"]),
            number(arm["net_gain"], signed=True),
        ]
        for arm in shown
    ]
    return Table(["Arm", "Arrived", "Other wrong", "Broken", "Target gain", "Net"], rows)


def periods(result: AnyResult) -> Table:
    """Each period's rates, and those that have drifted."""
    rows = [
        [
            period["period"],
            ", ".join(period["drift"]),
            number(period["rows"]),
            *(interval(period[rate]) for rate in ("arrived", "other_wrong", "broken")),
        ]
        for period in result["periods"]
    ]
    return Table(["Period", "Drift", "Rows", "Arrived", "Other wrong", "Broken"], rows, 2)


def discovery(development: AnyResult) -> Table:
    """The channels in a run's `development` or a preflight, and whether each has rows enough."""
    keys = "train_errors", "train_references", "dev_errors", "dev_references"
    rows = [
        [channel_name(channel), *_numbers(channel, *keys), "yes" if channel["supported"] else "no"]
        for channel in development["discovered"]
    ]
    titles = "Train errors", "Train refs", "Dev errors", "Dev refs"
    return Table(["Gold → baseline", *titles, "Supported"], rows)


def choices(result: AnyResult) -> Table:
    """What development chose for each channel or fold of a run, and the gates that it failed."""
    rows = []
    for channel in result["development"]["channels"]:
        chosen = channel.get("router", {}) | channel
        values = [chosen.get(key) for key in ("auc", "threshold", "scale", "dose", "budget")]
        gates = ", ".join(channel["failed_gates"]) or "none"
        name = f"fold {channel['fold']}" if "fold" in channel else channel_name(channel)
        rows.append([name, gates, *("-" if value is None else f"{value:.3g}" for value in values)])
    header = ["Channel", "Failed gates", "Router AUC", "Threshold", "Scale", "Dose", "Budget"]
    return Table(header, rows, 2)
