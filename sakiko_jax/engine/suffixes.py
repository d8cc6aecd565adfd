"""Edited passes that reuse an unedited prompt.

No edit reaches back, so all that precedes a row's first edited token, its prefix, is computed once.
Arms, and steps of training, then run only the rest, its suffix. With the positions "reply", that is
the last prompt token and the candidates.
"""

from collections.abc import Collection, Iterator

import numpy as np
from jaxtyping import Float

from sakiko_jax.engine import suffix_layer
from sakiko_jax.engine.packing import PackedTree
from sakiko_jax.engine.request import Arms
from sakiko_jax.engine.suffix_batch import CutRow, Shape, SuffixBatch
from sakiko_jax.engine.wave import Wave
from sakiko_jax.models.mixers.interface import Recurrence


class CachedWave:
    """A wave after one unedited pass, from which edits may start at any of the layers `starts`.

    Attributes:
      wave: The trees, which must resume at `Row.before_edits`.
      inputs: Of each layer in `starts`, `[trees, 1, C, stream]`.
      states: Of every layer from the lowest of those up.
      rows: Each tree's, cut at their first edited token.
    """

    def __init__(self, wave: Wave, starts: Collection[int]) -> None:
        unedited = wave.forward(
            wave.schedule(PackedTree.prompt_ends),
            keep_inputs=starts,
            keep_states=range(min(starts), wave.model.layers),
        )
        self.wave, self.inputs, self.states = wave, unedited.inputs, unedited.states
        self.rows = [[CutRow.of(p, row) for row in range(len(p.rows))] for p in wave.trees]

    def scores(
        self, arms: Arms
    ) -> Iterator[tuple[range, list[int], Float[np.ndarray, "chunk rows K"]]]:
        """Yields each chunk of the `arms` with each batch's row indices, and their scores."""
        wave = self.wave
        for batch in self.batches(arms.lowest, -(-arms.count // wave.layout.arms)):
            rows, prefix, suffix = batch.shape
            per_device = max(1, wave.sizes.suffix_tokens(prefix + suffix) // (rows * suffix))
            # Chunks of one size, so that one program serves them all.
            chunks = -(-arms.count // (per_device * wave.layout.arms))
            size = -(-arms.count // chunks)
            for chunk in (range(arms.count)[i : i + size] for i in range(0, arms.count, size)):
                chosen = np.resize(chunk, len(wave.fill_devices(range(size))))
                by_row = batch.scores(arms, chosen)
                yield chunk, list(by_row), np.stack(list(by_row.values()), axis=1)[: len(chunk)]

    def batches(self, lowest: int, arms: int = 1) -> Iterator[SuffixBatch]:
        """All rows, in batches that start at layer `lowest` and fill a device of so many `arms`."""
        wave, start = self.wave, 0
        sizes, most = wave.sizes, max(map(len, self.rows))

        def shape_of(count: int) -> Shape:
            next_rows = [row for rows in self.rows for row in rows[start : start + count]]
            return Shape.fitting(next_rows, sizes.ancestor_chunk, count)

        def fits(shape: Shape) -> bool:
            tokens = arms * shape.rows * shape.suffix
            # Each row also holds a copy of its prefix's state, in every layer.
            copies_fit = shape.rows * shape.prefix <= max(sizes.tree, wave.capacity)
            return copies_fit and tokens <= sizes.suffix_tokens(shape.prefix + shape.suffix)

        while start < most:
            count = 1
            while count < most - start and fits(shape_of(2 * count)):
                count *= 2
            by_tree = [rows[start : start + count] for rows in self.rows]
            yield self._batch(by_tree, start, shape_of(count), lowest)
            start += count

    def _batch(
        self, by_tree: list[list[CutRow]], first_row: int, shape: Shape, lowest: int
    ) -> SuffixBatch:
        model, layout = self.wave.model, self.wave.layout
        suffixes = [
            shape.table(rows, lambda row: row.suffix.node, shape.suffix) for rows in by_tree
        ]
        prefixes = [
            shape.table(rows, lambda row: row.prefix.node, shape.prefix) for rows in by_tree
        ]
        suffix_nodes = layout.put_trees([table.ravel() for table in suffixes])
        prefix_nodes = layout.put_trees(prefixes)
        stream = suffix_layer.gather(layout, self.inputs[lowest], suffix_nodes)
        rows = layout.put_trees([first_row + np.arange(shape.rows, dtype=np.int32)])
        prefix_states = {}
        for layer, block in list(enumerate(model.spec.blocks))[lowest:]:
            index = rows if isinstance(block.mixer, Recurrence) else prefix_nodes
            prefix_states[layer] = suffix_layer.gather(layout, self.states[layer], index)
        scan_chunk = self.wave.sizes.scan_chunk
        return SuffixBatch(model, layout, by_tree, shape, stream, prefix_states, scan_chunk)
