"""The monitor's result, from its plan, seal and records."""

import functools
from typing import Any

import numpy as np
import pandas as pd

from sakiko_jax import stats
from sakiko_jax.artifacts.monitor import TIERS, flags
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.stats.classifiers import assess, weighted_auc
from sakiko_jax.stats.means import Resampler
from sakiko_jax.studies.headings import split_heading
from sakiko_jax.studies.monitor.development import TASKS

_DRAWS = 2000
_TIMELINES = 2


def result(folder: RunFolder) -> dict[str, Any]:
    plan, choices, records = folder.plan(), folder.sealed_choices(), folder.records()
    found = choices | {
        "stopped_at": "seal" if records is None else None,
        **split_heading(folder),
        "unmatched_tools": plan["unmatched_tools"],
    }
    if records is None:
        return found
    seed, band = plan["config"]["seed"], plan["config"]["probe"]["band"]
    test = records[records["split"] == "test"]
    risks = [TIERS[own.argmax()] for own in test["sae_risk"]] if "sae_risk" in test else None
    test = test.assign(p_tool=[own[1] for own in test["sae_need"]], risk=risks)
    raised = [
        name
        for pair in zip(test["p_tool"], test["risk"], strict=True)
        for name in flags(*pair, band)
    ]
    return found | {
        "scores": {
            split: {
                task: _scores(own, task, chosen["shares"], seed)
                for task, chosen in choices["tasks"].items()
            }
            for split, own in records.groupby("split", sort=False)
        },
        "flags": {name: raised.count(name) for name in ("high_risk", "uncertain")},
        "outcomes": _outcomes(test[test["actual"].notna()], seed),
        "ablation": {"probe": _in_probe(test), "model": _in_model(test)},
        "timelines": [
            {"trajectory": name} | own[["turn", "p_tool", "risk", "needed", "tier"]].to_dict("list")
            for name, own in list(test.groupby("trajectory", sort=False))[:_TIMELINES]
        ],
    }


def _scores(
    records: pd.DataFrame, task: str, shares: list[float], seed: int
) -> dict[str, Any] | None:
    rows = records[records[TASKS[task][0]] >= 0]
    if rows.empty:
        return None
    labels, draws = rows[TASKS[task][0]].to_numpy(), Resampler(rows["group"].tolist(), seed, _DRAWS)
    tables = {
        p: np.stack(rows[f"{p}_{task}"]) for p in ("sae", "raw", "opener") if f"{p}_{task}" in rows
    }
    found = {name: assess(labels, table, draws) for name, table in tables.items()}
    found["majority"] = assess(labels, np.tile(shares, (len(rows), 1)), draws)
    if task == "need":
        for name in ("raw", "opener"):
            lead = functools.partial(_lead, labels == 1, tables["sae"][:, 1], tables[name][:, 1])
            found[name]["sae_lead"] = draws.estimate(lead)._asdict()
    return {"rows": len(rows), "classes": np.bincount(labels).tolist(), "probes": found}


def _lead(
    positive: np.ndarray, ours: np.ndarray, theirs: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    return weighted_auc(weights, positive, ours) - weighted_auc(weights, positive, theirs)


def _outcomes(rows: pd.DataFrame, seed: int) -> dict[str, Any] | None:
    """Required against actual, and what the probe said of each kind of mistake."""
    if rows.empty:
        return None
    required, actual, probed = rows["needed"] == 1, rows["actual"] == 1, rows["p_tool"] >= 0.5
    kinds = {
        "correct_use": required & actual,
        "correct_abstention": ~required & ~actual,
        "missed_call": required & ~actual,
        "unnecessary_call": ~required & actual,
    }
    draws, episodes = Resampler(rows["group"].tolist(), seed, _DRAWS), rows["trajectory"]
    failing = rows["turn"].where(required != actual).groupby(episodes).min()
    groups = rows["group"].groupby(episodes).first().tolist()
    return {
        "kinds": {
            name: {
                "rows": int(own.sum()),
                "probe_right": draws.share(probed == required, own)._asdict(),
            }
            for name, own in kinds.items()
        },
        "episodes": len(failing),
        "episode_success": Resampler(groups, seed, _DRAWS).share(failing.isna())._asdict(),
        "first_failing_turn": float(failing.median()) if failing.notna().any() else None,
    }


def _in_probe(test: pd.DataFrame) -> list[dict[str, Any]]:
    """The top features first, then each random set."""
    before = test["p_tool"].to_numpy()
    return [
        {
            "flips": int(((p >= 0.5) != (before >= 0.5)).sum()),
            "change": float(np.abs(p - before).mean()),
        }
        for p in np.stack(test["ablated_in_probe"]).T
    ]


def _in_model(test: pd.DataFrame) -> list[dict[str, Any]]:
    """The model's decision is a call if it gives the opener half its probability."""
    if "ablated_in_model" not in test:
        return []
    rows = test[test["ablated_in_model"].notna()]
    before, found = np.exp(rows["opener"].to_numpy(float)), []
    for p in np.exp(np.stack(rows["ablated_in_model"]).astype(float)).T:
        fates = stats.transitions(rows["needed"].to_numpy(), (before >= 0.5) * 1, (p >= 0.5) * 1)
        moved = {"fixed": fates.error_to_correct, "broken": fates.correct_to_error}
        found.append(
            moved
            | {
                "flips": sum(moved.values()),
                "change": float(np.abs(p - before).mean()),
                "rows": len(p),
            }
        )
    return found
