"""Destination rates per day or release, and whether they have drifted."""

import re
from typing import Any

import numpy as np
import pandas as pd

from sakiko_jax import stats
from sakiko_jax.data.columns import natural_order
from sakiko_jax.errors import InputError
from sakiko_jax.stats.binomial import fisher
from sakiko_jax.stats.intervals import Bootstrap
from sakiko_jax.studies.repair.verdicts.log import Entries, as_own_channel
from sakiko_jax.studies.repair.verdicts.terms import Channel

MAX_PERIODS = 1000
_YEAR_LAST = re.compile(r"\w{1,9}[-/. ]\w{1,9},?[-/. ](19|20)\d\d")
_LEVEL = 0.05  # The chance of any flag in a log with no drift is at most this.
# Each rate's events and trials, as fields of `Counts`.
_RATES = {
    "arrived": ("arrived", "channel_errors"),
    "other_wrong": ("other_wrong", "channel_errors"),
    "broken": ("broken", "correct"),
}


def by_period(
    real: Entries, periods: pd.Series, channel: Channel | None, bootstrap: Bootstrap
) -> list[dict[str, Any]]:
    """Each period's rates, for one channel or all errors, tested against all earlier periods."""
    if periods.nunique() > MAX_PERIODS:
        raise InputError(
            f"The column has {periods.nunique():,} distinct values, and the limit is "
            f"{MAX_PERIODS:,}. Round timestamps to days."
        )
    names = sorted(periods.unique(), key=natural_order)
    if year_last := next(filter(_YEAR_LAST.fullmatch, names), None):
        raise InputError(f"Dates like {year_last} cannot be put in order. Write them year first.")
    part = pd.Index(names).get_indexer(periods)
    decisions = (real.gold, real.baseline, real.prediction) if channel else as_own_channel(real)
    table = stats.count_by(part, len(names), *decisions, channel or (0, 1), real.fired)
    earlier = np.cumsum(table, axis=0) - table
    tests = len(_RATES) * max(1, len(names) - 1)
    found = []
    for name, rows, now, before in zip(names, np.bincount(part), table, earlier, strict=True):
        counts, past = (stats.Counts(*row.tolist())._asdict() for row in (now, before))
        period = {"period": name, "rows": int(rows), "counts": counts, "drift": []}
        for rate, (events, trials) in _RATES.items():
            period[rate] = bootstrap.share(counts[events], counts[trials])._asdict()
            if fisher(counts[events], counts[trials], past[events], past[trials]) <= _LEVEL / tests:
                period["drift"].append(rate)
        found.append(period)
    return found
