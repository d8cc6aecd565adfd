"""Gives each row of a tree its own copy of its nodes, so that many rows can go backwards together.

A node that rows share has a different cotangent for each of them. With a copy for each, one pass
keeps them apart. Axis letters: C a tree's capacity. A node index of C is padding.
"""

import dataclasses
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from sakiko_jax.engine.packing import PackedTree, padded
from sakiko_jax.engine.tree import Ids, Tree


class Unmerged(NamedTuple):
    """Some rows of a tree side by side, sharing no node. A row's candidates still share its prompt.

    Attributes:
      packed: The rows, at the capacity of the tree that they came from.
      originals: For each node, the one that it copies.
      owners: For each node, its row. Padding has C.
    """

    packed: PackedTree
    originals: Int[np.ndarray, " C"]
    owners: Int[np.ndarray, " C"]


def groups(packed: PackedTree, most_rows: int) -> list[range]:
    """Cuts a `packed` tree's rows into runs of up to `most_rows` whose copies fit its capacity."""
    runs, start, used = [], 0, 0
    for row in range(len(packed.rows)):
        size = len(_nodes_of(packed, row))
        if used + size > packed.capacity or row - start == most_rows:
            runs.append(range(start, row))
            start, used = row, 0
        used += size
    return [*runs, range(start, len(packed.rows))]


def unmerge(packed: PackedTree, rows: range) -> Unmerged:
    """Copies some `rows` out of a `packed` tree. They must be one of its `groups`."""
    tree, capacity = packed.tree, packed.capacity
    by_row = [_nodes_of(packed, row) for row in rows]
    sizes = [len(nodes) for nodes in by_row]
    starts, originals = np.cumsum(sizes) - sizes, np.concatenate(by_row)

    def renumbered(i: int, nodes: Ids) -> Ids:
        # A row's nodes keep their depth-first order, so this is right for a subtree's end too.
        return starts[i] + np.searchsorted(by_row[i], nodes)

    end = np.concatenate([renumbered(i, tree.end[nodes]) for i, nodes in enumerate(by_row)])
    paths = [[renumbered(i, path) for path in packed.paths[row]] for i, row in enumerate(rows)]
    every_path = [path for of_row in paths for path in of_row]
    source = padded(originals, capacity, 0)
    nodes = jax.tree.map(lambda column: column[source], packed.nodes)
    copy = dataclasses.replace(
        packed,
        rows=[packed.rows[row] for row in rows],
        row_indices=[packed.row_indices[row] for row in rows],
        tree=Tree(tree.symbols[originals], tree.depth[originals], end, every_path),
        paths=paths,
        nodes=nodes._replace(end=padded(end, capacity, 0)),
        edited=packed.edited[:, source],
    )
    owners = np.repeat(np.arange(len(rows)), sizes)
    return Unmerged(copy, padded(originals, capacity, capacity), padded(owners, capacity, capacity))


def _nodes_of(packed: PackedTree, row: int) -> Ids:
    return np.unique(np.concatenate(packed.paths[row]))
