"""Rows' unedited passes, kept so that training can draw any batch of them at each step.

Axis letters: N the nodes of all trees, R rows on a device, T tokens of a suffix, P of a prefix.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from sakiko_jax.engine import suffix_layer
from sakiko_jax.engine.batching import Batching, Sizes
from sakiko_jax.engine.packing import padded
from sakiko_jax.engine.programs import Layout, fetch
from sakiko_jax.engine.request import Row
from sakiko_jax.engine.scoring import Progress
from sakiko_jax.engine.suffix_batch import CutRow, Shape, SuffixBatch
from sakiko_jax.engine.suffixes import CachedWave
from sakiko_jax.engine.tree import Ids
from sakiko_jax.engine.wave import waves
from sakiko_jax.models.mixers.interface import State
from sakiko_jax.models.model import Model


class CachedRow(NamedTuple):
    """One row's part of a `PrefixCache`.

    Attributes:
      cut: Its prefix and suffix.
      stream: The suffix's input to the lowest edited layer, `[T, stream]`.
      prefix: Where its prefix's states lie among the N.
      memory: Where the memories after its prefix lie, among those of all rows.
    """

    cut: CutRow
    stream: Float[np.ndarray, "T stream"]
    prefix: Ids
    memory: int


class PrefixCache:
    """The states of all rows' prefixes, from layer `lowest` up.

    They stay on the devices if they fit. Otherwise the host sends a batch's at each step.

    Attributes:
      layout: How a batch is spread over the devices.
      sizes: How work is cut up.
      rows: In the order of the request.
    """

    def __init__(
        self, model: Model, rows: list[Row], lowest: int, batching: Batching, progress: Progress
    ) -> None:
        self._model, self.layout = model, Layout(model.mesh, has_arms=False)
        self.sizes = Sizes(batching, model.spec, model.dtype, model.mesh)
        by_index: dict[int, CachedRow] = {}
        nodes, self._recurrent = 0, model.spec.recurrent_layers
        by_layer: dict[int, list[State]] = {layer: [] for layer in range(lowest, model.layers)}
        for wave in waves(model, rows, batching, resume=Row.before_edits):
            cached = CachedWave(wave, [lowest])
            stream, states = fetch((cached.inputs[lowest], cached.states))
            for tree, (packed, cuts) in enumerate(zip(wave.trees, cached.rows, strict=True)):
                for cut in cuts:
                    suffix, prefix = stream[tree, 0, cut.suffix.node], nodes + cut.prefix.node
                    by_index[cut.row_index] = CachedRow(cut, suffix, prefix, len(by_index))
                for layer, state in states.items():
                    used = len(cuts if layer in self._recurrent else packed.tree.depth)
                    by_layer[layer].append(tuple(array[tree, 0, :used].copy() for array in state))
                nodes += len(packed.tree.depth)
            progress(len(wave.row_indices) / len(rows))
        self.rows = [by_index[row_index] for row_index in range(len(rows))]
        self._on_devices = self.sizes.holds_states(sum(x.nbytes for x in jax.tree.leaves(by_layer)))
        # A layer at a time, so that the parts and the whole never all exist together.
        self._states = {layer: self._joined(by_layer.pop(layer)) for layer in list(by_layer)}

    def batch(self, by_tree: Sequence[list[CachedRow]], shape: Shape) -> SuffixBatch:
        """Puts some rows on the devices: a list for each of them `by_tree`, in this `shape`."""
        streams, nodes, memories = zip(*(_padded(rows, shape) for rows in by_tree), strict=True)
        states = self._gathered(self._states.keys() - self._recurrent, nodes)
        states |= self._gathered(self._states.keys() & self._recurrent, memories)
        cuts = [[row.cut for row in rows] for rows in by_tree]
        stream = self.layout.put_trees([*streams])
        return SuffixBatch(
            self._model, self.layout, cuts, shape, stream, states, self.sizes.scan_chunk
        )

    def _gathered(self, layers: set[int], by_tree: Sequence[Ids]) -> dict[int, State]:
        states = {layer: self._states[layer] for layer in layers}
        if self._on_devices:
            return suffix_layer.gather(self.layout, states, self.layout.put_trees([*by_tree]))
        return self.layout.put_trees(
            [jax.tree.map(lambda x, i=i: x[i][None], states) for i in by_tree]
        )

    def _joined(self, by_tree: list[State]) -> State:
        whole: Any = tuple(np.concatenate(parts) for parts in zip(*by_tree, strict=True))
        if not self._on_devices:
            return whole
        copies = (np.broadcast_to(x, (self.layout.trees, 1, *x.shape)) for x in whole)
        return self.layout.put(tuple(copies), self.layout.by_tree)


def _padded(
    rows: list[CachedRow], shape: Shape
) -> tuple[Float[np.ndarray, "1 R*T stream"], Ids, Ids]:
    """One device's suffixes, and where its prefixes' states lie, `[R, P]`, and memories, `[R]`."""
    stream = np.zeros((shape.rows, shape.suffix, rows[0].stream.shape[-1]), np.float32)
    nodes = np.zeros((shape.rows, shape.prefix), np.int32)
    for i, row in enumerate(rows):
        stream[i, : len(row.stream)], nodes[i, : len(row.prefix)] = row.stream, row.prefix
    memories = padded(np.array([row.memory for row in rows]), shape.rows, 0)
    return stream.reshape(1, -1, stream.shape[-1]), nodes, memories
