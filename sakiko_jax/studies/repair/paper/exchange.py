"""Directions into and out of an audit."""

from typing import Any

import numpy as np
from jaxtyping import Float
from ml_collections import FrozenConfigDict

from sakiko_jax import directions
from sakiko_jax.artifacts.direction import Direction, Gate
from sakiko_jax.artifacts.exchange import load_direction
from sakiko_jax.backends.interface import Identity
from sakiko_jax.errors import InputError
from sakiko_jax.models.model import check_layer
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies.models import portable_name
from sakiko_jax.studies.repair.baseline import Sites
from sakiko_jax.studies.repair.paper import sealed_test


def imported(
    config: FrozenConfigDict, sites: Sites, model: Identity
) -> tuple[Sites, Float[np.ndarray, " D"]]:
    """The unit vector in `direction.path`, and the sites with the edit where that file puts it."""
    path, layer = config.direction.path, config.sites.inject_layer
    if not config.channels.primary or config.channels.steered > 1:
        raise InputError("With direction.path, name the one channel it is for in channels.primary.")
    found = load_direction(path, config.sites.site if path.lower().endswith(".svec") else None)
    if layer is None and len(found.vectors) == 1:
        (layer,) = found.vectors
    if layer not in found.vectors:
        raise InputError(
            f"{path} has vectors for layers {sorted(found.vectors)}. An audit edits one layer: "
            "name it in sites.inject_layer."
        )
    if found.experts and found.experts != config.sites.experts:
        raise InputError(
            f"{path} is gated on the experts {found.experts}. Set sites.experts to them."
        )
    check_layer(layer, model.layers)
    model.check_width(path, len(vector := found.vectors[layer]))
    unit = np.asarray(directions.unit(np.sign(found.budget) * vector))
    return Sites((found.site, sites.observe[1]), (found.site, layer)), unit


def audited(folder: RunFolder, result: dict[str, Any]) -> Direction:
    """The primary channel's edit as it was tested."""
    plan = folder.plan()
    actions, (site, layer) = plan["config"]["readout"]["actions"], plan["sites"]["inject"]
    treatment = sealed_test.unseal(folder.sealed_choices(), folder.sealed_arrays(), actions)[0]
    router, gate = treatment.router, None
    if shared := plan["shared_candidates"]:
        point, source = tuple(plan["sites"]["observe"]), actions[router.source]
        candidates = dict(zip(actions, shared, strict=True))
        gate = Gate(
            router.probe, router.threshold or 0.0, point, source, candidates, plan["model"]["vocab"]
        )
    name = portable_name(plan["model"])
    # The verdict travels only with the very gate that was tested.
    channels = plan["config"]["channels"]
    outbid = channels["steered"] > 1 and channels["priority"] == "probability"
    verdict = result["verdict"] if gate and not (plan["own_candidates"] or outbid) else ""
    experts = tuple(plan["config"]["sites"]["experts"])
    return Direction(
        {layer: treatment.directions["real"]}, site, treatment.budget, name, gate, verdict, experts
    )
