"""One direction over layers, ops and strengths, beside random directions like it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float

from sakiko_jax.engine import scoring
from sakiko_jax.engine.batching import Batching
from sakiko_jax.engine.request import Candidates, Prompts
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import Edit
from sakiko_jax.models.model import Model, check_layer
from sakiko_jax.stats.precision import frozen_stream
from sakiko_jax.steering.direction import Direction

if TYPE_CHECKING:
    import xarray

OPS = ("add", "clamp", "ablate")
STRENGTHS = (-2.0, -1.0, -0.5, -0.25, 0.25, 0.5, 1.0, 2.0, 4.0)
MAX_RANDOM = 10_000


class Cell(NamedTuple):
    layer: int
    op: str
    strength: float  # Zero for "ablate", which has none.


@dataclasses.dataclass(frozen=True)
class Grid:
    site: str
    vectors: dict[int, Float[np.ndarray, "directions D"]]  # By layer. The real one is first.
    ops: tuple[str, ...]
    strengths: tuple[float, ...]
    experts: tuple[int, ...] = ()

    @classmethod
    def of(
        cls,
        direction: Direction,
        depth: int,
        layers: Sequence[int],
        ops: Sequence[str],
        strengths: Sequence[float],
        random: int,
        seed: int,
    ) -> "Grid":
        """A lone vector goes to every layer. Strength 1 adds the direction at its own budget."""
        given = direction.vectors
        if len(given) == 1:
            given = dict.fromkeys(layers or range(depth), *given.values())
        chosen = sorted(set(layers or given))
        for layer in chosen:
            check_layer(layer, depth)
            if layer not in given:
                raise InputError(f"The direction has no vector for layer {layer}.")
        if not ops or not set(ops) <= set(OPS):
            raise InputError(f"The ops must be some of {', '.join(OPS)}, not {ops!r}.")
        if not len(strengths) or not np.isfinite(strengths).all():
            raise InputError(f"The strengths must be one or more numbers, not {strengths!r}.")
        if not 0 <= random <= MAX_RANDOM:
            raise InputError(f"There can be 0 to {MAX_RANDOM:,} random directions, not {random}.")
        real = direction.budget * np.array([given[layer] for layer in chosen], float)
        every = np.stack([real, *rotations(real, random, seed)], axis=1).astype(np.float32)
        vectors, ascending = (
            dict(zip(chosen, every, strict=True)),
            sorted(set(map(float, strengths))),
        )
        return cls(
            direction.site, vectors, (*dict.fromkeys(ops),), (*ascending,), direction.experts
        )

    @property
    def directions(self) -> int:
        return len(next(iter(self.vectors.values())))

    def runs(self) -> list[list[Cell]]:
        """The cells, in runs that share a layer and an op."""
        return [
            [Cell(layer, op, x) for x in ((0.0,) if op == "ablate" else self.strengths)]
            for layer in self.vectors
            for op in self.ops
        ]

    def edits(self) -> list[Edit]:
        """One for each run. Its arms reshape to `[cells, directions]`."""
        return [
            self.edit([(cell, i) for cell in run for i in range(self.directions)])
            for run in self.runs()
        ]

    def edit(self, arms: Sequence[tuple[Cell, int]]) -> Edit:
        """From cells of one run, each with the number of a direction."""
        (layer, op, _), which = arms[0][0], [i for _, i in arms]
        strengths = np.array([cell.strength for cell, _ in arms], np.float32)
        return Edit(
            op, self.site, layer, self.vectors[layer][which], strengths, "all", self.experts
        )


def rotations(
    vectors: Float[np.ndarray, "layers D"], count: int, seed: int
) -> list[Float[np.ndarray, "layers D"]]:
    """The vectors under random rotations, which keep their norms and the angles between layers.

    So a random direction has just as many different chances to look good as the real one.
    """
    stream, (frame, lengths) = frozen_stream(seed), np.linalg.qr(vectors.T)
    drawn = (np.linalg.qr(stream.standard_normal(frame.shape[::-1]).T) for _ in range(count))
    return [((q * np.sign(np.diag(r))) @ lengths).T for q, r in drawn]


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
