"""Error rates of the licences, their intervals and Janus, on simulated data with a known truth.

python experiments/calibration.py
"""

import json
from collections.abc import Iterator

import numpy as np
import pandas as pd

import sakiko_jax as sj
from sakiko_jax import stats
from sakiko_jax.stats.licence import Judgement

SHARES = {"channel_share": 0.2, "correct_share": 0.4}
BOUNDARIES = {
    "hit 0.5": stats.Scenario(hit=0.5, exit=0.6, exposure=1.0, harm=0.0, **SHARES),
    "harm 5%": stats.Scenario(hit=0.9, exit=0.6, exposure=1.0, harm=0.05, **SHARES),
}


def judged(tests: np.ndarray) -> Iterator[Judgement]:
    """Judges each row of counts, with random arms that move nothing: the kindest case."""
    for row in tests.tolist():
        counts = stats.Counts(*row)
        still = counts._replace(retained=counts.channel_errors, arrived=0, other_wrong=0)
        yield stats.judge(counts, [still] * 59, zero_arm=True)


def licence_rates(scenario: stats.Scenario, rows: int, tests: int) -> dict[str, float]:
    """How often each licence admits a simulated test, and each interval covers the true rate.

    Args:
      scenario: The true rates.
      rows: The size of each test.
      tests: How many to simulate.

    Returns:
      Those shares of the tests, by name.
    """
    truth = {
        "hit": scenario.hit,
        "gain": scenario.exit * (2 * scenario.hit - 1),
        "collateral": scenario.exposure * scenario.harm,
    }
    outcomes = []
    for judgement in judged(scenario.sample(rows, tests)):
        rates = judgement.rates
        intervals = {
            "hit": rates.target_hit,
            "gain": rates.target_gain,
            "collateral": rates.collateral,
        }
        outcomes.append(
            {name: getattr(judgement, name).verdict == "ADMIT" for name in ("paper", "strict")}
            | {f"{k}_coverage": x.low <= truth[k] <= x.high for k, x in intervals.items()}
        )
    return pd.DataFrame(outcomes).mean().to_dict()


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
        result = sj.slices(table, "error", lift=scale, seed=seed, pairs=not rare)
        confirmed = [finding["name"] for finding in result["confirmed"]]
        outcomes.append(
            {
                "any_over_fixed_threshold": result["fixed_threshold"] > 0,
                "any_survivor": bool(result["survivors"]),
                "any_confirmed": bool(confirmed),
                "planted_confirmed": "d0" in confirmed,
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
        naive = sj.slices(table, "d0", seed=seed, pairs=False)
        result = sj.slices(grouped, "d0", group="group", seed=seed, pairs=False)
        outcomes.append(
            {
                "any_confirmed": bool(result["confirmed"]),
                "any_confirmed_ignoring_groups": bool(naive["confirmed"]),
            }
        )
    return pd.DataFrame(outcomes).mean().to_dict()


def main() -> None:
    """Prints one JSON line for each setting."""
    for name, scenario in BOUNDARIES.items():
        for rows in (200, 500, 2000):
            setting = {"boundary": name, "rows": rows}
            print(json.dumps(setting | licence_rates(scenario, rows, 2000)), flush=True)
    for scale in ("standardised", "paper"):
        for tables, lift, rare in ((1000, 0.0, 0), (150, 0.2, 0), (150, 0.2, 100)):
            setting = {"scale": scale, "tables": tables, "lift": lift, "rare": rare}
            print(json.dumps(setting | janus_rates(tables, scale, lift, rare)), flush=True)
    print(json.dumps({"clustered_tables": 300} | clustered_rates(300)))


if __name__ == "__main__":
    main()
