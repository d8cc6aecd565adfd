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
from sakiko_jax.models.rope import Positions
from sakiko_jax.models.spec import Spec


class Nodes(NamedTuple):
    tokens: Int[Array, " C"]
    depth: Int[Array, " C"]
    end: Int[Array, " C"]
    long: Bool[Array, " C"]

    def positions(self, index: Int[Array, " T"]) -> Positions:
        return Positions(self.depth[index], self.long[index])


class Blocks(NamedTuple):
    """A set of nodes cut into blocks, with the nodes that each block attends to."""

    members: Int[Array, "B T"]
    used: Int[Array, ""]  # How many of the blocks hold anything.
    keys: Int[Array, "B chunks T"]
    key_chunks: Int[Array, " B"]


class Targets(NamedTuple):
    """Tokens to score, each with the node that predicts it, in blocks."""

    node: Int[Array, "B T"]
    token: Int[Array, "B T"]
    used: Int[Array, ""]  # How many of the blocks hold anything.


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

    def seen_by(self, nodes: Ids) -> tuple[Int[Array, "chunks T"], Int[Array, ""]]:
        """What the sorted `nodes` attend to, and how many chunks that fills."""
        seen = self.tree.seen_by(nodes)
        return self._in_blocks(seen, self.capacity), jnp.int32(-(-len(seen) // self.block))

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


def packs(request: Request, spec: Spec, batching: Batching) -> Iterator[Pack]:
    # Edits treat two tokens alike if the same ones touch both. Such tokens are of one kind.
    kinds: dict[bytes, int] = {}
    sequences = [_symbols(row, spec, kinds) for row in request.rows]
    touched = np.array([np.frombuffer(pattern, bool) for pattern in kinds])
    prompts = [own[0][: len(row.prompt)] for own, row in zip(sequences, request.rows, strict=True)]
    replies = [sum(len(candidate) - 1 for candidate in row.candidates) for row in request.rows]
    for places, _ in trees.partition(prompts, replies, batching.tree_tokens):
        tree = trees.build([sequence for i in places for sequence in sequences[i]])
        paths = iter(tree.paths)
        capacity = batching.capacity(len(tree.symbols))
        kind, long, tokens = np.unravel_index(tree.symbols, (len(kinds), 2, spec.vocab))
        columns = [_padded(x, capacity, 0) for x in (tokens, tree.depth, tree.end)]
        yield Pack(
            rows=[request.rows[i] for i in places],
            places=places,
            tree=tree,
            paths=[[next(paths) for _ in sequences[i]] for i in places],
            nodes=Nodes._make([*columns, _padded(long, capacity, 0) > 0]),
            edited=jnp.asarray(touched[np.pad(kind, (0, capacity - len(kind)))].T),
            block=batching.block_tokens,
        )


def _symbols(row: Row, spec: Spec, kinds: dict[bytes, int]) -> list[Ids]:
    """Each candidate's sequence, or the prompt alone. New kinds are added to `kinds`.

    A symbol is a token, its kind and LongRoPE's table: nodes merge only if all three agree.
    """
    starts = np.flatnonzero(np.append(True, np.diff(row.edited, axis=1).any(axis=0)))
    runs = [kinds.setdefault(row.edited[:, i].tobytes(), len(kinds)) for i in starts]
    marks = 2 * spec.vocab * np.repeat(runs, np.diff(starts, append=len(row.prompt) + 1))
    # A candidate's last token predicts nothing, so it needs no node.
    return [
        np.concatenate([row.prompt + marks[:-1], candidate[:-1] + marks[-1]])
        + spec.vocab * (len(row.prompt) + len(candidate) > spec.short_length)
        for candidate in row.candidates or [row.prompt[:0]]
    ]


def _padded(values: Ids, length: int, fill: int) -> Int[Array, " length"]:
    padded = np.pad(values, (0, length - len(values)), constant_values=fill)
    return jnp.asarray(padded.astype(np.int32))
