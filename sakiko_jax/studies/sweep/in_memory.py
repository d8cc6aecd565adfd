"""`sweep`: a grid of edits as one labelled array, with no run folder."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import ArrayLike, Float

from sakiko_jax.artifacts.direction import Direction
from sakiko_jax.engine import request, scoring
from sakiko_jax.engine.batching import Batching
from sakiko_jax.engine.request import Candidates, Prompts
from sakiko_jax.interventions import Edit
from sakiko_jax.models.model import Model, check_model
from sakiko_jax.studies.grid import STRENGTHS, Grid

if TYPE_CHECKING:
    import xarray


def sweep(
    model: Model,
    prompts: Prompts,
    candidates: Candidates,
    direction: Direction | Mapping[int, Float[ArrayLike, " D"]] | Float[ArrayLike, " D"],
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
    """Scores candidates under a direction at every combination of layer, op and strength.

    The same grid is scored for random directions: your vectors under random rotations, which keep
    their norms and the angles between layers. The unedited layers run once for all of it.

    Args:
      model: From `load`.
      prompts: A list of token ids for each row.
      candidates: K lists of token ids for each row.
      direction: A vector `[D]`, a `{layer: vector}` mapping, or a `Direction`.
      site: By default a `Direction`'s own, or else "resid_post".
      layers: By default all that have a vector; a lone vector goes to every layer.
      ops: Some of "add", "clamp" and "ablate". Ablation is the same at every strength.
      strengths: As in `Edit`, but "add" multiplies them by a `Direction`'s budget.
      random: How many random directions of the same norms to run too.
      seed: Of those.
      batching: Sizes that trade memory for speed.
      progress: Called with each finished share of the work.

    Returns:
      An xarray data set of what `score` gives. Its `score` has the axes (layer, op, strength,
      direction, row, candidate), where direction 0 is yours, and its unedited `baseline` has (row,
      candidate). Layers and strengths are in ascending order.

    Raises:
      InputError: If a layer is out of range or has no vector, an op is unknown, a strength is not
        finite, `random` is not from 0 to 10,000, or `score` would refuse the rows or the vectors.
    """
    import xarray  # Slow to import.

    check_model(model)
    request.check_lists(candidates=candidates)
    if not isinstance(direction, Direction):
        by_layer = direction if isinstance(direction, Mapping) else {0: direction}
        direction = Direction({i: np.asarray(v) for i, v in by_layer.items()}, "resid_post")
    direction = dataclasses.replace(direction, site=site or direction.site)
    grid = Grid.of(direction, model.layers, tuple(layers), tuple(ops), strengths, random, seed)
    axes: dict[str, Sequence] = {
        "layer": list(grid.vectors),
        "op": list(grid.ops),
        "strength": list(grid.strengths),
        "direction": range(grid.direction_count),
    }
    edits = grid.edits()
    # A zero dose at the top gives the baseline, for the price of one layer.
    zero_dose = Edit("add", grid.site, model.layers - 1, edits[0].direction[:1], np.zeros(1))
    scores_by_edit = dict(
        scoring.score_each(
            model, prompts, candidates, [*edits, zero_dose], batching=batching, progress=progress
        )
    )
    (baseline,) = scores_by_edit.pop(len(edits))
    scores = np.zeros((*map(len, axes.values()), *baseline.shape), np.float32)
    for index in range(len(edits)):
        layer, op = divmod(index, len(grid.ops))
        # Ablation has one cell, which broadcasts over the strengths.
        by_cell = scores_by_edit.pop(index).reshape(-1, grid.direction_count, *baseline.shape)
        scores[layer, op] = by_cell
    row_axes = "row", "candidate"
    return xarray.Dataset(
        {"score": ((*axes, *row_axes), scores), "baseline": (row_axes, baseline)}, axes
    )
