"""Destination rates per day or release, and whether they have drifted."""

import re

import numpy as np
import pandas as pd

from sakiko_jax.data.columns import natural_order
from sakiko_jax.errors import InputError
from sakiko_jax.stats import Counts
from sakiko_jax.stats.binomial import fisher
from sakiko_jax.stats.bootstrap import Bootstrap, EstimateFields
from sakiko_jax.stats.gaffke import Shares
from sakiko_jax.stats.intervals import group_share
from sakiko_jax.studies.repair.verdicts import counting
from sakiko_jax.studies.repair.verdicts.log import Log
from sakiko_jax.studies.repair.verdicts.result import Period, counts_fields
from sakiko_jax.studies.repair.verdicts.terms import Channel

MAX_PERIODS = 1000
_YEAR_LAST = re.compile(r"\w{1,9}[-/. ]\w{1,9},?[-/. ](19|20)\d\d")
_LEVEL = 0.05  # The chance of any flag in a log with no drift is at most this.


def by_period(
    log: Log, periods: pd.Series, channel: Channel | None, bootstrap: Bootstrap
) -> list[Period]:
    """Each period's rates, and whether they differ from those of all earlier periods together.

    Each comparison is Fisher's exact test, with a Bonferroni correction over the whole table. With
    groups, each side's counts are first divided by its design effect, so the test is approximate.

    Args:
      log: The decisions.
      periods: The period of each of the real arm's entries, as text, [rows].
      channel: The errors to follow; None pools them all.
      bootstrap: For the rates' intervals.

    Returns:
      The periods in natural order, which puts v2 before v10.

    Raises:
      InputError: If there are over `MAX_PERIODS`, or they are dates that do not start with a year.
    """
    names, rows = in_order(periods), len(periods)
    period_of_row = pd.Index(names).get_indexer(periods)
    table = counting.by_part(log.real, period_of_row, len(names), channel)
    groups = np.arange(rows) if log.groups is None else log.groups
    # A cell is one group's rows in one period.
    keys, cell_of_row = np.unique(period_of_row * rows + groups, return_inverse=True)
    counts = Counts(*counting.by_part(log.real, cell_of_row, len(keys), channel).astype(int).T)
    period, group = np.divmod(keys, rows)
    rates = {
        name: pd.DataFrame({"period": period, "group": group, "events": events, "trials": trials})
        for name, (events, trials) in _events_and_trials(counts).items()
    }
    level = _LEVEL / (len(rates) * max(1, len(names) - 1))
    p_values = {name: _p_values(cells) for name, cells in rates.items()}

    def estimate(cells: pd.DataFrame) -> EstimateFields:
        shares = Shares.of_groups(cells["events"].to_numpy(), cells["trials"].to_numpy())
        if log.units < rows:
            return group_share(shares, bootstrap.confidence).to_json()
        return bootstrap.share(*shares.totals).to_json()

    estimates = {
        name: [estimate(part) for _, part in cells.groupby("period")]
        for name, cells in rates.items()
    }
    return [
        {
            "period": names[index],
            "rows": size,
            "counts": counts_fields(Counts(*table[index].tolist())),
            "drift": [name for name in rates if p_values[name][index] <= level],
            "arrived": estimates["arrived"][index],
            "other_wrong": estimates["other_wrong"][index],
            "broken": estimates["broken"][index],
        }
        for index, size in enumerate(np.bincount(period_of_row).tolist())
    ]


def _p_values(cells: pd.DataFrame) -> list[float]:
    """Of each period against all earlier ones, for one rate. The cells are in order of period."""
    counts = ["events", "trials"]
    whole_groups = cells.groupby("group")[counts].sum()
    correlation = max(_correlation(cells), _correlation(whole_groups))
    # Pairs of trials that share a group: within a cell, and with the group's earlier cells too.
    before = cells.groupby("group")["trials"].cumsum() - cells["trials"]
    within = cells["trials"] * (cells["trials"] - 1)
    cells = cells.assign(pairs=within, new_pairs=within + 2 * before * cells["trials"])
    sums = cells.groupby("period").sum()
    now, added = sums[[*counts, "pairs"]].to_numpy(), sums[[*counts, "new_pairs"]].to_numpy()

    def effective(events: int, trials: int, pairs: int) -> tuple[int, int]:
        design_effect = 1 + correlation * pairs / max(1, trials)
        return round(events / design_effect), round(trials / design_effect)

    return [
        fisher(*effective(*present), *effective(*past))
        for present, past in zip(now.tolist(), (added.cumsum(axis=0) - added).tolist(), strict=True)
    ]


def _correlation(groups: pd.DataFrame) -> float:
    """Between two trials of one group, by the method of moments. It is at least 0."""
    events, trials = groups["events"].to_numpy(float), groups["trials"].to_numpy(float)
    rate, pairs = events.sum() / max(1, trials.sum()), trials @ (trials - 1)
    if not pairs or rate in (0, 1):
        return 0.0
    excess = np.sum((events - rate * trials) ** 2) / (rate * (1 - rate)) - trials.sum()
    return max(0.0, float(excess / pairs))


def in_order(periods: pd.Series) -> list[str]:
    """The distinct periods, earliest first. Raises InputError as `by_period` does."""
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
    """Of each rate that is watched. The fields of `counts` may be arrays."""
    return {
        "arrived": (counts.arrived, counts.channel_errors),
        "other_wrong": (counts.other_wrong, counts.channel_errors),
        "broken": (counts.broken, counts.correct),
    }
