"""Lays prefix trees out as fixed-shape arrays for the compiled kernels.

Axis letters: C a tree's capacity, B blocks, T tokens in a block. An index of C is padding.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from sakiko_jax.engine import tree as trees
from sakiko_jax.engine.batching import Batching
from sakiko_jax.engine.request import Request, Row
from sakiko_jax.engine.tree import Ids


class Nodes(NamedTuple):
    tokens: Int[Array, " C"]
    depth: Int[Array, " C"]
    end: Int[Array, " C"]


class Blocks(NamedTuple):
    """A set of nodes cut into blocks, with the nodes that each block attends to."""

    index: Int[Array, "B T"]
    count: Int[Array, ""]
    keys: Int[Array, "B chunks T"]
    key_chunks: Int[Array, " B"]


class Targets(NamedTuple):
    """Tokens to score, each with the node that predicts it, in blocks."""

    node: Int[Array, "B T"]
    token: Int[Array, "B T"]
    count: Int[Array, ""]


@dataclasses.dataclass(frozen=True)
class Pack:
    """Some of a request's rows as one tree. Methods number those rows from zero."""

    rows: list[Row]
    places: list[int]  # Where the rows stand in the request.
    tree: trees.Tree
    paths: list[list[Ids]]  # Per row: the nodes of each candidate's sequence, or of the prompt.
    nodes: Nodes
    edited: Bool[Array, "edits C"]
    block: int

    @property
    def capacity(self) -> int:
        return len(self.nodes.tokens)

    def prompt_nodes(self, row: int) -> Ids:
        return self.paths[row][0][: len(self.rows[row].prompt)]

    def predictors(self, row: int) -> list[Ids]:
        """For each candidate, the node that predicts each of its tokens."""
        start = len(self.rows[row].prompt) - 1
        return [path[start:] for path in self.paths[row][: len(self.rows[row].candidates)]]

    def blocks(self, parts: Sequence[Ids]) -> Blocks:
        """The union of `parts`."""
        chosen = np.unique(np.concatenate(parts))
        most = self.capacity // self.block
        keys = np.full((most, self.capacity), self.capacity, np.int32)
        key_chunks = np.zeros(most, np.int32)
        starts = range(0, len(chosen), self.block)
        for b, start in enumerate(starts):
            seen = self.tree.seen_by(chosen[start : start + self.block])
            keys[b, : len(seen)] = seen
            key_chunks[b] = -(-len(seen) // self.block)
        return Blocks(
            self._in_blocks(chosen, self.capacity),
            jnp.int32(len(starts)),
            jnp.asarray(keys.reshape(most, most, self.block)),
            jnp.asarray(key_chunks),
        )

    def targets(self, rows: Sequence[int]) -> Targets:
        """Every candidate token of `rows`, in order."""
        nodes = np.concatenate([part for row in rows for part in self.predictors(row)])
        tokens = np.concatenate([part for row in rows for part in self.rows[row].candidates])
        return Targets(
            self._in_blocks(nodes, self.capacity),
            self._in_blocks(tokens, 0),
            jnp.int32(-(-len(nodes) // self.block)),
        )

    def _in_blocks(self, values: Ids, fill: int) -> Int[Array, "B T"]:
        length = self.capacity * -(-len(values) // self.capacity)
        return _padded(values, length, fill).reshape(-1, self.block)


def packs(request: Request, vocab: int, batching: Batching) -> Iterator[Pack]:
    # A symbol is a token together with the edits that touch it: nodes merge only if both agree.
    weights = vocab << np.arange(len(request.edits))
    prompts = [row.prompt + weights @ row.edited[:, :-1] for row in request.rows]
    # A candidate's last token predicts nothing, so it needs no node.
    replies = [
        [candidate[:-1] + weights @ row.edited[:, -1] for candidate in row.candidates]
        for row in request.rows
    ]
    groups = trees.partition(prompts, [sum(map(len, r)) for r in replies], batching.tree_tokens)
    for places, _ in groups:
        sequences = [
            [np.concatenate([prompts[i], reply]) for reply in replies[i]] or [prompts[i]]
            for i in places
        ]
        tree = trees.build([sequence for row in sequences for sequence in row])
        paths = iter(tree.paths)
        capacity = batching.capacity(len(tree.symbols))
        flags, tokens = np.divmod(tree.symbols, vocab)
        edited = np.pad(flags, (0, capacity - len(flags))) & (weights // vocab)[:, None]
        yield Pack(
            rows=[request.rows[i] for i in places],
            places=places,
            tree=tree,
            paths=[[next(paths) for _ in row] for row in sequences],
            nodes=Nodes(*(_padded(x, capacity, 0) for x in (tokens, tree.depth, tree.end))),
            edited=jnp.asarray(edited > 0),
            block=batching.block_tokens,
        )


def _padded(values: Ids, length: int, fill: int) -> Int[Array, " length"]:
    padded = np.pad(values, (0, length - len(values)), constant_values=fill)
    return jnp.asarray(padded.astype(np.int32))
