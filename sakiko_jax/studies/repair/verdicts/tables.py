"""An audit's result as tables."""

from sakiko_jax.report.formats import Table, channel_name, interval, number
from sakiko_jax.studies.repair.verdicts.words import MEANINGS, Result

_RATES = {
    "target_hit": "Target hit: arrived / exits",
    "target_gain": "Target gain: (arrived - other wrong) / errors",
    "coverage": "Coverage: arrived / errors",
    "collateral": "Collateral: broken / correct",
    "collateral_exposed": "Exposed collateral: broken / exposed",
}
_OUTCOMES = {True: "pass", False: "FAIL", None: "not evaluated"}


def _numbers(values: dict, *keys: str) -> list[str]:
    return [number(values[key]) for key in keys]


def rates(result: Result) -> Table:
    rows = [[title, interval(result[key])] for key, title in _RATES.items()]
    rows.append(["p against random directions", number(result["p_value"])])
    rows += [[f"p against {name} nulls", number(p)] for name, p in result["harder_nulls"].items()]
    return Table(["Measure", "Value [interval]"], rows)


def transitions(result: Result) -> Table:
    rows = [
        [key.replace("_to_", " → ").replace("_", " "), number(count)]
        for key, count in sorted(result["transitions"].items(), reverse=True)
    ]
    rows.append(["Repair rate: fixed / errors", number(result["repair_rate"])])
    rows.append(["Lateral drift: other error / errors", number(result["lateral_drift"])])
    return Table(["All rows", ""], rows)


def licence(result: Result) -> Table:
    rows = [
        [
            c["name"],
            MEANINGS[c["name"]],
            "strict" if c["strict_only"] else "both",
            number(c["observed"]) if c["needs"] else "",
            c["needs"],
            _OUTCOMES[c["passed"]],
        ]
        for c in result["conditions"]
    ]
    return Table(["Condition", "Meaning", "Licence", "Observed", "Needs", "Outcome"], rows, 3)


def channels(result: Result) -> Table:
    rows = [
        [
            channel_name(c["channel"]),
            c["verdict"],
            *_numbers(c["counts"], "channel_errors", "retained", "arrived", "other_wrong"),
            number(c["target_gain"]["value"]),
        ]
        for c in result["channels"]
    ]
    header = ["Gold → baseline", "Verdict", "Errors", "Stayed", "Arrived", "Other", "Gain"]
    return Table(header, rows, 2)


def arms(result: Result) -> Table:
    named = sorted(
        (a for a in result["arms"] if not a["family"]), key=lambda a: a["name"] != "real"
    )
    rows = [
        [
            arm["name"],
            *_numbers(arm["counts"], "arrived", "other_wrong", "broken"),
            number(arm["target_gain"]),
            number(arm["net_gain"], signed=True),
        ]
        for arm in named
    ]
    return Table(["Arm", "Arrived", "Other wrong", "Broken", "Target gain", "Net"], rows)


def periods(result: Result) -> Table:
    rows = [
        [
            p["period"],
            ", ".join(p["drift"]),
            number(p["rows"]),
            *(interval(p[rate]) for rate in ("arrived", "other_wrong", "broken")),
        ]
        for p in result["periods"]
    ]
    return Table(["Period", "Drift", "Rows", "Arrived", "Other wrong", "Broken"], rows, 2)


def discovery(development: Result) -> Table:
    keys = "train_errors", "train_references", "dev_errors", "dev_references"
    rows = [
        [channel_name(c), *_numbers(c, *keys), "yes" if c["supported"] else "no"]
        for c in development["discovered"]
    ]
    titles = "Train errors", "Train refs", "Dev errors", "Dev refs"
    return Table(["Gold → baseline", *titles, "Supported"], rows)


def choices(result: Result) -> Table:
    rows = []
    for c in result["development"]["channels"]:
        values = c.get("router", {}) | c
        cells = [values.get(key) for key in ("auc", "threshold", "scale", "dose", "budget")]
        gates = ", ".join(c["failed_gates"]) or "none"
        name = f"fold {c['fold']}" if "fold" in c else channel_name(c)
        rows.append([name, gates, *("-" if x is None else f"{x:.3g}" for x in cells)])
    header = ["Channel", "Failed gates", "Router AUC", "Threshold", "Scale", "Dose", "Budget"]
    return Table(header, rows, 2)
