"""A run's result, from its plan, seal and records."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.stats.destinations import Counts
from sakiko_jax.stats.intervals import Estimate, Rates
from sakiko_jax.studies.headings import split_heading
from sakiko_jax.studies.repair.paper.failures import failure_slices
from sakiko_jax.studies.repair.paper.sealed_test import arms_of
from sakiko_jax.studies.repair.verdicts import log as logs
from sakiko_jax.studies.repair.verdicts.assessment import assess
from sakiko_jax.studies.repair.verdicts.binding import is_second_look
from sakiko_jax.studies.repair.verdicts.terms import Terms, rules_of

_OF_A_TEST = (
    "p_value harder_nulls net_gain mcnemar_p licences conditions arms transitions confusion "
    "short_of_rows rows_needed"
)


def result(folder: RunFolder) -> dict[str, Any]:
    """With the fields, and by the rules, of the folder's result format."""
    plan, choices, records = folder.plan(), folder.sealed_choices(), folder.records()
    judged = (
        _untested(plan, choices) if records is None else _tested(folder, plan, choices, records)
    )
    if folder.result_format() > 1:
        judged |= {"certified": judged.get("certified"), "gates": _gates(plan["config"])}
    real = None if records is None else records[records["arm"] == logs.REAL]
    return judged | {
        "failure_slices": failure_slices(folder.rows(), real, plan["config"]["seed"]),
        "preregistered": True,
        "folds": plan["config"]["data"]["folds"],
        **split_heading(folder),
        "sites": plan["sites"],
        "development": choices | {"actions": plan["config"]["readout"]["actions"]},
    }


def _gates(config: dict[str, Any]) -> dict[str, Any]:
    """What each stage of development had to reach, so that a stop can be explained."""
    router, licence = config["router"], config["licence"]
    return {
        "support": config["support"],
        "router": {key: router[key] for key in ("min_auc", "min_precision", "thresholds")},
        "dose": {"min_exits": config["dose"]["min_exits"]}
        | {key: licence[key] for key in ("min_gain", "min_hit", "max_collateral")},
    }


def _untested(plan: dict[str, Any], choices: dict[str, Any]) -> dict[str, Any]:
    """Stopped at a gate, or waiting at the seal with no verdict yet."""
    stage, primary = choices["stopped_at"], choices["channels"][0]
    verdicts = {"support": "UNADJUDICABLE", "router": "DECLINE", "dose": "DECLINE", None: None}
    return {
        "verdict": verdicts[stage],
        "failed": [stage] if stage else [],
        "not_evaluated": [],
        "stopped_at": stage or "seal",
        "exploratory": choices["exploratory"],
        "licence": plan["config"]["licence"]["binding"],
        "channel": {"gold": primary["gold"], "source": primary["source"]},
        **dict.fromkeys(_OF_A_TEST.split()),
        "counts": dict.fromkeys(Counts._fields),
        **{name: dict.fromkeys(Estimate._fields) for name in Rates._fields},
        "channels": [],
    }


def _tested(
    folder: RunFolder, plan: dict[str, Any], choices: dict[str, Any], records: pd.DataFrame
) -> dict[str, Any]:
    config, steered = plan["config"], [c for c in choices["channels"] if c["steered"]]
    actions = config["readout"]["actions"]
    log = logs.code(records, actions, arms_of(choices, config["arms"]["controls"]))
    tested = plan["splits"].get("test") or [row for ids in plan["splits"].values() for row in ids]
    gaps = _gaps(records, log.arms, tested, [c["source"] for c in steered])
    log = dataclasses.replace(log, problems=log.problems + gaps)

    zero = records[records["arm"] == "zero"]
    drifts = np.array([*zero["scores"]]) - np.array([*zero["baseline_scores"]])
    drift = float(np.abs(drifts).max(initial=0))
    tolerance = max(c["zero_tolerance"] for c in steered)
    terms = Terms(
        rules_of(config),
        config["licence"]["binding"],
        choices["exploratory"],
        drift <= tolerance,
        second_look=is_second_look(folder),
        result_format=folder.result_format(),
    )
    channels = [
        *dict.fromkeys((actions.index(c["gold"]), actions.index(c["source"])) for c in steered)
    ]
    zero_arm = {
        "drift": drift if np.isfinite(drift) else None,
        "tolerance": tolerance,
        "ties": int(zero["tie"].sum()),
    }
    return assess(log, channels, terms) | {"zero_arm": zero_arm}


def _gaps(records: pd.DataFrame, arms: list[str], ids: list[str], sources: list[str]) -> list[str]:
    """Arms that do not list exactly the rows that they should, and scores that are not finite."""
    real = records[records["arm"] == logs.REAL]
    expected = {logs.REAL: set(ids), "ungated": set(real["id"][real["baseline"].isin(sources)])}
    fired = set(real["id"][real["fired"]])
    listed = {arm: set(entries) for arm, entries in records.groupby("arm")["id"]}
    gaps = [
        f"the arm {arm} is not complete"
        for arm in arms
        if listed.get(arm, set()) != expected.get(arm, fired)
    ]
    finite = np.isfinite(np.array([*records["scores"], *records["baseline_scores"]])).all()
    return gaps if finite else [*gaps, "some scores are not finite"]
