"""An audit's result in the terminal."""

from sakiko_jax.report.formats import channel_name, interval, number
from sakiko_jax.report.terminal import say, tabulate
from sakiko_jax.studies.repair.verdicts import certified_words, tables, words

_STYLES = {"ADMIT": "bold green", "DECLINE": "bold red", "VOID": "bold magenta"}


def show(result: words.Result) -> None:
    say(words.headline(result), _STYLES.get(result["verdict"], "bold yellow"))
    say()
    for line in words.reasons(result) + words.caveats(result):
        say(line)
    if result["stopped_at"]:
        tabulate(tables.discovery(result["development"]))
        tabulate(tables.choices(result))
        return
    if certificate := result.get("certified"):
        tabulate(certified_words.table(certificate))
    tabulate(tables.rates(result))
    tabulate(tables.transitions(result))
    for table in (tables.arms(result), tables.channels(result)):
        if len(table.rows) > 1:
            tabulate(table)
    if "periods" in result:
        tabulate(tables.periods(result), most=len(result["periods"]))


def figures(result: words.Result) -> dict[str, str]:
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
