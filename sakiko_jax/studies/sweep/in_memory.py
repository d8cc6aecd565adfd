"""`sweep`: a grid of edits as one labelled array, with no run folder."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sakiko_jax.artifacts.direction import Direction
from sakiko_jax.engine import scoring
from sakiko_jax.engine.batching import Batching
from sakiko_jax.engine.request import Candidates, Prompts
from sakiko_jax.interventions import Edit
from sakiko_jax.models.model import Model
from sakiko_jax.studies.grid import STRENGTHS, Grid

if TYPE_CHECKING:
    import xarray


def sweep(
    model: Model,
    prompts: Prompts,
    candidates: Candidates,
    direction: Any,
    *,
    site: str | None = None,
    layers: Sequence[int] = (),
    ops: Sequence[str] = ("add",),
    strengths: Sequence[float] = STRENGTHS,
    random: int = 59,
    seed: int = 0,
    batching: Batching = Batching(),
    progress: scoring.Progress | None = None,
) -> "xarray.Dataset":
    """`score` for each layer, op, strength and direction. The unedited layers run once for all.

    Args:
      model: From `load`.
      prompts: A list of token ids for each row.
      candidates: K lists of token ids for each row.
      direction: A vector, a `{layer: vector}` mapping, or a `Direction`.
      site: By default a `Direction`'s own, or else "resid_post".
      layers: By default all that have a vector; a lone vector goes to every layer.
      ops: Some of "add", "clamp" and "ablate". Ablation is the same at every strength.
      strengths: As in `Edit`, but "add" multiplies them by a `Direction`'s budget.
      random: How many random directions of the same norms to run too.
      seed: Of those.
      batching: Sizes that trade memory for speed.
      progress: Called with each finished share of the work.

    Returns:
      `score` by (layer, op, strength, direction, row, candidate), where direction 0 is yours, and
      `baseline` by (row, candidate).
    """
    import xarray  # Slow to import.

    if not isinstance(direction, Direction):
        by_layer = direction if isinstance(direction, Mapping) else {0: direction}
        direction = Direction({i: np.asarray(v) for i, v in by_layer.items()}, "resid_post")
    direction = dataclasses.replace(direction, site=site or direction.site)
    grid = Grid.of(direction, model.layers, tuple(layers), tuple(ops), strengths, random, seed)
    axes: dict[str, Sequence] = {
        "layer": list(grid.vectors),
        "op": list(grid.ops),
        "strength": list(grid.strengths),
        "direction": range(grid.directions),
    }
    # Last, a zero dose at the top: the baseline, for the price of one layer.
    first = grid.edits()[0].direction[:1]
    edits = [*grid.edits(), Edit("add", grid.site, model.layers - 1, first, np.zeros(1))]
    options: dict[str, Any] = {"batching": batching, "progress": progress}
    found = dict(scoring.score_each(model, prompts, candidates, edits, **options))
    (baseline,) = found.pop(len(edits) - 1)
    scores = np.zeros((*map(len, axes.values()), *baseline.shape), np.float32)
    for i in list(found):
        scores[divmod(i, len(grid.ops))] = found.pop(i).reshape(-1, *scores.shape[3:])
    inner = "row", "candidate"
    return xarray.Dataset({"score": ((*axes, *inner), scores), "baseline": (inner, baseline)}, axes)
