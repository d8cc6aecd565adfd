"""The fields that every repair run's result has. Each preset's `result.py` adds its own."""

from typing import Literal, TypedDict

from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.stats.destinations import Counts
from sakiko_jax.stats.intervals import Estimate
from sakiko_jax.studies.headings import SplitHeading, split_heading

Stage = Literal["support", "router", "dose"]
"""What development must pass: enough rows, a gate that finds the errors, and a dose that helps."""

STAGES: tuple[Stage, ...] = ("support", "router", "dose")

# Too few rows say nothing of the edit. A later stage fails on evidence.
_VERDICT_AT: dict[Stage, str] = {"support": "UNADJUDICABLE", "router": "DECLINE", "dose": "DECLINE"}


class RepairHeading(SplitHeading):
    """What a result says of its run.

    Attributes:
      preregistered: True, since a run's plan is frozen before it starts.
      sites: The site and layer of "observe", where the gates read, and of "inject". An edit at
        several layers lists the others after its first.
    """

    preregistered: bool
    sites: dict[str, list[str | int]]


class Untested(TypedDict):
    """The verdict of a run whose test rows are unopened. The test's figures are there as None.

    Attributes:
      verdict: None while the run waits at its seal.
      failed: The stage at which it stopped, if it did.
      not_evaluated: Empty.
      stopped_at: That stage, or "seal".
    """

    verdict: str | None
    failed: list[str]
    not_evaluated: list[str]
    stopped_at: Stage | Literal["seal"]
    counts: dict[str, None]
    target_hit: dict[str, None]
    target_gain: dict[str, None]
    coverage: dict[str, None]
    collateral: dict[str, None]
    collateral_exposed: dict[str, None]
    net_gain: None
    p_value: None
    mcnemar_p: None
    transitions: None
    confusion: None


def repair_heading(folder: RunFolder) -> RepairHeading:
    """The `RepairHeading` of a frozen run."""
    plan = folder.plan()
    inject = [*plan["sites"]["inject"], *plan["config"]["sites"]["more_layers"]]
    return {
        **split_heading(folder),
        "preregistered": True,
        "sites": plan["sites"] | {"inject": inject},
    }


def untested(stage: Stage | None) -> Untested:
    """The verdict of a run that stopped at `stage` or, with None, is waiting at its seal."""
    no_estimate = dict.fromkeys(Estimate._fields, None)
    return {
        "verdict": _VERDICT_AT[stage] if stage else None,
        "failed": [stage] if stage else [],
        "not_evaluated": [],
        "stopped_at": stage or "seal",
        "counts": dict.fromkeys(Counts._fields, None),
        "target_hit": no_estimate,
        "target_gain": no_estimate,
        "coverage": no_estimate,
        "collateral": no_estimate,
        "collateral_exposed": no_estimate,
        "net_gain": None,
        "p_value": None,
        "mcnemar_p": None,
        "transitions": None,
        "confusion": None,
    }
