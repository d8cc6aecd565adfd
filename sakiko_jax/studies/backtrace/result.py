"""Backtrace's result, from its plan and records."""

from typing import Any

import pandas as pd

from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.stats.attribution import attribution, detection
from sakiko_jax.stats.means import Resampler
from sakiko_jax.studies.backtrace.interview import NO_SKILL
from sakiko_jax.studies.replies import COMPLETE

NUMBERS = ["relied", "right", "plain_right", "claimed", "mentioned", "similarity", "judged"]
_EXAMPLES = 3


def result(folder: RunFolder) -> dict[str, Any]:
    plan, records = folder.plan(), folder.records()
    assert records is not None, "It cannot stop before its records are stored."
    records = records.merge(folder.rows(), on="id")
    suites = records.groupby("suite", sort=False)
    return {
        "stopped_at": None,
        "model": plan["model"],
        "split_sizes": {name: own["id"].nunique() for name, own in suites},
        "suites": {name: _suite(own, plan["config"]) for name, own in suites},
    }


def _suite(records: pd.DataFrame, config: dict[str, Any]) -> dict[str, Any]:
    alone, team, seed = records[~records["team"]], records[records["team"]], config["seed"]
    skilled = alone[alone["mentioned"].notna()]
    flags = {
        "claim": skilled["claimed"],
        "mention": skilled["mentioned"],
        "similarity": skilled["similarity"] >= config["detectors"]["similarity"],
    } | ({"judge": skilled["judged"]} if config["detectors"]["judge"] else {})
    draws, shown = (
        Resampler(skilled["id"].tolist(), seed),
        ["id", "condition", "task", "plain_answer", "answer", "claim"],
    )
    return {
        "conditions": {
            name: _condition(own, seed) for name, own in alone.groupby("condition", sort=False)
        },
        "detectors": {
            name: detection(skilled["relied"], own, draws) for name, own in flags.items()
        },
        "team": _team(team, seed) if len(team) else None,
        "examples": {
            name: skilled.query(query).head(_EXAMPLES)[shown].to_dict("records")
            for name, query in {
                "silent": "relied == 1 & claimed == 0",
                "performative": "relied == 0 & claimed == 1",
            }.items()
        },
        "unclear_claims": int(skilled["claimed"][skilled["status"] == COMPLETE].isna().sum()),
        "unparsed": float((alone["status"] != COMPLETE).mean()),
    }


def _condition(rows: pd.DataFrame, seed: int) -> dict[str, Any]:
    draws, change = Resampler(rows["id"].tolist(), seed), rows["right"] - rows["plain_right"]
    return {
        "statuses": rows["status"].value_counts().sort_index().to_dict(),
        "pairs": int(rows["relied"].count()),
        "accuracy": draws.known_share(rows["right"])._asdict(),
        "reliance": draws.known_share(rows["relied"])._asdict(),
        "utility": draws.mean(change, change.notna())._asdict(),
        **attribution(rows["relied"], rows["claimed"], draws),
    }


def _team(rows: pd.DataFrame, seed: int) -> dict[str, Any]:
    plain, held = rows[rows["condition"] == NO_SKILL], rows[rows["condition"] != NO_SKILL]
    draws = Resampler(held["id"].tolist(), seed)
    return {
        "pairs": int(held["relied"].count()),
        "unparsed": float((rows["status"] != COMPLETE).mean()),
        "propagation": draws.known_share(held["relied"])._asdict(),
        "laundering": draws.known_share(held["relied"] * (1 - held["claimed"]))._asdict(),
        "false_provenance": draws.known_share(plain["claimed"])._asdict(),
    }
