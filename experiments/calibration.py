"""Error rates of the licences, their intervals and Janus, on simulated data with a known truth.

python -m experiments.calibration [licences] [janus]

It prints one JSON line for each setting. Each has a seed of its own, which follows from the
setting. docs/results.md has the results.
"""

import json
import sys
from typing import Any

import numpy as np
import pandas as pd

from experiments import certified_calibration as simulation
from experiments.certified_calibration import Layout, Truth
from sakiko_jax.runs import formats
from sakiko_jax.stats import Counts, Rules, certified, gaffke, intervals
from sakiko_jax.stats.gaffke import Shares
from sakiko_jax.stats.licence import LICENCES
from sakiko_jax.stats.licence.evidence import Evidence
from sakiko_jax.studies.slices import screen_table
from sakiko_jax.studies.slices.findings import LEVEL

RULES = Rules()
TAIL = (1 - RULES.confidence) / 2


def evidence_of(test: certified.Groups) -> Evidence:
    """A simulated test, with random arms that move nothing: the kindest case."""
    groups = None if isinstance(test, Counts) else test
    counts = Counts(*np.atleast_2d(test).sum(axis=0).tolist())
    still = counts._replace(retained=counts.channel_errors, arrived=0, other_wrong=0)
    return Evidence(counts, [still] * 59, True, True, groups, RULES)


def admits(licence: str, evidence: Evidence) -> bool:
    """Whether a `licence` admits the `evidence`. It stops at the first criterion that fails."""
    if not (criteria := LICENCES[licence].criteria):
        return LICENCES[licence].rule(evidence, exploratory=False).verdict == "ADMIT"
    outcomes = (criterion.evaluate(evidence) for criterion in criteria)
    return all(outcome.passed for outcome in outcomes if outcome is not None)


def covered(evidence: Evidence, hit: float, gain: float, harm: float) -> dict[str, bool]:
    """Whether each bound holds in one test.

    A bound that inverts a test holds exactly when that test does not reject the truth. That is how
    those are checked here, at a small part of their cost.

    Args:
      evidence: The test.
      hit: The true target hit.
      gain: The true target gain.
      harm: The true share of correct rows that break.

    Returns:
      Under "LICENCE_hit", whether that licence's lower bound on hit holds, and under
      "LICENCE_harm" its upper bound on harm. Under "reported_RATE", the result's whole interval.
    """
    counts, groups, rates = evidence.counts, evidence.groups, evidence.rates
    if groups is None:
        sideways = Shares.of_rows(counts.other_wrong, counts.exits)
        broken = Shares.of_rows(counts.broken, counts.correct)
    else:
        sideways = intervals.group_shares(groups, "target_hit").complement()
        broken = intervals.group_shares(groups, "collateral")
    by_row = Shares.of_rows(counts.broken, counts.correct)
    paper = {"hit": (rates.target_hit.low or 0) <= hit, "harm": rates.collateral.high >= harm}
    # The strict licence must pass the paper's bounds too, so it reads the more cautious one.
    strict = {
        "hit": groups is not None and gaffke.pooled_p_value(sideways, 1 - hit) > TAIL,
        "harm": max(gaffke.pooled_p_value(x, harm) for x in (by_row, broken)) > 2 * TAIL,
    }
    guarded = max(gaffke.p_value(broken, harm), gaffke.guard_p_value(broken, harm))
    holds = {
        **{f"paper_{name}": paper[name] for name in paper},
        **{f"strict_{name}": paper[name] or strict[name] for name in paper},
        "certified_hit": gaffke.p_value(sideways, 1 - hit) > RULES.max_p,
        "certified_harm": guarded > RULES.max_p,
    }
    reported = evidence.reported_rates if groups is None else None
    truths = {
        "hit": ("target_hit", hit),
        "gain": ("target_gain", gain),
        "harm": ("collateral", harm),
    }
    for name, (rate, truth) in truths.items():
        if reported:
            _, low, high = getattr(reported, rate)
            holds[f"reported_{name}"] = low is None or low <= truth <= high
        else:
            shares = intervals.group_shares(groups, rate)
            share = (1 + truth) / 2 if name == "gain" else truth
            sides = (shares, share), (shares.complement(), 1 - share)
            holds[f"reported_{name}"] = min(gaffke.pooled_p_value(*side) for side in sides) > TAIL
    return holds


def licence_rates(truth: Truth, layout: Layout, rows: int, tests: int) -> dict[str, float]:
    """How often each licence admits a simulated test, and each bound holds.

    Args:
      truth: The edit's rates.
      layout: How rows fall into dialogues.
      rows: The size of each test.
      tests: How many to simulate. Every licence judges the same ones.

    Returns:
      Those shares of the tests, by the licence's name and by the keys of `covered`. Bounds are
      checked only for an edit that does some harm.
    """
    stream = np.random.default_rng([rows, len(layout.lengths)])
    hit = 1 - truth.sideways
    gain = truth.moved * (2 * hit - 1) / (1 - truth.correct)
    outcomes = []
    for _ in range(tests):
        evidence = evidence_of(simulation.sample(truth, layout, rows, stream))
        outcomes.append({name: admits(name, evidence) for name in LICENCES})
        if truth.harm and not truth.tied_to_fixes:
            outcomes[-1] |= covered(evidence, hit, gain, truth.harm)
    return pd.DataFrame(outcomes).mean().to_dict()


def _screen(table: pd.DataFrame, error: str, **options: Any) -> dict:
    """`sj.slices` without the other splits, which take most of its time."""
    return screen_table(table, formats.current("result"), error, other_splits=0, **options)


def _significant(result: dict) -> list[str]:
    return [finding["name"] for finding in result["confirmed"] if finding["holdout_p"] <= LEVEL]


def janus_rates(tables: int, scale: str, lift: float, rare: int = 0, rows: int = 2000) -> dict:
    """How often Janus reports a finding in simulated tables of ten common descriptors.

    Args:
      tables: How many to simulate.
      scale: The `lift` option of `sj.slices`.
      lift: How much the descriptor `d0` adds to the error rate of 0.3.
      rare: How many rare descriptors, with no effect, are added.
      rows: Of each table.

    Returns:
      The share of tables with a finding at each stage, and with `d0` confirmed.
    """
    outcomes = []
    for seed in range(tables):
        rng = np.random.default_rng(seed)
        prevalence = np.array([0.3] * 10 + [0.012] * rare)
        table = pd.DataFrame(rng.random((rows, len(prevalence))) < prevalence).add_prefix("d")
        table = table.assign(error=rng.random(rows) < 0.3 + lift * table["d0"])
        result = _screen(table, "error", lift=scale, seed=seed, pairs=not rare)
        confirmed = [finding["name"] for finding in result["confirmed"]]
        outcomes.append(
            {
                "any_over_fixed_threshold": result["fixed_threshold"] > 0,
                "any_survivor": bool(result["survivors"]),
                "any_confirmed": bool(confirmed),
                "any_significant": bool(_significant(result)),
                "planted_confirmed": "d0" in confirmed,
                "planted_significant": "d0" in _significant(result),
            }
        )
    return pd.DataFrame(outcomes).mean().to_dict()


def clustered_rates(tables: int) -> dict:
    """Null tables in which 40 groups of 25 rows each share their outcome and 30 descriptors."""
    outcomes = []
    for seed in range(tables):
        flags = np.random.default_rng(seed).random((40, 31)) < 0.5
        table = pd.DataFrame(flags.repeat(25, axis=0)).add_prefix("d")
        grouped = table.assign(group=np.arange(1000) // 25)
        naive = _screen(table, "d0", seed=seed, pairs=False)
        result = _screen(grouped, "d0", group="group", seed=seed, pairs=False)
        outcomes.append(
            {
                "any_confirmed": bool(result["confirmed"]),
                "any_significant": bool(_significant(result)),
                "any_confirmed_ignoring_groups": bool(naive["confirmed"]),
            }
        )
    return pd.DataFrame(outcomes).mean().to_dict()


def licences() -> None:
    """Prints `licence_rates` on each boundary, and for each good edit."""
    for name, truth in (simulation.BOUNDARIES | simulation.GOOD_EDITS).items():
        for layout_name, layout in simulation.layouts(name).items():
            for rows in simulation.SIZES:
                rates = licence_rates(truth, layout, rows, simulation.TESTS)
                setting = {"truth": name, "layout": layout_name, "rows": rows}
                print(json.dumps(setting | rates), flush=True)


def janus() -> None:
    """Prints `janus_rates` with and without a planted effect, and `clustered_rates`."""
    for scale in ("standardised", "paper"):
        for tables, lift, rare in ((1000, 0.0, 0), (150, 0.2, 0), (150, 0.2, 100)):
            setting = {"scale": scale, "tables": tables, "lift": lift, "rare": rare}
            print(json.dumps(setting | janus_rates(tables, scale, lift, rare)), flush=True)
    print(json.dumps({"clustered_tables": 300} | clustered_rates(300)))


if __name__ == "__main__":
    parts = {"licences": licences, "janus": janus}
    for part in sys.argv[1:] or parts:
        parts[part]()
