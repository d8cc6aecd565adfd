"""An audit's result, from its plan, seal and records."""

import dataclasses
from typing import Any, NotRequired, TypedDict, cast

import numpy as np
import pandas as pd

from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies.arms import REAL, ZERO, Arm
from sakiko_jax.studies.repair.failures import failure_slices
from sakiko_jax.studies.repair.paper.arms import UNGATED, sealed_arms
from sakiko_jax.studies.repair.paper.choices import ChannelChoices, Choices
from sakiko_jax.studies.repair.result import RepairHeading, Untested, repair_heading, untested
from sakiko_jax.studies.repair.verdicts.assessment import assess
from sakiko_jax.studies.repair.verdicts.binding import is_second_look
from sakiko_jax.studies.repair.verdicts.log import code
from sakiko_jax.studies.repair.verdicts.result import Assessment, ChannelNames
from sakiko_jax.studies.repair.verdicts.terms import Terms, rules_of
from sakiko_jax.studies.slices import SliceReport


class Development(Choices):
    """The sealed choices, with `actions`: the labels of their confusion matrix."""

    actions: list[str]


class ZeroArm(TypedDict):
    """The check that a dose of zero leaves the scores alone.

    Attributes:
      drift: The largest change of a score; None if it is not finite.
      tolerance: The most that is allowed.
      ties: The rows whose decision rounding changed.
    """

    drift: float | None
    tolerance: float
    ties: int


class AuditHeading(RepairHeading):
    """What an audit's result has whether or not its test was run.

    Attributes:
      development: What was chosen, and on what evidence.
      folds: Of a cross-fit; else 0.
      failure_slices: From `failures.failure_slices`.
      gates: By stage, the settings that it had to reach. A result of format 1 has none.
    """

    development: Development
    folds: int
    failure_slices: dict[str, SliceReport]
    gates: NotRequired[dict[str, dict[str, Any]]]


class TestedAudit(AuditHeading, Assessment):
    """The result of an audit that ran its test: an `Assessment` of its records, and `zero_arm`."""

    zero_arm: ZeroArm


class UntestedAudit(AuditHeading, Untested):
    """The result of an audit that did not. Its fields are those of `TestedAudit`, or None."""

    exploratory: bool
    licence: str
    channel: ChannelNames
    channels: list[None]
    certified: NotRequired[None]
    harder_nulls: None
    licences: None
    conditions: None
    arms: None
    short_of_rows: None
    rows_needed: None


PaperResult = TestedAudit | UntestedAudit


def result(folder: RunFolder) -> PaperResult:
    """Computes a sealed folder's result, with the fields and by the rules of its result format."""
    plan, choices, records = folder.plan(), cast(Choices, folder.sealed_choices()), folder.records()
    config = plan["config"]
    real = None if records is None else records[records["arm"] == REAL.name]
    heading: AuditHeading = {
        **repair_heading(folder),
        "development": {**choices, "actions": config["readout"]["actions"]},
        "folds": config["data"]["folds"],
        "failure_slices": failure_slices(
            folder.rows(), real, config["seed"], folder.result_format()
        ),
    }
    if folder.result_format() > 1:
        heading["gates"] = _stage_settings(config)
    if records is None:
        return _untested(folder, heading, choices)
    return _tested(folder, heading, choices, records)


def _stage_settings(config: dict[str, Any]) -> dict[str, dict[str, Any]]:
    router, licence = config["router"], config["licence"]
    return {
        "support": config["support"],
        "router": {key: router[key] for key in ("min_auc", "min_precision", "thresholds")},
        "dose": {"min_exits": config["dose"]["min_exits"]}
        | {key: licence[key] for key in ("min_gain", "min_hit", "max_collateral")},
    }


def _untested(folder: RunFolder, heading: AuditHeading, choices: Choices) -> UntestedAudit:
    primary = choices["channels"][0]
    stopped: UntestedAudit = {
        **untested(choices["stopped_at"]),
        "exploratory": choices["exploratory"],
        "licence": folder.plan()["config"]["licence"]["binding"],
        "channel": {"gold": primary["gold"], "source": primary["source"]},
        "channels": [],
        "harder_nulls": None,
        "licences": None,
        "conditions": None,
        "arms": None,
        "short_of_rows": None,
        "rows_needed": None,
        **heading,
    }
    if folder.result_format() > 1:
        stopped["certified"] = None
    return stopped


def _tested(
    folder: RunFolder, heading: AuditHeading, choices: Choices, records: pd.DataFrame
) -> TestedAudit:
    plan = folder.plan()
    config, steered = plan["config"], [c for c in choices["channels"] if c["steered"]]
    actions, arms = config["readout"]["actions"], sealed_arms(choices, config["arms"])
    log = code(records, actions, arms)
    # A cross-fit has folds in place of splits, and tests them all.
    ids = plan["splits"].get("test") or [row for fold in plan["splits"].values() for row in fold]
    gaps = _gaps(records, arms, ids, steered)
    log = dataclasses.replace(log, problems=log.problems + gaps)

    zero = records[records["arm"] == ZERO.name]
    drifts = np.array([*zero["scores"]]) - np.array([*zero["baseline_scores"]])
    drift = float(np.abs(drifts).max(initial=0))
    tolerance = max(chosen["zero_tolerance"] for chosen in steered)
    terms = Terms(
        rules_of(config),
        config["licence"]["binding"],
        choices["exploratory"],
        zero_arm=drift <= tolerance,
        second_look=is_second_look(folder),
        result_format=folder.result_format(),
    )
    channels = [(actions.index(c["gold"]), actions.index(c["source"])) for c in steered]
    return {
        **assess(log, list(dict.fromkeys(channels)), terms),
        "zero_arm": {
            "drift": drift if np.isfinite(drift) else None,
            "tolerance": tolerance,
            "ties": int(zero["tie"].sum()),
        },
        **heading,
    }


def _gaps(
    records: pd.DataFrame, arms: list[Arm], ids: list[str], steered: list[ChannelChoices]
) -> list[str]:
    """Arms that do not list exactly the rows that they should, and scores that are not finite."""
    real = records[records["arm"] == REAL.name]
    fired = set(real["id"][real["fired"]])
    expected = {arm.name: fired for arm in arms} | {REAL.name: set(ids)}
    at_source = set(real["id"][real["baseline"].isin([chosen["source"] for chosen in steered])])
    expected |= dict.fromkeys(steered[0].get("refits", {}), at_source)
    if UNGATED in arms:
        expected[UNGATED.name] = at_source
    listed = {name: set(entries) for name, entries in records.groupby("arm")["id"]}
    gaps = [
        f"the arm {name} is not complete"
        for name in expected | listed
        if listed.get(name, set()) != expected.get(name, fired)
    ]
    finite = np.isfinite(np.array([*records["scores"], *records["baseline_scores"]])).all()
    return gaps if finite else [*gaps, "some scores are not finite"]
