"""Merges rows into prefix trees, and lays those out as fixed-shape arrays for compiled programs.

Axis letters: C a tree's capacity, B blocks, T tokens in a block, S nodes in a chunk. A node index
of C is padding.
"""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int, Shaped

from sakiko_jax.engine import chunking
from sakiko_jax.engine import tree as trees
from sakiko_jax.engine.batching import Sizes, power_of_two
from sakiko_jax.engine.request import Row
from sakiko_jax.engine.tree import Ids
from sakiko_jax.models.mixers.contexts import Nodes
from sakiko_jax.models.spec import Spec

Resume = Callable[[Row], int]
"""After how many of a row's tokens a later pass will take it up, from the kept states."""


class Blocked(NamedTuple):
    """A list of numbers, padded and cut into blocks.

    Attributes:
      values: `[B, T]`.
      used: How many of the blocks hold anything. Programs loop over only those.
    """

    values: Shaped[Any, "B T"]
    used: Int[Any, ""]


class NodeBlocks(NamedTuple):
    """A set of nodes cut into blocks, with the nodes that each block reads.

    Attributes:
      members: The nodes, `[B, T]`.
      used: How many of the blocks hold any.
      ancestors: For each block, its members and their ancestors, in chunks.
      chunks: How many of each block's chunks hold any.
    """

    members: Int[Any, "B T"]
    used: Int[Any, ""]
    ancestors: Int[Any, "B chunks S"]
    chunks: Int[Any, " B"]


class Targets(NamedTuple):
    """Tokens to score.

    Attributes:
      node: For each, the node that predicts it.
      token: Its id.
    """

    node: Blocked
    token: Blocked


@dataclasses.dataclass(frozen=True, eq=False)
class PackedTree:
    """Some of a request's rows as one prefix tree. Its methods number those rows from zero.

    Attributes:
      rows: The rows.
      row_indices: Where they stand in the request.
      tree: Their tree.
      paths: For each row, the nodes of each candidate's sequence, or else of the prompt alone.
      nodes: The tree, padded to its capacity.
      edited: Whether each edit touches each node, `[edits, C]`.
      chunk_size: How many ancestors a block reads at a time, S.
    """

    rows: list[Row]
    row_indices: list[int]
    tree: trees.Tree
    paths: list[list[Ids]]
    nodes: Nodes
    edited: Bool[np.ndarray, "edits C"]
    chunk_size: int

    @property
    def capacity(self) -> int:
        """The number of nodes, with the padding."""
        return len(self.nodes.tokens)

    def prompt_nodes(self, row: int) -> Ids:
        """The node of each token of this `row`'s prompt."""
        return self.paths[row][0][: len(self.rows[row].prompt)]

    def prompt_ends(self, last: int = 1) -> list[Ids]:
        """For each row, the nodes of its prompt's `last` tokens."""
        return [self.prompt_nodes(row)[-last:] for row in range(len(self.rows))]

    def predictors(self, only: int | None = None) -> list[Ids]:
        """For each candidate of each row, or `only` one row, the node that predicts each token."""
        rows = range(len(self.rows)) if only is None else [only]
        return [
            path[len(self.rows[row].prompt) - 1 :]
            for row in rows
            for path in self.paths[row][: len(self.rows[row].candidates)]
        ]

    def candidates(self, only: int | None = None) -> list[Ids]:
        """The tokens of each candidate of each row, or of `only` one row."""
        rows = self.rows if only is None else [self.rows[only]]
        return [candidate for row in rows for candidate in row.candidates]

    def node_blocks(self, parts: Sequence[Ids], size: int, reach: int | None = None) -> NodeBlocks:
        """Cuts some nodes into blocks, and lists what each block reads.

        Args:
          parts: Lists of nodes, which may overlap.
          size: Of a block.
          reach: As in `Mixer.reach`.
        """
        members = np.unique(np.concatenate(parts))
        starts = range(0, self.capacity, size)
        by_block = (self.ancestors(members[start : start + size], reach) for start in starts)
        ancestors, chunks = (np.stack(column) for column in zip(*by_block, strict=True))
        return NodeBlocks(*self.blocked(members, size), ancestors, chunks)

    def ancestors(self, nodes: Ids, reach: int | None = None) -> Blocked:
        """The sorted `nodes` and their ancestors within `reach`, in chunks."""
        ancestors = self.tree.ancestors(nodes, reach) if len(nodes) else nodes
        chunks = padded(ancestors, self.capacity, self.capacity).reshape(-1, self.chunk_size)
        return Blocked(chunks, np.int32(-(-len(ancestors) // self.chunk_size)))

    def chunks(self, size: int, resume: Resume | None) -> chunking.Chunks:
        """The tree in chunks of this `size`, keeping each row's memory where it will `resume`."""
        keep = [-1] * power_of_two(len(self.rows)) if resume else []
        for i, row in enumerate(self.rows):
            if resume and resume(row):
                keep[i] = int(self.prompt_nodes(i)[resume(row) - 1])
        return chunking.cut(self.nodes.end, size, keep, least=2 * self.capacity // size)

    def targets(self, size: int) -> Targets:
        """The candidates' tokens, in blocks of `size`."""
        nodes, tokens = np.concatenate(self.predictors()), np.concatenate(self.candidates())
        return Targets(self.blocked(nodes, size), self.blocked(tokens, size, fill=0))

    def blocked(self, values: np.ndarray, size: int, fill: int | None = None) -> Blocked:
        """Pads a list to a multiple of the capacity, and cuts it into blocks.

        Args:
          values: `[length]`.
          size: Of a block.
          fill: The padding. By default the capacity, which is no node's index.
        """
        length = self.capacity * -(-len(values) // self.capacity)
        filled = padded(values, length, self.capacity if fill is None else fill)
        return Blocked(filled.reshape(-1, size), np.int32(-(-len(values) // size)))


def pack(rows: Sequence[Row], spec: Spec, sizes: Sizes, at_once: int) -> Iterator[list[PackedTree]]:
    """Merges rows into prefix trees.

    Args:
      rows: From `request.check_rows`.
      spec: The model's architecture.
      sizes: How large a tree should be.
      at_once: How many trees the mesh works on at a time.

    Yields:
      Up to that many trees, all of one capacity.
    """
    patterns: dict[bytes, int] = {}
    sequences = [_symbols(row, spec, patterns) for row in rows]
    edits_of_pattern = np.array([np.frombuffer(pattern, bool) for pattern in patterns])

    def packed(row_indices: list[int], tree: trees.Tree, capacity: int) -> PackedTree:
        paths = iter(tree.paths)
        pattern, is_long, tokens = np.unravel_index(tree.symbols, (len(patterns), 2, spec.vocab))
        columns = [padded(x, capacity, 0) for x in (tokens, tree.depth, tree.end)]
        return PackedTree(
            rows=[rows[i] for i in row_indices],
            row_indices=row_indices,
            tree=tree,
            paths=[[next(paths) for _ in sequences[i]] for i in row_indices],
            nodes=Nodes._make([*columns, padded(is_long, capacity, 0) > 0]),
            edited=edits_of_pattern[padded(pattern, capacity, 0)].T,
            chunk_size=sizes.ancestor_chunk,
        )

    groups = group_rows(rows, spec, sizes, at_once)
    for start in range(0, len(groups), at_once):
        wave = groups[start : start + at_once]
        built = [trees.build([each for i in group for each in sequences[i]]) for group in wave]
        capacity = sizes.capacity(max(len(tree.symbols) for tree in built))
        yield [packed(group, tree, capacity) for group, tree in zip(wave, built, strict=True)]


def group_rows(rows: Sequence[Row], spec: Spec, sizes: Sizes, at_once: int) -> list[list[int]]:
    """Decides which rows share a tree.

    Args:
      rows: From `request.check_rows`.
      spec: The model's architecture.
      sizes: How large a tree should be.
      at_once: How many trees the mesh works on at a time.

    Returns:
      For each tree, the indices of its rows.
    """
    patterns: dict[bytes, int] = {}
    prompts = [_symbols(row, spec, patterns)[0][: len(row.prompt)] for row in rows]
    reply_nodes = [sum(len(candidate) - 1 for candidate in row.candidates) for row in rows]
    groups = trees.partition(prompts, reply_nodes, sizes.tree, sizes.tree_rows)
    # Smaller trees, for as long as they fill devices that would be idle and add no wave.
    most_trees, limit = at_once * -(-len(groups) // at_once), sizes.tree
    while len(groups) < most_trees and limit > sizes.largest_block:
        limit = limit * 4 // 5
        if len(finer := trees.partition(prompts, reply_nodes, limit, sizes.tree_rows)) > most_trees:
            break
        groups = finer
    return [row_indices for row_indices, _ in groups]


def padded(values: np.ndarray, length: int, fill: Any) -> np.ndarray:
    """A list at a fixed length, in 32 bits as a device holds it.

    Args:
      values: `[at most length]`.
      length: Of the result.
      fill: What follows the values.
    """
    filled = np.pad(values, (0, length - len(values)), constant_values=fill)
    return filled.astype(np.float32 if filled.dtype.kind == "f" else np.int32)


def _symbols(row: Row, spec: Spec, patterns: dict[bytes, int]) -> list[Ids]:
    """Each candidate's sequence, or the prompt alone, as the integers that a tree merges on.

    A symbol encodes a token, which of LongRoPE's tables it uses, and its pattern: the set of edits
    that touch it. So nodes merge only if all three agree. New patterns are numbered in `patterns`.
    """
    run_starts = np.flatnonzero(np.append(True, np.diff(row.edited, axis=1).any(axis=0)))
    by_run = [patterns.setdefault(row.edited[:, i].tobytes(), len(patterns)) for i in run_starts]
    offsets = 2 * spec.vocab * np.repeat(by_run, np.diff(run_starts, append=len(row.prompt) + 1))
    # A candidate's last token predicts nothing, so it needs no node.
    return [
        np.concatenate([row.prompt + offsets[:-1], candidate[:-1] + offsets[-1]])
        + spec.vocab * (len(row.prompt) + len(candidate) > spec.short_length)
        for candidate in row.candidates or [row.prompt[:0]]
    ]
