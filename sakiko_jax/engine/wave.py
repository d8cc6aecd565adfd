"""The trees that the mesh works on at one time, and their way up the layers."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Array, Float

from sakiko_jax.engine import attention, fused, head, layer, packing
from sakiko_jax.engine.batching import Batching, Sizes, power_of_two
from sakiko_jax.engine.memory import return_freed_memory
from sakiko_jax.engine.packing import Blocks, Pack
from sakiko_jax.engine.programs import Layout, fetch
from sakiko_jax.engine.request import Arms, Row
from sakiko_jax.engine.tree import Ids
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import Edit
from sakiko_jax.models.model import Model
from sakiko_jax.models.spec import BlockSpec

Streams = Float[Array, "trees arms C stream"]
Parts = Callable[[Pack], Sequence[Ids]]

_LEAST_READ = 8


def waves(model: Model, rows: Sequence[Row], batching: Batching, arms: int = 0) -> Iterator["Wave"]:
    """`arms` is zero for a pass with no edit."""
    sizes, (along_arms, along_data, _) = (
        Sizes(batching, model.spec, model.dtype, model.mesh),
        model.mesh.devices.shape,
    )
    if arms > 1 and along_arms == 1 < along_data:
        # Rows that share one long prompt make few trees. Idle devices then take arms instead.
        spare = along_data // len(packing.groups(rows, model.spec, sizes, along_data))
        ways = max(n for n in range(1, max(1, min(spare, arms)) + 1) if along_data % n == 0)
        model = model.regrouped(ways) if ways > 1 else model
    layout = Layout(model.mesh, has_arms=arms > 0)
    for packs in packing.packs(rows, model.spec, sizes, layout.trees):
        return_freed_memory()
        yield Wave(model, layout, sizes, packs)


class Wave:
    def __init__(self, model: Model, layout: Layout, sizes: Sizes, packs: list[Pack]) -> None:
        self.model, self.layout, self.sizes, self.packs = model, layout, sizes, packs
        self.capacity = packs[0].capacity
        self.places = [place for pack in packs for place in pack.places]
        self._in_turn = sizes.in_turn(max(len(pack.tree.depth) for pack in packs))
        self.nodes = self.each(lambda pack: pack.nodes)

    def each(self, make: Callable[[Pack], Any]) -> Any:
        """What `make` gives for each tree, on that tree's devices. Spare devices repeat one."""
        return self.layout.stacked([make(pack) for pack in self.packs])

    def blocks(self, parts: Parts, arms: int = 1) -> Blocks:
        size = self._block(1 if self._in_turn else arms)
        return self.each(lambda pack: pack.blocks(parts(pack), size))

    def works(self, read: Parts, arms: int = 1, top: int | None = None) -> list[layer.Work]:
        """For each layer up to `top`, where only the nodes in `read` need an output."""
        every = self.blocks(lambda pack: pack.tree.paths, arms)
        below = self.model.layers - 1 if top is None else top
        last = layer.Work(self.nodes, every, self.blocks(read, arms))
        return [layer.Work(self.nodes, every, every)] * below + [last]

    def chunks(self, arms: int, cached: int = 0) -> list[range]:
        """Runs of arms that fit in memory together."""
        size = self.sizes.arms(self.capacity, cached) * self.layout.arms
        return [range(arms)[start : start + size] for start in range(0, arms, size)]

    def filled(self, chunk: range) -> Ids:
        """The arms of a chunk, with repeats for any devices that it would leave idle."""
        return np.resize(chunk, -(-len(chunk) // self.layout.arms) * self.layout.arms)

    def edits(self, arms: Arms, index: int, chunk: range) -> tuple[list[int], tuple[Edit, ...]]:
        """Which edits act on a layer, and those edits on the devices."""
        which, edits = arms.at(index, np.tile(self.filled(chunk), (self.layout.trees, 1)))
        return which, self.layout.place(edits, self.layout.by_arm)

    def embed(self) -> Streams:
        return head.embed(self.layout, self.model.spec, self.model.params["ends"], self.nodes)

    def through(
        self,
        index: int,
        h: Streams,
        work: layer.Work,
        edited: tuple[Arms, range] | None = None,
        taps: tuple[str, ...] = (),
        keep: bool = False,
    ) -> layer.Passed:
        """One layer, for a chunk of arms or with no edit."""
        which, edits = self.edits(edited[0], index, edited[1]) if edited else ([], ())
        masks = self.each(lambda pack: tuple(pack.edited[i] for i in which))
        spec, params = self.model.block(index)
        options = (
            taps,
            keep,
            self.sizes.keys_dtype,
            self._attention(spec),
            self._in_turn and h.shape[1] > self.layout.arms,
        )
        return layer.forward(self.layout, spec, params, h, work, edits, masks, *options)

    def pooled(self, values: Streams, last: int) -> Float[np.ndarray, "rows D"]:
        """Each row's mean over its last prompt tokens."""
        lengths = np.array([len(tail) for pack in self.packs for tail in pack.tails(last)])
        rows = power_of_two(max(len(pack.rows) for pack in self.packs))
        width = power_of_two(int(lengths.max()))

        def table(pack: Pack) -> np.ndarray:
            tails = [packing.padded(tail, width, self.capacity) for tail in pack.tails(last)]
            return np.resize(tails, (rows, width))

        sums = fetch(head.pool(self.layout, values, self.each(table)))
        found = [sums[i, 0, : len(pack.rows)] for i, pack in enumerate(self.packs)]
        return np.concatenate(found) / lengths[:, None]

    def scorer(self, arms: int = 1) -> Callable[[Streams], Float[np.ndarray, "arms rows K"]]:
        """Gives each candidate's mean log-probability, from the last layer's output."""

        def read(pack: Pack) -> Ids:
            return np.unique(np.concatenate(pack.predictors()))

        size, most = self._block(arms), max(len(read(pack)) for pack in self.packs)
        while size % 2 == 0 and size // 2 >= max(most, _LEAST_READ):  # Logits are costly padding.
            size //= 2
        placed = self.each(lambda pack: (pack.listed(read(pack), size), pack.targets(size)))
        ends = self.model.spec, self.model.params["ends"]

        def scores(h: Streams) -> Float[np.ndarray, "arms rows K"]:
            per_token = fetch(head.log_probabilities(self.layout, *ends, h, *placed))
            means = [_means(pack, per_token[i]) for i, pack in enumerate(self.packs)]
            return check_overflow(np.concatenate(means, axis=1), self.model)

        return scores

    def _attention(self, spec: BlockSpec) -> attention.Attention:
        if self.sizes.fused(spec):
            return fused.attend
        # Under `vmap`, one head's matmul is a batch again.
        return (
            attention.attend_by_head if self._in_turn and self.sizes.by_head else attention.attend
        )

    def _block(self, arms: int) -> int:
        on_device = min(-(-arms // self.layout.arms), self.sizes.arms(self.capacity))
        return self.sizes.block(self.capacity, on_device)


def _means(
    pack: Pack, per_token: Float[np.ndarray, "arms tokens"]
) -> Float[np.ndarray, "arms R K"]:
    lengths = np.array([len(candidate) for candidate in pack.candidates()])
    sums = np.add.reduceat(per_token[:, : lengths.sum()], np.cumsum(lengths) - lengths, axis=1)
    return (sums / lengths).astype(np.float32).reshape(len(sums), len(pack.rows), -1)


def check_overflow(values: np.ndarray, model: Model) -> np.ndarray:
    if model.dtype == np.float16 and not np.isfinite(values).all():
        raise InputError("The model overflowed in float16. Load it in bfloat16 or float32.")
    return values
