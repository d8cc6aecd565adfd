"""Lays prefix trees out as fixed-shape arrays for the compiled kernels.

Axis letters: C a tree's capacity, B blocks, T tokens in a block, S keys in a chunk. An index of C
is padding.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Int

from sakiko_jax.engine import tree as trees
from sakiko_jax.engine.batching import Sizes
from sakiko_jax.engine.request import Row
from sakiko_jax.engine.tree import Ids
from sakiko_jax.models.rope import Positions
from sakiko_jax.models.spec import Spec


class Nodes(NamedTuple):
    tokens: Int[Any, " C"]
    depth: Int[Any, " C"]
    end: Int[Any, " C"]
    long: Bool[Any, " C"]

    def positions(self, index: Int[Array, " T"]) -> Positions:
        return Positions(self.depth[index], self.long[index])


class Listed(NamedTuple):
    """Numbers cut into blocks."""

    values: Int[Any, "B T"]
    used: Int[Any, ""]  # How many of the blocks hold anything.


class Blocks(NamedTuple):
    """A set of nodes cut into blocks, with the nodes that each block attends to."""

    members: Int[Any, "B T"]
    used: Int[Any, ""]
    keys: Int[Any, "B chunks S"]
    key_chunks: Int[Any, " B"]


class Targets(NamedTuple):
    """Tokens to score, each with the node that predicts it."""

    node: Listed
    token: Listed


@dataclasses.dataclass(frozen=True, eq=False)
class Pack:
    """Some of a request's rows as one tree. Methods number those rows from zero."""

    rows: list[Row]
    places: list[int]  # Where the rows stand in the request.
    tree: trees.Tree
    paths: list[list[Ids]]  # Per row: the nodes of each candidate's sequence, or of the prompt.
    nodes: Nodes
    edited: Bool[np.ndarray, "edits C"]
    key_chunk: int

    @property
    def capacity(self) -> int:
        return len(self.nodes.tokens)

    def prompt_nodes(self, row: int) -> Ids:
        return self.paths[row][0][: len(self.rows[row].prompt)]

    def tails(self, last: int) -> list[Ids]:
        return [self.prompt_nodes(row)[-last:] for row in range(len(self.rows))]

    def predictors(self, only: int | None = None) -> list[Ids]:
        """For each candidate of each row, or `only` one, the node that predicts each token."""
        rows = range(len(self.rows)) if only is None else [only]
        return [
            path[len(self.rows[row].prompt) - 1 :]
            for row in rows
            for path in self.paths[row][: len(self.rows[row].candidates)]
        ]

    def candidates(self, only: int | None = None) -> list[Ids]:
        rows = self.rows if only is None else [self.rows[only]]
        return [candidate for row in rows for candidate in row.candidates]

    def blocks(self, parts: Sequence[Ids], size: int) -> Blocks:
        """The union of `parts`."""
        chosen = np.unique(np.concatenate(parts))
        starts = range(0, self.capacity, size)
        seen = (self.keys_seen_by(chosen[start : start + size]) for start in starts)
        keys, key_chunks = (np.stack(column) for column in zip(*seen, strict=True))
        return Blocks(*self.listed(chosen, size), keys, key_chunks)

    def keys_seen_by(self, nodes: Ids) -> Listed:
        """In chunks, every node that at least one of the sorted `nodes` sees."""
        seen = self.tree.seen_by(nodes) if len(nodes) else nodes
        chunks = padded(seen, self.capacity, self.capacity).reshape(-1, self.key_chunk)
        return Listed(chunks, np.int32(-(-len(seen) // self.key_chunk)))

    def targets(self, size: int, only: int | None = None) -> Targets:
        nodes, tokens = np.concatenate(self.predictors(only)), np.concatenate(self.candidates(only))
        return Targets(self.listed(nodes, size), self.listed(tokens, size, fill=0))

    def listed(self, values: Any, size: int, fill: Any = None) -> Listed:
        length = self.capacity * -(-len(values) // self.capacity)
        filled = padded(values, length, self.capacity if fill is None else fill)
        return Listed(filled.reshape(-1, size), np.int32(-(-len(values) // size)))


def packs(rows: Sequence[Row], spec: Spec, sizes: Sizes, together: int) -> Iterator[list[Pack]]:
    """Up to `together` trees at a time, all of one capacity."""
    # Edits treat two tokens alike if the same ones touch both. Such tokens are of one kind.
    kinds: dict[bytes, int] = {}
    sequences = [_symbols(row, spec, kinds) for row in rows]
    touched = np.array([np.frombuffer(pattern, bool) for pattern in kinds])

    def pack(places: list[int], tree: trees.Tree, capacity: int) -> Pack:
        paths = iter(tree.paths)
        kind, long, tokens = np.unravel_index(tree.symbols, (len(kinds), 2, spec.vocab))
        columns = [padded(x, capacity, 0) for x in (tokens, tree.depth, tree.end)]
        return Pack(
            rows=[rows[i] for i in places],
            places=places,
            tree=tree,
            paths=[[next(paths) for _ in sequences[i]] for i in places],
            nodes=Nodes._make([*columns, padded(long, capacity, 0) > 0]),
            edited=touched[padded(kind, capacity, 0)].T,
            key_chunk=sizes.key_chunk,
        )

    found = groups(rows, spec, sizes, together)
    for wave in (found[start : start + together] for start in range(0, len(found), together)):
        built = [trees.build([own for i in places for own in sequences[i]]) for places in wave]
        capacity = sizes.capacity(max(len(tree.symbols) for tree in built))
        yield [pack(*pair, capacity) for pair in zip(wave, built, strict=True)]


def groups(rows: Sequence[Row], spec: Spec, sizes: Sizes, together: int) -> list[list[int]]:
    """The rows of each tree."""
    kinds: dict[bytes, int] = {}
    prompts = [_symbols(row, spec, kinds)[0][: len(row.prompt)] for row in rows]
    replies = [sum(len(candidate) - 1 for candidate in row.candidates) for row in rows]
    found = trees.partition(prompts, replies, sizes.tree)
    # Smaller trees, for as long as they fill devices that would be idle and add no wave.
    slots, limit = together * -(-len(found) // together), sizes.tree
    while len(found) < slots and limit > sizes.largest_block:
        limit = limit * 4 // 5
        if len(finer := trees.partition(prompts, replies, limit)) > slots:
            break
        found = finer
    return [places for places, _ in found]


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


def padded(values: np.ndarray, length: int, fill: Any) -> np.ndarray:
    """In 32 bits, as a device holds it."""
    filled = np.pad(values, (0, length - len(values)), constant_values=fill)
    return filled.astype(np.float32 if filled.dtype.kind == "f" else np.int32)
