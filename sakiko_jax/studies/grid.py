"""One direction over layers, ops and strengths, beside random directions like it."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from sakiko_jax.artifacts.direction import Direction
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import Edit
from sakiko_jax.models.model import check_layer
from sakiko_jax.studies.arms import rotations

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
