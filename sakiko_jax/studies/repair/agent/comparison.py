"""A paper's table and figure: the user's own methods beside the built-in ones, on equal terms.

What an entrant ships depends on the test rows, and on the level at which its chain is walked. So
this compares each at the last link of its chain instead, which is the setting that did best on dev.
"""

import pandas as pd

from sakiko_jax.artifacts.fix import EDIT
from sakiko_jax.report import paired
from sakiko_jax.report.document import Section
from sakiko_jax.report.formats import Table, interval, number
from sakiko_jax.stats import contest
from sakiko_jax.studies.arms import REAL
from sakiko_jax.studies.repair.agent import chains, records, tuning
from sakiko_jax.studies.repair.agent.choices import Choices, Tuned
from sakiko_jax.studies.repair.agent.contest_report import moved
from sakiko_jax.studies.repair.agent.quality import UNEDITED
from sakiko_jax.studies.repair.rows import units
from sakiko_jax.studies.repair.verdicts.result import counts_fields

_HEADER = ["Method", "Setting", "Accuracy", "Fixed", "Sideways", "Broken", "Tried", "p vs edit"]


def section(log: pd.DataFrame, choices: Choices) -> Section:
    """The section "Methods compared", from a run's records, `log`, and its seal's `choices`."""
    real, entered = log[log["arm"] == REAL.name].set_index("id", drop=False), chains.sealed(choices)
    logs = {
        name: records.on_all_rows(log, chains.link_arm(name, len(tuned["chain"]) - 1), real)
        for name, tuned in entered.items()
    }
    right = {UNEDITED: real["baseline"] == real["gold"]}
    right |= {name: its["prediction"] == its["gold"] for name, its in logs.items()}
    groups = units(real)
    accuracies = paired.accuracies(pd.DataFrame(right), groups.tolist())

    def against_edit(name: str) -> str:
        if name == EDIT or EDIT not in right:
            return ""
        pairs, codes = [(name, EDIT), (EDIT, name)], pd.factorize(groups)[0]
        one_sided = min(contest.compare(right[a], right[b], codes).p_value for a, b in pairs)
        return f"{min(1, 2 * one_sided):.2g}"

    rows = [[UNEDITED, "", interval(accuracies[UNEDITED]), *[""] * 5]]
    if EDIT not in entered:
        rows.append([EDIT, "stopped on dev", *[""] * 6])
    for name, tuned in entered.items():
        counts = moved(counts_fields(records.total(records.count_log(logs[name]))))
        figures = interval(accuracies[name]), *counts, number(len(tuned["settings"]))
        rows.append([name, _setting(tuned), *figures, against_edit(name)])
    note = (
        "Each method is at the threshold and dose that did best on dev, of the number tried. "
        "Intervals resample whole groups. Each p is from a paired test of accuracy, two-sided and "
        "not corrected for the number of entrants."
    )
    return Section("Methods compared", note, [paired.chart(accuracies)], [Table(_HEADER, rows, 2)])


def _setting(tuned: Tuned) -> str:
    threshold, value = tuning.chain_of(tuned)[-1]
    written = value if isinstance(value, str) else f"{value:g}"
    return f"{threshold:g}, {written}" if tuned["remedies"] else written
