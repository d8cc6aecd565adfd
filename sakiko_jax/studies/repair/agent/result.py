"""A run's result, from its plan, seal and records."""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd

from sakiko_jax.chat.candidates import CALL
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.stats import Counts, certified
from sakiko_jax.stats.intervals import Estimate, Rates
from sakiko_jax.stats.licence import null_p_value
from sakiko_jax.stats.precision import ratio
from sakiko_jax.studies.headings import split_heading
from sakiko_jax.studies.repair.agent import controls
from sakiko_jax.studies.repair.agent.protocol import chain_of
from sakiko_jax.studies.repair.agent.records import CALL_CHECKS, count_groups
from sakiko_jax.studies.repair.verdicts import log as logs
from sakiko_jax.studies.repair.verdicts.assessment import assess
from sakiko_jax.studies.repair.verdicts.binding import is_second_look
from sakiko_jax.studies.repair.verdicts.terms import Terms, rules_of

Result = dict[str, Any]

_ASSESSED = (
    *("verdict", "failed", "not_evaluated", "exploratory", "certified", "counts", *Rates._fields),
    *("net_gain", "mcnemar_p", "transitions", "actions", "confusion", "integrity_problems"),
)
_OF_A_TEST = ("accuracy", "fix", "chain", "channels", "p_value", "specificity", "zero_arm", "calls")
_STOP_VERDICTS = {"support": "UNADJUDICABLE", "router": "DECLINE", "dose": "DECLINE", None: None}


def result(folder: RunFolder) -> Result:
    plan, choices, records = folder.plan(), folder.sealed_choices(), folder.records()
    judged = _untested(choices) if records is None else _tested(folder, records)
    config = plan["config"]
    return judged | {
        "licence": "certified",
        "preregistered": True,
        **split_heading(folder),
        "sites": plan["sites"],
        "data": plan["data"]["counts"],
        "needs": {
            "train_errors": config["support"]["train_errors"],
            "dev_errors": config["support"]["dev_errors"],
            "auc": config["router"]["min_auc"],
            "worth": config["licence"]["worth"],
        },
        "development": choices,
    }


def _untested(choices: dict[str, Any]) -> Result:
    """Stopped in development, or waiting at the seal with no verdict yet."""
    stage = choices["stopped_at"]
    return dict.fromkeys((*_ASSESSED, *_OF_A_TEST, "test")) | {
        "verdict": _STOP_VERDICTS[stage],
        "failed": [stage] if stage else [],
        "not_evaluated": [],
        "stopped_at": stage or "seal",
        "exploratory": False,
        "accuracy": {"before": None, "after": None},
        "counts": dict.fromkeys(Counts._fields),
        **{name: dict.fromkeys(Estimate._fields) for name in Rates._fields},
    }


def _tested(folder: RunFolder, records: pd.DataFrame) -> Result:
    plan, choices = folder.plan(), folder.sealed_choices()
    config, real = plan["config"], records[records["arm"] == logs.REAL].set_index("id", drop=False)
    rules, settings = rules_of(config), chain_of(choices)
    arms = [_on_all_rows(records, f"chain_{i}", real) for i in range(len(settings))]
    groups = [_by_group(arm) for arm in arms]
    ships, certificates = certified.certify_chain(groups, rules=rules)
    specificity, gaps = _specificity(records, real, config)
    if sorted(real["id"]) != sorted(plan["splits"]["test"]):
        gaps.append("the arm real does not list exactly the test rows")
    if not arms[ships][["prediction", "fired"]].equals(real[["prediction", "fired"]]):
        gaps.append("the arm real is not the setting that the chain ships")
    zero_arm = _zero_arm(records, plan)
    log = logs.code(real.reset_index(drop=True))
    log = dataclasses.replace(log, problems=logs.code(records).problems + gaps)
    second_look = is_second_look(folder)
    terms = Terms(rules, "certified", False, zero_arm["passed"], False, second_look)
    # The verdict is the whole change's, so the one channel that `assess` asks for has no say in it.
    assessed = assess(log, [(0, 1)], terms)
    rows = folder.rows()
    test = rows[rows["split"] == "test"].set_index("id").loc[real.index]
    return {key: assessed[key] for key in _ASSESSED} | {
        "stopped_at": None,
        "accuracy": _accuracy(real),
        "fix": settings[ships]._asdict() | {"remedies": _remedies(real, choices["remedies"])},
        "chain": [
            setting._asdict()
            | {
                "counts": Counts(*groups[i].sum(axis=0).tolist())._asdict(),
                "passed": not certificates[i].failed if i < len(certificates) else None,
                "ships": i == ships,
            }
            for i, setting in enumerate(settings)
        ],
        "channels": _channels(real),
        "p_value": specificity.pop("p_value"),
        "specificity": specificity,
        "zero_arm": zero_arm,
        "calls": _calls(real, test),
        "test": {
            "rows": len(real),
            "groups": len(groups[0]),
            "fired": int(real["fired"].sum()),
            "cut_off": int(real["cut_off"].sum()),
            "with_unseen_tools": int(test["unseen"].sum()),
            "accuracy_with_unseen_tools": _accuracy(real[test["unseen"].astype(bool)]),
        },
    }


def _on_all_rows(records: pd.DataFrame, arm: str, real: pd.DataFrame) -> pd.DataFrame:
    """An arm that lists only its fired rows, with every other row at its baseline."""
    listed = records[records["arm"] == arm].drop_duplicates("id").set_index("id")["prediction"]
    prediction = listed.reindex(real.index).fillna(real["baseline"])
    return real.assign(prediction=prediction, fired=real.index.isin(listed.index))


def _by_group(arm: pd.DataFrame) -> np.ndarray:
    units = ("group " + arm["group"].astype("string")).fillna("row " + arm["id"])
    gold, before, after = (arm[c].to_numpy(object) for c in ("gold", "baseline", "prediction"))
    return count_groups(units.tolist(), gold, before, after, arm["fired"].to_numpy(bool))


def _accuracy(real: pd.DataFrame) -> dict[str, float | None]:
    columns = {"before": "baseline", "after": "prediction"}
    return {when: ratio((real[c] == real["gold"]).sum(), len(real)) for when, c in columns.items()}


def _remedies(real: pd.DataFrame, actions: list[str]) -> list[dict[str, Any]]:
    found = []
    for action in actions:
        own = real[(real["remedy"] == action).fillna(False)]
        was_right, is_right = (own[name] == own["gold"] for name in ("baseline", "prediction"))
        counts = {"fixed": ~was_right & is_right, "broken": was_right & ~is_right}
        found.append(
            {"action": action, "fired": len(own)} | {k: int(v.sum()) for k, v in counts.items()}
        )
    return found


def _channels(real: pd.DataFrame) -> list[dict[str, Any]]:
    """Where the errors of each pair of gold and baseline action went, the commonest first."""
    found = [
        {
            "gold": gold,
            "source": source,
            "errors": len(own),
            "fired": int(own["fired"].sum()),
            "arrived": int((own["prediction"] == gold).sum()),
            "other_wrong": int((~own["prediction"].isin([gold, source])).sum()),
        }
        for (gold, source), own in real.groupby(["gold", "baseline"])
        if gold != source
    ]
    return sorted(found, key=lambda channel: -channel["errors"])


def _specificity(
    records: pd.DataFrame, real: pd.DataFrame, config: dict[str, Any]
) -> tuple[dict[str, Any], list[str]]:
    """The real arm against the random ones, and any control arm that stopped too soon."""

    def lead(log: pd.DataFrame) -> int:
        return sum(map(controls.lead, log["gold"], log["baseline"], log["prediction"]))

    errors = real["id"][real["fired"] & (real["baseline"] != real["gold"])].tolist()
    ids = controls.chosen_ids(errors, config["arms"]["random_rows"], config["seed"])
    to_beat, best_possible, gaps = lead(real.loc[ids]), [], []
    for name in controls.random_names(config["arms"]["random"] * bool(ids)):
        own = records[(records["arm"] == name) & records["id"].isin(ids)]
        best_possible.append(lead(own) + len(ids) - len(own))
        if len(own) < len(ids) and best_possible[-1] >= to_beat:
            gaps.append(f"the arm {name} stopped while it could still match the real one")
    if set(records["id"][records["arm"] == controls.ZERO]) != set(ids):
        gaps.append("the arm zero is not complete")
    found = {
        "p_value": null_p_value(to_beat, best_possible),
        "rows": len(ids),
        "lead": to_beat,
        "arms": len(best_possible),
        "matched": sum(best >= to_beat for best in best_possible),
        "replies": int(records["arm"].str.startswith("random_").sum()),
    }
    return found, gaps


def _zero_arm(records: pd.DataFrame, plan: dict[str, Any]) -> dict[str, Any]:
    zero, limits = records[records["arm"] == controls.ZERO], plan["config"]["zero_arm"]
    rounding = float(jnp.finfo(plan["model"]["dtype"]).eps)
    tolerance = max(limits["factor"] * rounding, limits["floor"])
    drift = float(zero["drift"].to_numpy(float).max()) if len(zero) else None
    return {
        "passed": None if drift is None else drift <= tolerance,
        "drift": drift if drift is None or np.isfinite(drift) else None,
        "tolerance": tolerance,
        "ties": int((zero["prediction"] != zero["baseline"]).sum()),
    }


def _calls(real: pd.DataFrame, test: pd.DataFrame) -> dict[str, Any]:
    """On rows that need a call: of the replies that attempt one, how many pass each check."""

    def checked(when: str, rows: pd.Series) -> dict[str, dict[str, int]]:
        own = test[rows & test[f"{when}_attempted"].astype(bool)]
        columns = {check: own[f"{when}_{check}"].dropna() for check in CALL_CHECKS[1:]}
        return {name: {"passed": int(c.sum()), "of": len(c)} for name, c in columns.items()}

    needed = real["gold"] == CALL
    return {
        "before": checked("before", needed),
        "after": checked("after", needed),
        "added": checked("after", needed & (real["baseline"] != CALL) & real["fired"]),
    }
