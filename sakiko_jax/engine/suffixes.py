"""Edited passes that reuse an unedited prompt.

No edit reaches back, so all that precedes a row's first edited token, its prefix, is computed once.
Arms, and steps of training, then run only the rest, its suffix. With the positions "reply", that is
the last prompt token and the candidates.
"""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from sakiko_jax.engine import head, suffix_layer
from sakiko_jax.engine.batching import power_of_two
from sakiko_jax.engine.packing import Listed, Pack, Targets, padded
from sakiko_jax.engine.programs import Layout, fetch
from sakiko_jax.engine.request import Arms
from sakiko_jax.engine.suffix_layer import Prefixes, Span, Spans, Streams
from sakiko_jax.engine.tree import Ids
from sakiko_jax.engine.wave import Wave, check_overflow
from sakiko_jax.models.model import Model

_HEAD_BLOCK = 128  # Targets whose logits exist at one time while going backwards.


class Suffix(NamedTuple):
    """One row, cut at its first edited token. Nodes are those of the row's tree."""

    place: int
    prefix: Span
    suffix: Span
    long: Bool[np.ndarray, " T"]
    edited: Bool[np.ndarray, "edits T"]
    predictors: Ids  # For each candidate token, the place in the suffix that predicts it.
    tokens: Ids
    lengths: Int[np.ndarray, " K"]

    @classmethod
    def of(cls, pack: Pack, row: int) -> "Suffix":
        first = int(pack.rows[row].edited.any(axis=0).argmax())
        prefix = np.unique(np.concatenate([path[:first] for path in pack.paths[row]]))
        suffix = np.unique(np.concatenate([path[first:] for path in pack.paths[row]]))
        candidates = pack.candidates(row)
        return cls(
            pack.places[row],
            Span(prefix, pack.tree.end[prefix], pack.tree.depth[prefix]),
            Span(suffix, pack.tree.end[suffix], pack.tree.depth[suffix]),
            pack.nodes.long[suffix],
            pack.edited[:, suffix],
            np.searchsorted(suffix, np.concatenate(pack.predictors(row))),
            np.concatenate(candidates),
            np.array([len(candidate) for candidate in candidates]),
        )


class Shape(NamedTuple):
    """The padded sizes of a batch on one device."""

    rows: int
    prefix: int
    suffix: int

    @classmethod
    def fitting(cls, suffixes: Sequence[Suffix], key_chunk: int, rows: int = 1) -> "Shape":
        """One of few shapes, so that little is compiled."""
        prefix = power_of_two(max(2 * key_chunk, *(len(s.prefix.node) for s in suffixes)))
        longest = max(len(s.suffix.node) for s in suffixes)
        step = max(4, power_of_two(longest) // 4)
        return cls(rows, prefix, step * -(-longest // step))


@dataclasses.dataclass(frozen=True)
class Batch:
    """Some rows for each tree of a layout. Those with fewer than the shape's are padded."""

    model: Model
    layout: Layout
    rows: list[list[Suffix]]
    shape: Shape

    def lay_out(self, value: Any, length: int) -> list[np.ndarray]:
        """For each tree, `value` of each row as `[R, length]`."""

        def table(rows: list[Suffix]) -> np.ndarray:
            filled = np.zeros((self.shape.rows, length), np.int32)
            for i, row in enumerate(rows):
                filled[i] = padded(value(row), length, 0)
            return filled

        return [table(rows) for rows in self.rows]

    def spans(self) -> Spans:
        def placed(value: Any, length: int) -> Any:
            return self.layout.stacked(self.lay_out(value, length))

        _, before, own = self.shape
        return Spans(
            Span(*(placed(lambda row, i=i: row.prefix[i], before) for i in range(3))),
            Span(*(placed(lambda row, i=i: row.suffix[i], own) for i in range(3))),
            self._flags(lambda row: row.long),
        )

    def scores(
        self, h: Streams, prefixes: dict[int, Prefixes], arms: Arms, chosen: Ids
    ) -> dict[int, Float[np.ndarray, "chosen K"]]:
        """Each row's mean log-probability of each candidate, by its place."""
        h = self._climb(h, prefixes, arms, chosen)[0]
        size = self.shape.rows * self.shape.suffix
        everything = Listed(np.arange(size, dtype=np.int32)[None], np.int32(1))
        placed = self.layout.stacked([(everything, self._targets(r, size)) for r in self.rows])
        ends = self.model.spec, self.model.params["ends"]
        per_token = fetch(head.log_probabilities(self.layout, *ends, h, *placed))
        found = {}
        for rows, values in zip(self.rows, per_token, strict=False):
            start = 0
            for row in rows:
                own, start = values[:, start : start + len(row.tokens)], start + len(row.tokens)
                sums = np.add.reduceat(own, np.cumsum(row.lengths) - row.lengths, axis=1)
                found[row.place] = check_overflow(sums / row.lengths, self.model)
        return found

    def gradients(
        self, h: Streams, prefixes: dict[int, Prefixes], arms: Arms, weights: dict[int, np.ndarray]
    ) -> tuple[float, list[tuple[Float[np.ndarray, "rows D"], Float[np.ndarray, " rows"]]]]:
        """The weighted sum of the candidate tokens' log-probabilities, under edits of one arm.

        `weights` has one for each token, by the row's place. Also returned, for each edit, is each
        row's gradient in the direction and in the strength, in the order of `rows`.
        """
        h, inputs = self._climb(h, prefixes, arms, np.zeros(1, int))
        size = min(_HEAD_BLOCK, self.shape.rows * self.shape.suffix)

        def scored(rows: list[Suffix]) -> tuple[Targets, Listed]:
            own = np.concatenate([np.zeros(0), *(weights[row.place] for row in rows)])
            return self._targets(rows, size), self._listed(own, size)

        ends = self.model.spec, self.model.params["ends"]
        placed = self.layout.stacked([scored(rows) for rows in self.rows])
        value, d_h = head.backward(self.layout, *ends, h, *placed)
        found: dict[int, Any] = {}
        for index, (which, arguments) in reversed(inputs.items()):
            block, lowest = self.model.block(index), index == arms.lowest
            d_h, d_edits = suffix_layer.backward(self.layout, *block, *arguments, d_h, lowest)
            found |= dict(zip(which, fetch(d_edits), strict=True))

        def by_row(x: np.ndarray) -> np.ndarray:
            own = [x[tree, 0, : len(rows)] for tree, rows in enumerate(self.rows)]
            return check_overflow(np.concatenate(own), self.model)

        pairs = [(by_row(found[i].direction), by_row(found[i].strength)) for i in sorted(found)]
        return float(fetch(value)[: len(self.rows)].sum()), pairs

    def _climb(
        self, h: Streams, prefixes: dict[int, Prefixes], arms: Arms, chosen: Ids
    ) -> tuple[Streams, dict[int, tuple[list[int], tuple]]]:
        """The last layer's output and, for going backwards, each layer's edits and arguments."""
        spans, inputs = self.spans(), {}
        by_row = np.tile(chosen[:, None], (self.layout.trees, 1, self.shape.rows))
        for index in range(arms.lowest, self.model.layers):
            which, edits = arms.at(index, by_row)
            masks = tuple(self._flags(lambda row, i=i: row.edited[i]) for i in which)
            placed = self.layout.place(edits, self.layout.by_arm)
            inputs[index] = which, (h, prefixes[index], spans, placed, masks)
            h = suffix_layer.forward(self.layout, *self.model.block(index), *inputs[index][1])
        return h, inputs

    def _flags(self, value: Any) -> Any:
        return self.layout.stacked([x > 0 for x in self.lay_out(value, self.shape.suffix)])

    def _targets(self, rows: list[Suffix], size: int) -> Targets:
        nothing = np.zeros(0, int)
        nodes = [i * self.shape.suffix + row.predictors for i, row in enumerate(rows)]
        tokens = [row.tokens for row in rows]
        return Targets(
            *(self._listed(np.concatenate([nothing, *x]), size) for x in (nodes, tokens))
        )

    def _listed(self, values: np.ndarray, size: int) -> Listed:
        used = -(-len(values) // size)
        room = max(used, 2 * self.shape.rows * self.shape.suffix // size)
        return Listed(padded(values, size * room, 0).reshape(-1, size), np.int32(used))


class CachedWave:
    """A wave after one unedited pass.

    Attributes:
      streams: The input of each layer in `starts`, where an edit may begin.
      keys_values: Of every layer from the lowest of those up.
      suffixes: Of each tree's rows.
    """

    def __init__(self, wave: Wave, starts: Collection[int]) -> None:
        self.wave, self.streams, self.keys_values = wave, {}, {}
        h = wave.embed()
        for index, work in enumerate(wave.works(lambda pack: pack.tails(1))):
            if index in starts:
                self.streams[index] = h
            h, _, keys_values = wave.through(index, h, work, keep=index >= min(starts))
            if keys_values:
                self.keys_values[index] = keys_values
        self.suffixes = [[Suffix.of(p, row) for row in range(len(p.rows))] for p in wave.packs]

    def scores(
        self, arms: Arms
    ) -> Iterator[tuple[range, list[int], Float[np.ndarray, "chunk places K"]]]:
        """The scores of each chunk of arms on each batch of rows, with the rows' places."""
        wave = self.wave
        for batch, h, prefixes in self.batches(arms.lowest, -(-arms.count // wave.layout.arms)):
            rows, prefix, suffix = batch.shape
            fitting = max(1, wave.sizes.suffix_tokens(prefix + suffix) // (rows * suffix))
            # Chunks of one size, so that one program serves them all.
            chunks = -(-arms.count // (fitting * wave.layout.arms))
            size = -(-arms.count // chunks)
            for chunk in (range(arms.count)[i : i + size] for i in range(0, arms.count, size)):
                chosen = np.resize(chunk, len(wave.filled(range(size))))
                found = batch.scores(h, prefixes, arms, chosen)
                yield chunk, list(found), np.stack(list(found.values()), axis=1)[: len(chunk)]

    def batches(self, lowest: int, arms: int = 1) -> Iterator[tuple[Batch, Streams, dict]]:
        """Batches that fill a device under this many arms, with their inputs at layer `lowest`."""
        wave, start = self.wave, 0
        sizes, most = wave.sizes, max(map(len, self.suffixes))

        def shape_of(count: int) -> Shape:
            own = [row for rows in self.suffixes for row in rows[start : start + count]]
            return Shape.fitting(own, sizes.key_chunk, count)

        def fits(shape: Shape) -> bool:
            tokens = arms * shape.rows * shape.suffix
            # Each row also holds a copy of its prefix's keys and values, in every layer.
            copies = shape.rows * shape.prefix <= max(sizes.tree, wave.capacity)
            return copies and tokens <= sizes.suffix_tokens(shape.prefix + shape.suffix)

        while start < most:
            count = 1
            while count < most - start and fits(shape_of(2 * count)):
                count *= 2
            rows = [own[start : start + count] for own in self.suffixes]
            batch = Batch(wave.model, wave.layout, rows, shape_of(count))
            before = batch.lay_out(lambda row: row.prefix.node, batch.shape.prefix)
            own = [
                x.ravel() for x in batch.lay_out(lambda row: row.suffix.node, batch.shape.suffix)
            ]
            h = suffix_layer.gather(wave.layout, self.streams[lowest], wave.layout.stacked(own))
            placed = wave.layout.stacked(before)
            prefixes = {
                index: suffix_layer.gather(wave.layout, self.keys_values[index], placed)
                for index in range(lowest, wave.model.layers)
            }
            yield batch, h, prefixes
            start += count
