"""One direction over layers, ops and strengths, beside random directions like it.

Directions are numbered: `REAL_DIRECTION` is the one under study, and the random ones follow it.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from sakiko_jax.artifacts.direction import Direction
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import Edit
from sakiko_jax.models.model import check_layer
from sakiko_jax.ranges import NUMBER, RANDOM_ARMS, Key, check, list_of, one_of
from sakiko_jax.studies.arms import rotations

OPS = ("add", "clamp", "ablate")
STRENGTHS = (-2.0, -1.0, -0.5, -0.25, 0.25, 0.5, 1.0, 2.0, 4.0)
GRID_KEYS = {
    "ops": Key(("add",), list_of(one_of(OPS), empty=False)),
    "strengths": Key(STRENGTHS, list_of(NUMBER, empty=False)),
    "random": Key(59, RANDOM_ARMS),
}
REAL_DIRECTION = 0


class Cell(NamedTuple):
    """One way to apply a direction.

    Attributes:
      layer: The block, counted from zero.
      op: One of `OPS`.
      strength: As in `Edit`. It is zero for "ablate", which has none.
    """

    layer: int
    op: str
    strength: float


GridArm = tuple[Cell, int]
"""A cell, and the number of the direction that is applied there."""


@dataclasses.dataclass(frozen=True)
class Grid:
    """Every combination of some layers, ops and strengths, for each of several directions.

    Attributes:
      site: Where in each layer the edits act.
      vectors: `[directions, D]` for each layer, in ascending order of layers.
      ops: Some of `OPS`, each once.
      strengths: Ascending, each once.
      experts: As in `Edit`.

    >>> direction = Direction({0: np.array([3.0, 4.0])}, "resid_post")
    >>> grid = Grid.of(direction, 4, [2], ["add", "ablate"], [1, -1], random=2, seed=0)
    >>> [(cell.op, cell.strength) for group in grid.cell_groups() for cell in group]
    [('add', -1.0), ('add', 1.0), ('ablate', 0.0)]
    >>> [edit.direction.shape for edit in grid.edits()]
    [(6, 2), (3, 2)]
    """

    site: str
    vectors: dict[int, Float[np.ndarray, "directions D"]]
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
        """Checks a grid's settings, and draws its random directions.

        Args:
          direction: The real one. If it has only one vector, that goes to every layer. Its vectors
            are multiplied by its budget, so adding at strength 1 gives its own dose.
          depth: How many layers the model has.
          layers: Those to cover; if empty, all that have a vector.
          ops: Some of `OPS`.
          strengths: For "add" and "clamp".
          random: How many random directions to draw, as rotations of the real one.
          seed: Of those.

        Raises:
          InputError: If a layer is out of range or has no vector, or another setting is invalid.
        """
        by_layer = direction.vectors
        if len(by_layer) == 1:
            (only_vector,) = by_layer.values()
            by_layer = dict.fromkeys(layers or range(depth), only_vector)
        layers = sorted(set(layers or by_layer))
        for layer in layers:
            check_layer(layer, depth)
            if layer not in by_layer:
                raise InputError(f"The direction has no vector for layer {layer}.")
        check(GRID_KEYS, {"ops": ops, "strengths": strengths, "random": random})
        real = direction.budget * np.array([by_layer[layer] for layer in layers], float)
        vectors = np.stack([real, *rotations(real, random, seed)], axis=1).astype(np.float32)
        return cls(
            site=direction.site,
            vectors=dict(zip(layers, vectors, strict=True)),
            ops=tuple(dict.fromkeys(ops)),
            strengths=tuple(sorted(set(map(float, strengths)))),
            experts=direction.experts,
        )

    @property
    def direction_count(self) -> int:
        """How many directions there are, the real one included."""
        return len(next(iter(self.vectors.values())))

    def cell_groups(self) -> list[list[Cell]]:
        """The cells by layer and then by op. Those of a group differ only in strength."""
        return [
            [Cell(layer, op, x) for x in ((0.0,) if op == "ablate" else self.strengths)]
            for layer in self.vectors
            for op in self.ops
        ]

    def arms(self, cells: Sequence[Cell]) -> list[GridArm]:
        """Every direction at each of the cells. The list reshapes to `[cells, directions]`."""
        return [(cell, direction) for cell in cells for direction in range(self.direction_count)]

    def edit(self, arms: Sequence[GridArm]) -> Edit:
        """One edit that holds these arms, whose cells must share a layer and an op."""
        cells, directions = zip(*arms, strict=True)
        layer, op, _ = cells[0]
        vectors = self.vectors[layer][list(directions)]
        strengths = np.array([cell.strength for cell in cells], np.float32)
        return Edit(op, self.site, layer, vectors, strengths, "all", self.experts)

    def edits(self) -> list[Edit]:
        """The whole grid: an edit for each of `cell_groups`, with that group's `arms`."""
        return [self.edit(self.arms(cells)) for cells in self.cell_groups()]
