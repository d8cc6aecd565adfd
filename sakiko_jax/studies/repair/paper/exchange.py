"""The direction that leaves an audit."""

from typing import Any, cast

import numpy as np

from sakiko_jax.artifacts import direction_file
from sakiko_jax.artifacts.direction import GATE_LOST, Direction, Gate
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies.arms import REAL
from sakiko_jax.studies.models import portable_name
from sakiko_jax.studies.repair.paper.choices import Choices
from sakiko_jax.studies.repair.paper.result import PaperResult
from sakiko_jax.studies.repair.paper.treatments import unseal


def artifacts(folder: RunFolder, result: PaperResult) -> dict[str, bytes]:
    """The file of the direction that was tested. A stopped run or a cross-fit has none."""
    if result["stopped_at"] is not None or result["folds"]:
        return {}
    return {direction_file.NAME: direction_file.to_bytes(_audited(folder, result["verdict"]))}


def _audited(folder: RunFolder, verdict: str) -> Direction:
    """The primary channel's edit, with as much of its gate as a file can hold."""
    plan, choices = folder.plan(), cast(Choices, folder.sealed_choices())
    config, (site, layer) = plan["config"], plan["sites"]["inject"]
    treatment, gate = unseal(choices, folder.sealed_arrays(), config)[0], None
    if shared := plan["shared_candidates"]:
        actions = config["readout"]["actions"]
        gate = Gate(
            treatment.route.gate.probes["router"],
            treatment.route.threshold,
            tuple(plan["sites"]["observe"]),
            actions[treatment.channel[1]],
            dict(zip(actions, shared, strict=True)),
            plan["model"]["vocab"],
        )
    layers = [layer, *config["sites"]["more_layers"]]
    return Direction(
        dict(zip(layers, np.split(treatment.directions[REAL.name], len(layers)), strict=True)),
        site,
        treatment.budget,
        portable_name(plan["model"]),
        gate,
        verdict,
        tuple(config["sites"]["experts"]),
        _caveat(plan) if gate else GATE_LOST,
    )


def _caveat(plan: dict[str, Any]) -> str:
    """How a gate that can be saved differs from the one that was tested; empty if it does not."""
    channels, differences = plan["config"]["channels"], []
    if plan["own_candidates"]:
        differences.append("scores the shared candidates, where the audit's rows had their own")
    if channels["steered"] > 1 and channels["priority"] == "probability":
        differences.append("keeps rows that another channel's gate could take in the audit")
    if not differences:
        return ""
    return (
        f"The gate that was tested is not in this file. This one {', and '.join(differences)}. "
        "It may fire on other rows, so the audit's verdict does not carry over."
    )
