"""The result of `sakiko repair`, from a folder's plan, seal and records. No model runs here."""

import dataclasses
from typing import Any, cast

import jax.numpy as jnp
import numpy as np
import pandas as pd

from sakiko_jax.artifacts.fix import EDIT
from sakiko_jax.chat.candidates import CALL
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.stats import Rules, certified
from sakiko_jax.stats.licence import null_p_value
from sakiko_jax.stats.precision import ratio
from sakiko_jax.studies.arms import ZERO, Role, null_arms
from sakiko_jax.studies.repair.agent import calls, chains, contest, controls, edit, tuning
from sakiko_jax.studies.repair.agent.choices import Choices
from sakiko_jax.studies.repair.agent.contest_result import Share
from sakiko_jax.studies.repair.agent.records import count_log, on_all_rows, setting_counts
from sakiko_jax.studies.repair.agent.result import (
    Accuracy,
    AgentResult,
    Calls,
    ChannelOnTest,
    FixHeading,
    Link,
    RemedyOnTest,
    SealedRows,
    Specificity,
    TestedFix,
    UntestedFix,
    ZeroArm,
    preferred_entrant,
)
from sakiko_jax.studies.repair.failures import failure_slices
from sakiko_jax.studies.repair.result import repair_heading, untested
from sakiko_jax.studies.repair.rows import units
from sakiko_jax.studies.repair.verdicts.assessment import assess
from sakiko_jax.studies.repair.verdicts.binding import is_second_look
from sakiko_jax.studies.repair.verdicts.log import code
from sakiko_jax.studies.repair.verdicts.terms import Terms, rules_of


def result(folder: RunFolder) -> AgentResult:
    """Computes a sealed folder's result."""
    judged, records = _judged(folder), folder.records()
    if records is None or folder.result_format() < 5 or judged["integrity_problems"]:
        return judged
    if entrant := preferred_entrant(judged):
        log, seed = (
            records[records["arm"] == chains.arm_of(entrant).name],
            folder.plan()["config"]["seed"],
        )
        judged["failure_slices"] = failure_slices(
            folder.rows(), log, seed, folder.result_format(), with_baseline=False
        )
    return judged


def _judged(folder: RunFolder) -> AgentResult:
    plan, records = folder.plan(), folder.records()
    config = plan["config"]
    heading: FixHeading = {
        **repair_heading(folder),
        "licence": config["licence"]["binding"],
        "data": plan["data"]["counts"],
        "needs": {
            "train_errors": config["support"]["train_errors"],
            "dev_errors": config["support"]["dev_errors"],
            "auc": config["router"]["min_auc"],
            "worth": config["licence"]["worth"],
        },
        "development": cast(Choices, folder.sealed_choices()),
    }
    has_contest, choices = folder.result_format() > 2, heading["development"]
    if records is None:
        return _untested({**heading, "rivals": {}, "contest": None} if has_contest else heading)
    walked = contest.walk(records, choices, rules_of(config))
    problems = code(records).problems + walked.problems
    if sorted(walked.real["id"]) != sorted(plan["splits"]["test"]):
        problems.append("the arm real does not list exactly the test rows")
    if not choices["remedies"]:  # Only rivals were tested.
        judged = contest.judge(folder, choices, walked, None, not problems)
        untested_fix = _untested({**heading, **judged})
        return untested_fix | {
            "exploratory": is_second_look(folder),
            "integrity_problems": problems,
        }
    tested = _tested(folder, heading, records, walked, problems)
    if not has_contest:
        return tested
    checks = tested["zero_arm"]["passed"], not tested["integrity_problems"]
    return {**tested, **contest.judge(folder, choices, walked, *checks)}


def _untested(heading: FixHeading) -> UntestedFix:
    return {
        **untested(heading["development"]["stopped_at"]),
        "exploratory": False,
        "accuracy": {"before": None, "after": None},
        "fix": None,
        "chain": None,
        "channels": None,
        "specificity": None,
        "zero_arm": None,
        "calls": None,
        "test": None,
        "certified": None,
        "actions": None,
        "integrity_problems": None,
        **heading,
    }


def _tested(
    folder: RunFolder,
    heading: FixHeading,
    records: pd.DataFrame,
    walked: contest.Walk,
    problems: list[str],
) -> TestedFix:
    plan, choices, real = folder.plan(), heading["development"], walked.real
    config, rows = plan["config"], folder.rows()
    test = rows[rows["split"] == "test"].set_index("id").loc[real.index]
    chain = _chain(records, real, choices, walked.ends[EDIT].rules)
    specificity, p_value, gaps = _specificity(records, real, config)
    zero_arm = _zero_arm(records, plan)

    # The other arms are curtailed, so they are checked for faults but not counted.
    log = code(real.reset_index(drop=True))
    log = dataclasses.replace(log, problems=problems + gaps)
    terms = Terms(
        rules_of(config),
        heading["licence"],
        exploratory=False,
        zero_arm=zero_arm["passed"],
        channel_named=False,
        second_look=is_second_look(folder),
        result_format=folder.result_format(),
    )
    # The verdict is the whole change's, so the one channel that `assess` asks for has no say in it.
    assessed = assess(log, [(0, 1)], terms)
    shipped = next(link for link in chain if link["ships"])
    return {
        "verdict": assessed["verdict"],
        "failed": assessed["failed"],
        "not_evaluated": assessed["not_evaluated"],
        "exploratory": assessed["exploratory"],
        "certified": assessed["certified"],
        "counts": assessed["counts"],
        "target_hit": assessed["target_hit"],
        "target_gain": assessed["target_gain"],
        "coverage": assessed["coverage"],
        "collateral": assessed["collateral"],
        "collateral_exposed": assessed["collateral_exposed"],
        "net_gain": assessed["net_gain"],
        "mcnemar_p": assessed["mcnemar_p"],
        "transitions": assessed["transitions"],
        "actions": assessed["actions"],
        "confusion": assessed["confusion"],
        "integrity_problems": assessed["integrity_problems"],
        "stopped_at": None,
        "accuracy": _accuracy(real),
        "fix": {
            "threshold": shipped["threshold"],
            "dose": shipped["dose"],
            "remedies": [_remedy(real, action) for action in choices["remedies"]],
        },
        "chain": chain,
        "channels": _channels(real),
        "p_value": p_value,
        "specificity": specificity,
        "zero_arm": zero_arm,
        "calls": _calls(real, test),
        "test": _sealed_rows(real, test),
        **heading,
    }


def _chain(records: pd.DataFrame, real: pd.DataFrame, choices: Choices, rules: Rules) -> list[Link]:
    settings = tuning.chain_of(edit.tuned(choices))
    arms = [chains.link_arm(EDIT, link) for link in range(len(settings))]
    groups = [count_log(on_all_rows(records, arm, real)) for arm in arms]
    ships, certificates = certified.certify_chain(groups, rules=rules)
    return [
        {
            **setting_counts(setting, groups[i]),
            "passed": not certificates[i].failed if i < len(certificates) else None,
            "ships": i == ships,
        }
        for i, setting in enumerate(settings)
    ]


def _accuracy(real: pd.DataFrame) -> Accuracy:
    return {
        "before": ratio((real["baseline"] == real["gold"]).sum(), len(real)),
        "after": ratio((real["prediction"] == real["gold"]).sum(), len(real)),
    }


def _sealed_rows(real: pd.DataFrame, test: pd.DataFrame) -> SealedRows:
    return {
        "rows": len(real),
        "groups": units(real).nunique(),
        "fired": int(real["fired"].sum()),
        "cut_off": int(real["cut_off"].sum()),
        "with_unseen_tools": int(test["unseen"].sum()),
        "accuracy_with_unseen_tools": _accuracy(real[test["unseen"].astype(bool)]),
    }


def _remedy(real: pd.DataFrame, action: str) -> RemedyOnTest:
    fired = real[(real["remedy"] == action).fillna(False)]
    was_right, is_right = (fired[name] == fired["gold"] for name in ("baseline", "prediction"))
    return {
        "action": action,
        "fired": len(fired),
        "fixed": int((~was_right & is_right).sum()),
        "broken": int((was_right & ~is_right).sum()),
    }


def _channels(real: pd.DataFrame) -> list[ChannelOnTest]:
    channels: list[ChannelOnTest] = [
        {
            "gold": gold,
            "source": source,
            "errors": len(errors),
            "fired": int(errors["fired"].sum()),
            "arrived": int((errors["prediction"] == gold).sum()),
            "other_wrong": int((~errors["prediction"].isin([gold, source])).sum()),
        }
        for (gold, source), errors in real.groupby(["gold", "baseline"])
        if gold != source
    ]
    return sorted(channels, key=lambda channel: -channel["errors"])


def _specificity(
    records: pd.DataFrame, real: pd.DataFrame, config: dict[str, Any]
) -> tuple[Specificity, float | None, list[str]]:
    """The real arm against the random ones, the p-value, and any arm that stopped too soon."""

    def lead(log: pd.DataFrame) -> int:
        return sum(map(controls.lead, log["gold"], log["baseline"], log["prediction"]))

    errors = real["id"][real["fired"] & (real["baseline"] != real["gold"])].tolist()
    ids = controls.chosen_ids(errors, config["arms"]["random_rows"], config["seed"])
    names = [arm.name for arm in null_arms(Role.RANDOM, config["arms"]["random"] if ids else 0)]
    to_beat, best_possible, gaps = lead(real.loc[ids]), [], []
    for name in names:
        listed = records[(records["arm"] == name) & records["id"].isin(ids)]
        best_possible.append(lead(listed) + len(ids) - len(listed))
        if len(listed) < len(ids) and best_possible[-1] >= to_beat:
            gaps.append(f"the arm {name} stopped while it could still match the real one")
    if set(records["id"][records["arm"] == ZERO.name]) != set(ids):
        gaps.append("the arm zero is not complete")
    specificity: Specificity = {
        "rows": len(ids),
        "lead": to_beat,
        "arms": len(names),
        "matched": sum(best >= to_beat for best in best_possible),
        "replies": int(records["arm"].isin(names).sum()),
    }
    return specificity, null_p_value(to_beat, best_possible), gaps


def _zero_arm(records: pd.DataFrame, plan: dict[str, Any]) -> ZeroArm:
    zero, limits = records[records["arm"] == ZERO.name], plan["config"]["zero_arm"]
    rounding = float(jnp.finfo(plan["model"]["dtype"]).eps)
    tolerance = max(limits["factor"] * rounding, limits["floor"])
    drift = float(zero["drift"].to_numpy(float).max()) if len(zero) else None
    return {
        "passed": None if drift is None else drift <= tolerance,
        "drift": drift if drift is None or np.isfinite(drift) else None,
        "tolerance": tolerance,
        "ties": int((zero["prediction"] != zero["baseline"]).sum()),
    }


def _calls(real: pd.DataFrame, test: pd.DataFrame) -> Calls:
    def checked(when: str, rows: pd.Series) -> dict[str, Share]:
        attempts = test[rows & test[f"{when}_attempted"].astype(bool)]
        columns = {check: attempts[f"{when}_{check}"].dropna() for check in calls.CHECKS}
        return {name: {"passed": int(c.sum()), "of": len(c)} for name, c in columns.items()}

    needed = real["gold"] == CALL
    return {
        "before": checked("before", needed),
        "after": checked("after", needed),
        "added": checked("after", needed & (real["baseline"] != CALL) & real["fired"]),
    }
