"""`sakiko repair --dry-run`: what a log holds, and whether it is large enough."""

from ml_collections import FrozenConfigDict

from sakiko_jax.report.formats import Table, counted, number
from sakiko_jax.report.terminal import say, tabulate
from sakiko_jax.stats.planning import exposed_to_bound_harm
from sakiko_jax.studies import DryRun
from sakiko_jax.studies.repair.agent.inputs import Rows, checked_rows
from sakiko_jax.studies.repair.verdicts.terms import rules_of

_A_FEW_BREAKS = 4


def dry_run(config: FrozenConfigDict) -> DryRun:
    """Checks and counts a config's rows, even if they are too few to split. It loads no weights."""
    rows = checked_rows(config)
    return DryRun(rows.counts(), lambda: _show(rows, config))


def _show(rows: Rows, config: FrozenConfigDict) -> None:
    counts = rows.counts()
    say(
        f"{counted(counts['rows'], 'labelled row')}, and {counts['unlabelled']:,} unlabelled.",
        "bold",
    )
    tabulate(Table(["Gold action", "Rows"], [[a, number(n)] for a, n in counts["gold"].items()]))
    if rows.assumed_right:
        say(
            "The file has no labels, so each assistant turn is taken to be right and is its own "
            "label. If the log holds mistakes, give its lines a `gold` or a `gold_reply`."
        )
    for reason, count in rows.left_out.items():
        say(f"Not used: {count:,} {reason}.")
    groups, share = len({row.unit for row in rows.labelled}), config.data.splits[-1]
    least, usual = (exposed_to_bound_harm(n, rules_of(config)) for n in (0, _A_FEW_BREAKS))
    say(
        f"The rows form {counted(groups, 'group')}, such as dialogues, and the test gets about "
        f"{round(groups * share):,}. A certificate needs {number(least)} there in which the model "
        f"is right on some row, or {number(usual)} if the fix breaks {_A_FEW_BREAKS} rows."
    )
    say("To repair, repeat the command with --workdir FOLDER in place of --dry-run.")
