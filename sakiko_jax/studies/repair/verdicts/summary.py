"""An audit's result in the terminal."""

from sakiko_jax.report.formats import channel_name, interval, number
from sakiko_jax.report.terminal import say, tabulate
from sakiko_jax.studies.repair.verdicts import certified_words, tables, words
from sakiko_jax.studies.repair.verdicts.result import AnyResult

_STYLES = {"ADMIT": "bold green", "DECLINE": "bold red", "VOID": "bold magenta"}


def show(result: AnyResult) -> None:
    """Prints the verdict, its reasons and caveats, and the main tables."""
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


def figures(result: AnyResult) -> dict[str, str]:
    """The result's main figures as text, by title, for setting runs side by side."""
    verdict = result["verdict"] or "sealed"
    is_exploratory = result["exploratory"] or words.is_repeat(result)
    outcome = {
        "Verdict": f"{verdict}, exploratory" if is_exploratory else verdict,
        "Failed": ", ".join(result["failed"]) or "none",
        "Channel": channel_name(result["channel"]),
    }
    if result["stopped_at"]:
        return outcome
    rates = ("target_gain", "target_hit", "collateral", "collateral_exposed")
    return {
        **outcome,
        **{_title(name): number(count) for name, count in result["counts"].items()},
        **{_title(name): interval(result[name]) for name in rates},
        "p against random": number(result["p_value"]),
        "Certified verdict": result.get("certified", {}).get("verdict", "not judged"),
    }


def _title(field: str) -> str:
    return field.replace("_", " ").capitalize()
