"""A batch of suffixes on the devices: its scores under many arms, and its gradients under one.

Axis letters: R rows on a device, T tokens of a suffix, P tokens of a prefix, K candidates.
"""

import dataclasses
import functools
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from sakiko_jax.engine import chunking, head, suffix_layer
from sakiko_jax.engine.batching import power_of_two
from sakiko_jax.engine.packing import Blocked, PackedTree, Targets, padded
from sakiko_jax.engine.programs import Layout, fetch
from sakiko_jax.engine.request import Arms
from sakiko_jax.engine.tree import Ids
from sakiko_jax.engine.walk import Streams, Trace, walk
from sakiko_jax.engine.wave import check_overflow
from sakiko_jax.interventions import Edit
from sakiko_jax.models.mixers.contexts import Span, Spans
from sakiko_jax.models.mixers.interface import State
from sakiko_jax.models.model import Model

_HEAD_BLOCK = 128  # Targets whose logits exist at one time while going backwards.


class CutRow(NamedTuple):
    """One row, cut at its first edited token.

    Attributes:
      row_index: Where it stands in the request.
      prefix: Its tree's nodes before the cut.
      suffix: Those from the cut on, over all its candidates.
      is_long: Whether each token of the suffix uses LongRoPE's long table.
      edited: Whether each edit touches each of them.
      predictors: For each candidate token, the index in the suffix of the node that predicts it.
      tokens: The candidates' tokens, end to end.
      lengths: Of the candidates.
    """

    row_index: int
    prefix: Span
    suffix: Span
    is_long: Bool[np.ndarray, " T"]
    edited: Bool[np.ndarray, "edits T"]
    predictors: Ids
    tokens: Ids
    lengths: Int[np.ndarray, " K"]

    @classmethod
    def of(cls, packed: PackedTree, row: int) -> "CutRow":
        """Cuts the row numbered `row` in a `packed` tree."""
        first = packed.rows[row].before_edits()
        prefix = np.unique(np.concatenate([path[:first] for path in packed.paths[row]]))
        suffix = np.unique(np.concatenate([path[first:] for path in packed.paths[row]]))
        candidates = packed.candidates(row)
        return cls(
            row_index=packed.row_indices[row],
            prefix=Span(prefix, packed.tree.end[prefix], packed.tree.depth[prefix]),
            suffix=Span(suffix, packed.tree.end[suffix], packed.tree.depth[suffix]),
            is_long=packed.nodes.is_long[suffix],
            edited=packed.edited[:, suffix],
            predictors=np.searchsorted(suffix, np.concatenate(packed.predictors(row))),
            tokens=np.concatenate(candidates),
            lengths=np.array([len(candidate) for candidate in candidates]),
        )


class Shape(NamedTuple):
    """The padded sizes of a batch on one device.

    Attributes:
      rows: R.
      prefix: P.
      suffix: T.
    """

    rows: int
    prefix: int
    suffix: int

    @classmethod
    def fitting(cls, cut_rows: Sequence[CutRow], chunk_size: int, rows: int = 1) -> "Shape":
        """One of few shapes, so that little is compiled.

        Args:
          cut_rows: Each must fit.
          chunk_size: `Sizes.ancestor_chunk`. A prefix is padded to at least twice this.
          rows: R.
        """
        prefix = power_of_two(max(2 * chunk_size, *(len(row.prefix.node) for row in cut_rows)))
        longest = max(len(row.suffix.node) for row in cut_rows)
        step = max(4, power_of_two(longest) // 4)
        return cls(rows, prefix, step * -(-longest // step))

    def table(self, rows: list[CutRow], value: Callable[[CutRow], Any], length: int) -> np.ndarray:
        """Lays a list of whole numbers out for each row.

        Args:
          rows: At most R.
          value: Gives a row's list.
          length: At least that of the longest list.

        Returns:
          `[R, length]`, padded with zeros.
        """
        filled = np.zeros((self.rows, length), np.int32)
        for i, row in enumerate(rows):
            filled[i] = padded(value(row), length, 0)
        return filled


class EditGradient(NamedTuple):
    """Each row's gradient with respect to one edit's arrays.

    Attributes:
      direction: `[rows, D]`, or for each of the arrays in its place, `[rows, ...]`.
      strength: `[rows]`.
    """

    direction: Any
    strength: Float[np.ndarray, " rows"]


@dataclasses.dataclass(frozen=True)
class SuffixBatch:
    """Some rows for each tree of a layout, ready to run from the lowest edited layer up.

    Attributes:
      model: On the layout's mesh.
      layout: How trees and arms are spread over the devices.
      rows: For each tree. Those with fewer than R are padded.
      shape: On one device.
      stream: The suffixes' input to the lowest edited layer, `[trees, 1, R*T, stream]`.
      prefix_states: For that layer and each above, arrays `[trees, 1, R, P, heads, size]`, or
        memories `[trees, 1, R, ...]`.
      scan_chunk: As in `Sizes`.
    """

    model: Model
    layout: Layout
    rows: list[list[CutRow]]
    shape: Shape
    stream: Streams
    prefix_states: dict[int, State]
    scan_chunk: int

    def scores(self, arms: Arms, chosen: Ids) -> dict[int, Float[np.ndarray, "chosen K"]]:
        """By row index, each candidate's mean log-probability under the `chosen` of the `arms`."""
        output = self._forward(arms, chosen).output
        size = self.shape.rows * self.shape.suffix
        every_node = Blocked(np.arange(size, dtype=np.int32)[None], np.int32(1))
        to_score = self.layout.put_trees([(every_node, self._targets(r, size)) for r in self.rows])
        embedder = self.model.spec, self.model.embedder_params
        per_token = fetch(head.log_probabilities(self.layout, *embedder, output, *to_score))
        scores = {}
        for rows, of_tree in zip(self.rows, per_token, strict=False):
            start = 0
            for row in rows:
                of_row = of_tree[:, start : start + len(row.tokens)]
                sums = np.add.reduceat(of_row, np.cumsum(row.lengths) - row.lengths, axis=1)
                scores[row.row_index] = check_overflow(sums / row.lengths, self.model)
                start += len(row.tokens)
        return scores

    def value_and_gradients(
        self, arms: Arms, weights: dict[int, np.ndarray]
    ) -> tuple[float, list[EditGradient]]:
        """The weighted sum of the candidate tokens' log-probabilities, and its gradients.

        Args:
          arms: Edits of one arm.
          weights: By row index, one for each candidate token.

        Returns:
          The sum over all rows and, for each edit, each row's gradient in the order of `rows`.
        """
        layers = range(arms.lowest, self.model.layers)
        trace = self._forward(arms, np.zeros(1, int), keep_inputs=layers)
        size = min(_HEAD_BLOCK, self.shape.rows * self.shape.suffix)

        def weighted_targets(rows: list[CutRow]) -> tuple[Targets, Blocked]:
            per_token = np.concatenate([np.zeros(0), *(weights[row.row_index] for row in rows)])
            return self._targets(rows, size), self._blocked(per_token, size)

        embedder = self.model.spec, self.model.embedder_params
        to_score = self.layout.put_trees([weighted_targets(rows) for rows in self.rows])
        value, d_output = head.backward(self.layout, *embedder, trace.output, *to_score)
        d_edits: dict[int, Edit] = {}

        def run_backwards(layer: int, d_stream: Streams) -> tuple[Streams, None]:
            which, arguments = trace.kept[layer]
            forward_arguments = *self.model.block(layer), trace.inputs[layer], *arguments
            d_stream, at_layer = suffix_layer.backward(
                self.layout, *forward_arguments, d_stream, layer == layers[0]
            )
            d_edits.update(zip(which, fetch(at_layer), strict=True))
            return d_stream, None

        walk(run_backwards, d_output, reversed(layers))

        def by_row(x: np.ndarray) -> np.ndarray:
            by_tree = [x[tree, 0, : len(rows)] for tree, rows in enumerate(self.rows)]
            return check_overflow(np.concatenate(by_tree), self.model)

        in_order = [d_edits[i] for i in sorted(d_edits)]
        gradients = [jax.tree.map(by_row, EditGradient(d.direction, d.strength)) for d in in_order]
        return float(fetch(value)[: len(self.rows)].sum()), gradients

    def _forward(self, arms: Arms, chosen: Ids, keep_inputs: Container[int] = ()) -> Trace:
        """For going backwards, it keeps which edits act on each layer, and its other arguments."""
        spans, by_row = (
            self._spans(),
            np.tile(chosen[:, None], (self.layout.trees, 1, self.shape.rows)),
        )
        recurrent = self.model.spec.recurrent_layers

        def run_layer(layer: int, stream: Streams) -> tuple[Streams, tuple[list[int], tuple]]:
            which, edits = arms.at(layer, by_row)
            masks = tuple(self._flags(lambda row, i=i: row.edited[i]) for i in which)
            edits = self.layout.put(edits, self.layout.by_arm)
            work = suffix_layer.Work(spans, masks, self._chunks if layer in recurrent else None)
            arguments = self.prefix_states[layer], edits, work
            output = suffix_layer.forward(self.layout, *self.model.block(layer), stream, *arguments)
            return output, (which, arguments)

        return walk(run_layer, self.stream, range(arms.lowest, self.model.layers), keep_inputs)

    @functools.cached_property
    def _chunks(self) -> chunking.Chunks | None:
        if self.shape.suffix <= self.scan_chunk:
            return None

        def ends(row: CutRow) -> Ids:
            return np.searchsorted(row.suffix.node, row.suffix.end)

        tables = [self.shape.table(rows, ends, self.shape.suffix) for rows in self.rows]

        def cut(least: int) -> list[list[chunking.Chunks]]:
            return [[chunking.cut(end, self.scan_chunk, (), least) for end in t] for t in tables]

        most = max(int(chunks.used) for by_row in cut(1) for chunks in by_row)
        stacked = [
            jax.tree.map(lambda *x: np.stack(x), *by_row) for by_row in cut(power_of_two(most))
        ]
        return self.layout.put_trees(stacked)

    def _spans(self) -> Spans:
        def table(value: Any, length: int) -> Any:
            return self.layout.put_trees([self.shape.table(r, value, length) for r in self.rows])

        fields = range(len(Span._fields))
        return Spans(
            Span(*(table(lambda row, i=i: row.prefix[i], self.shape.prefix) for i in fields)),
            Span(*(table(lambda row, i=i: row.suffix[i], self.shape.suffix) for i in fields)),
            self._flags(lambda row: row.is_long),
        )

    def _flags(self, value: Any) -> Any:
        """A boolean for each suffix token, `[trees, R, T]` on the devices."""
        tables = [self.shape.table(rows, value, self.shape.suffix) for rows in self.rows]
        return self.layout.put_trees([table > 0 for table in tables])

    def _targets(self, rows: list[CutRow], size: int) -> Targets:
        nothing = np.zeros(0, int)
        nodes = [i * self.shape.suffix + row.predictors for i, row in enumerate(rows)]
        tokens = [row.tokens for row in rows]
        return Targets(
            *(self._blocked(np.concatenate([nothing, *x]), size) for x in (nodes, tokens))
        )

    def _blocked(self, values: np.ndarray, size: int) -> Blocked:
        used = -(-len(values) // size)
        blocks = max(used, 2 * self.shape.rows * self.shape.suffix // size)
        return Blocked(padded(values, size * blocks, 0).reshape(-1, size), np.int32(used))
