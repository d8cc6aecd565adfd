"""From the descriptors' counts to survivors and confirmed findings."""

from typing import Any

import numpy as np
from jaxtyping import Float

from sakiko_jax.stats.decoys import (
    Slices,
    decoy_floor,
    draw_decoys,
    lift,
    lift_interval,
)
from sakiko_jax.studies.slices.descriptors import Descriptor, ones
from sakiko_jax.studies.slices.settings import Settings

_SAME_ROWS = 0.8  # The Jaccard overlap from which two findings count as one.
_BINS = 40
_MOST_POINTS = 2000


def find(
    kept: list[Descriptor],
    discovery: Slices,
    holdout: Slices,
    inflation: Float[np.ndarray, "2 L"],
    settings: Settings,
) -> dict[str, Any]:
    """`inflation` is how much groups widen the noise of each lift, in each half."""
    if not kept or discovery.total_errors in (0, discovery.total_rows):
        return {"floor": None, "survivors": [], "confirmed": [], "fixed_threshold": 0, "plot": None}
    standardised = settings.lift == "standardised"
    strength = np.abs(lift(discovery, standardised)) / inflation[0]
    decoys = draw_decoys(discovery, settings.decoys, settings.seed)
    noise = np.abs(lift(decoys, standardised))
    floor = decoy_floor(strength, noise, settings.fdp)
    first, second = lift(discovery), lift(holdout)
    bounds = np.clip(second + inflation[1] * (lift_interval(holdout) - second), -1, 1)
    ranked = np.argsort(-strength, kind="stable")
    survivors = [i for i in ranked if floor is not None and strength[i] >= floor]
    held = [
        i for i in survivors if first[i] * second[i] > 0 and abs(second[i]) >= settings.min_lift
    ]
    parents = _parents(kept, held, second, discovery.total_rows + holdout.total_rows, settings)

    def finding(i: int) -> dict[str, Any]:
        return {
            "name": kept[i].name,
            "discovery_lift": float(first[i]),
            "holdout_lift": float(second[i]),
            "holdout_low": float(bounds[0, i]),
            "holdout_high": float(bounds[1, i]),
            "holdout_rows": int(holdout.sizes[i]),
            "holdout_errors": int(holdout.errors[i]),
        }

    edges = np.linspace(0, 1.02 * max(strength.max(), noise.max(), 1e-9), _BINS + 1)
    return {
        "floor": floor,
        "survivors": [finding(i) for i in survivors],
        "confirmed": [finding(i) | {"grouped_under": parents[i]} for i in held],
        "fixed_threshold": int((np.abs(first) >= settings.min_lift).sum()),
        "plot": {
            "edges": edges.tolist(),
            "real": np.histogram(strength, edges)[0].tolist(),
            "decoys": (np.histogram(noise, edges)[0] / settings.decoys).tolist(),
            "others": np.stack([first, second], 1)[
                ranked[len(survivors) :][:_MOST_POINTS]
            ].tolist(),
        },
    }


def _parents(
    kept: list[Descriptor], held: list[int], lifts: np.ndarray, rows: int, settings: Settings
) -> dict[int, str | None]:
    """For each finding, the simpler one that already says the same; None if it leads a group."""
    parents: dict[int, str | None] = {}
    by_name = {kept[i].name: i for i in held}
    leaders: list[int] = []
    sizes = {i: int(ones(kept[i].bits)) for i in held}

    def same_rows(i: int, j: int) -> bool:
        both = int(ones(kept[i].bits & kept[j].bits))
        # A slice that fails less is matched with the complement of one that fails more.
        same_sign = lifts[i] * lifts[j] > 0
        size, both = (sizes[j], both) if same_sign else (rows - sizes[j], sizes[i] - both)
        return both >= _SAME_ROWS * (sizes[i] + size - both)

    def adds_little(i: int, part: int) -> bool:
        return lifts[i] * lifts[part] > 0 and abs(lifts[i]) < abs(lifts[part]) + settings.min_lift

    for i in sorted(held, key=lambda i: (len(kept[i].columns), lifts[i] < 0)):
        parts = (by_name[name] for name in kept[i].parts if name in by_name)
        like = next((j for j in parts if adds_little(i, j)), None)
        if like is None:
            like = next((j for j in leaders if same_rows(i, j)), None)
        if like is None:
            leaders.append(i)
        parents[i] = None if like is None else parents[like] or kept[like].name
    return parents
