"""An audit's result in the terminal."""

from sakiko_jax.report import certified_words, repair_tables, repair_words
from sakiko_jax.report.formats import channel_name, interval, number
from sakiko_jax.report.terminal import say, tabulate

_STYLES = {"ADMIT": "bold green", "DECLINE": "bold red", "VOID": "bold magenta"}


def show(result: repair_words.Result) -> None:
    say(repair_words.headline(result), _STYLES.get(result["verdict"], "bold yellow"))
    say()
    for line in repair_words.reasons(result) + repair_words.caveats(result):
        say(line)
    if result["stopped_at"]:
        tabulate(repair_tables.discovery(result["development"]))
        tabulate(repair_tables.choices(result))
        return
    if certificate := result.get("certified"):
        tabulate(certified_words.table(certificate))
    tabulate(repair_tables.rates(result))
    tabulate(repair_tables.transitions(result))
    for table in (repair_tables.arms(result), repair_tables.channels(result)):
        if len(table.rows) > 1:
            tabulate(table)
    if "periods" in result:
        tabulate(repair_tables.periods(result), most=len(result["periods"]))


def figures(result: repair_words.Result) -> dict[str, str]:
    found = {
        "Verdict": (result["verdict"] or "sealed") + ", exploratory" * result["exploratory"],
        "Failed": ", ".join(result["failed"]) or "none",
        "Channel": channel_name(result["channel"]),
    }
    if result["stopped_at"]:
        return found
    counts = {
        name.replace("_", " ").capitalize(): number(n) for name, n in result["counts"].items()
    }
    rates = ("target_gain", "target_hit", "collateral", "collateral_exposed")
    found |= counts | {
        name.replace("_", " ").capitalize(): interval(result[name]) for name in rates
    }
    return found | {
        "p against random": number(result["p_value"]),
        "Certified verdict": result.get("certified", {}).get("verdict", "not judged"),
    }
