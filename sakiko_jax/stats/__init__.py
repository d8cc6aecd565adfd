"""The statistics of an audit. Needs JAX and nothing else.

Functions take arrays and return Python or NumPy values. They work in float64 on the CPU, leave
your JAX settings alone, and are not for use under `jit`.

    destinations, intervals       where an intervention sent decisions, and the rates of that
    licence/, rules, certified    whether it may be called a repair
    contest                       which of several fixes is the best
    planning, bootstrap_limit     how many rows that takes
    bootstrap, means              resampled intervals
    binomial, gaffke, selection   exact bounds and p-values
    ranking, classifiers          how good a probe is
    decoys, attribution           the measures of the slices and backtrace studies
"""

from sakiko_jax.stats.binomial import clopper_pearson_upper, mcnemar
from sakiko_jax.stats.certified import certify
from sakiko_jax.stats.destinations import Counts, confusion, count, count_by, transitions
from sakiko_jax.stats.licence import Rules, judge
from sakiko_jax.stats.planning import Scenario, power, rows_needed
from sakiko_jax.stats.ranking import roc_auc
from sakiko_jax.stats.selection import best_cell_p

__all__ = [
    "Counts",
    "Rules",
    "Scenario",
    "best_cell_p",
    "certify",
    "clopper_pearson_upper",
    "confusion",
    "count",
    "count_by",
    "judge",
    "mcnemar",
    "power",
    "roc_auc",
    "rows_needed",
    "transitions",
]
