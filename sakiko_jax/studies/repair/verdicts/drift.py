"""Destination rates per day or release, and whether they have drifted."""

import re

import numpy as np
import pandas as pd

from sakiko_jax.data.columns import natural_order
from sakiko_jax.errors import InputError
from sakiko_jax.stats import Counts
from sakiko_jax.stats.binomial import fisher
from sakiko_jax.stats.bootstrap import Bootstrap
from sakiko_jax.studies.repair.verdicts import counting
from sakiko_jax.studies.repair.verdicts.log import Entries
from sakiko_jax.studies.repair.verdicts.result import Period, counts_fields
from sakiko_jax.studies.repair.verdicts.terms import Channel

MAX_PERIODS = 1000
_YEAR_LAST = re.compile(r"\w{1,9}[-/. ]\w{1,9},?[-/. ](19|20)\d\d")
_LEVEL = 0.05  # The chance of any flag in a log with no drift is at most this.


def by_period(
    real: Entries, periods: pd.Series, channel: Channel | None, bootstrap: Bootstrap
) -> list[Period]:
    """Each period's rates, and whether they differ from those of all earlier periods together.

    Each comparison is Fisher's exact test, with a Bonferroni correction over the whole table.

    Args:
      real: The real arm's entries.
      periods: The period of each, as text, [rows].
      channel: The errors to follow; None pools them all.
      bootstrap: For the rates' intervals.

    Returns:
      The periods in natural order, which puts v2 before v10.

    Raises:
      InputError: If there are over `MAX_PERIODS`, or they are dates that do not start with a year.
    """
    names = _in_order(periods)
    period_of_row = pd.Index(names).get_indexer(periods)
    table = counting.by_part(real, period_of_row, len(names), channel)
    earlier = np.cumsum(table, axis=0) - table

    def period(index: int, rows: int) -> Period:
        counts = Counts(*table[index].tolist())
        rates = _events_and_trials(counts)
        past = _events_and_trials(Counts(*earlier[index].tolist()))
        level = _LEVEL / (len(rates) * max(1, len(names) - 1))
        return {
            "period": names[index],
            "rows": rows,
            "counts": counts_fields(counts),
            "drift": [name for name in rates if fisher(*rates[name], *past[name]) <= level],
            "arrived": bootstrap.share(*rates["arrived"]).to_json(),
            "other_wrong": bootstrap.share(*rates["other_wrong"]).to_json(),
            "broken": bootstrap.share(*rates["broken"]).to_json(),
        }

    return [period(index, rows) for index, rows in enumerate(np.bincount(period_of_row).tolist())]


def _in_order(periods: pd.Series) -> list[str]:
    if periods.nunique() > MAX_PERIODS:
        raise InputError(
            f"The column has {periods.nunique():,} distinct values, and the limit is "
            f"{MAX_PERIODS:,}. Round timestamps to days."
        )
    names = sorted(periods.unique(), key=natural_order)
    if year_last := next(filter(_YEAR_LAST.fullmatch, names), None):
        raise InputError(f"Dates like {year_last} cannot be put in order. Write them year first.")
    return names


def _events_and_trials(counts: Counts) -> dict[str, tuple[int, int]]:
    """Of each rate that is watched."""
    return {
        "arrived": (counts.arrived, counts.channel_errors),
        "other_wrong": (counts.other_wrong, counts.channel_errors),
        "broken": (counts.broken, counts.correct),
    }
