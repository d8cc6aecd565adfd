"""The direction that leaves an audit."""

from typing import cast

from sakiko_jax.artifacts import direction_file
from sakiko_jax.artifacts.direction import Direction, Gate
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
    """The primary channel's edit as it was tested."""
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
    # The verdict goes only with the very gate that was tested.
    outbid = config["channels"]["steered"] > 1 and config["channels"]["priority"] == "probability"
    keeps_verdict = gate is not None and not (plan["own_candidates"] or outbid)
    return Direction(
        {layer: treatment.directions[REAL.name]},
        site,
        treatment.budget,
        portable_name(plan["model"]),
        gate,
        verdict if keeps_verdict else "",
        tuple(config["sites"]["experts"]),
    )
