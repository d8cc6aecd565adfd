"""The planner's answer in the terminal."""

from collections.abc import Mapping
from typing import Any

from sakiko_jax.report.formats import Table, number
from sakiko_jax.report.terminal import say, tabulate
from sakiko_jax.stats.licence import LICENCES


def show(result: Mapping[str, Any]) -> None:
    """Prints what `plan` returned."""
    rates = ", ".join(f"{k.replace('_', ' ')} {v:.3g}" for k, v in result["scenario"].items())
    say(f"Test rows to be admitted {result['power']:.0%} of the time", "bold")
    say(f"If the true rates are: {rates}.")
    rows = [
        [name, *("-" if count is None else number(count) for count in result[name].values())]
        for name in LICENCES
    ]
    tabulate(Table(["Licence", "Rows", "Channel errors", "Exits", "Exposed correct"], rows))
    for name in LICENCES:
        if result[name]["rows"] is None:
            say(f"At these rates, a million rows would not satisfy the {name} licence.")
    say("This assumes independent rows, and that random directions do worse than the real one.")
    if exits := result["exits_for_exact_test"]:
        say(f"A binomial test of target hit alone would need {exits:,} exits.")
    needed = ", ".join(map(str, result["exposed_to_bound_harm"]))
    say(f"To bound harm at 5% with 0, 1, 2 or 3 breaks takes {needed} exposed rows.")
