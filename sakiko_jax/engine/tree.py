"""Prefix trees over token sequences, built on the host."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Int

Ids = Int[np.ndarray, " length"]

_PREFIX_SHARE = 4  # A prefix is computed again only when that costs under a quarter of a tree.
_TURN_OPENING = 6  # A template may end a prompt with a few tokens that the next turn's lacks.


@dataclasses.dataclass(frozen=True)
class Tree:
    """Sequences of symbols, with each shared prefix stored once.

    Nodes are in depth-first order: `j` is `i` or descends from it exactly when `i <= j < end[i]`.

    Attributes:
      symbols: Each node's.
      depth: Its position in its sequences.
      end: One past the number of its last descendant.
      paths: For each sequence, the node of each of its symbols.
    """

    symbols: Int[np.ndarray, " nodes"]
    depth: Int[np.ndarray, " nodes"]
    end: Int[np.ndarray, " nodes"]
    paths: list[Ids]

    def ancestors(self, nodes: Ids, reach: int | None = None) -> Ids:
        """The sorted, non-empty `nodes` and their ancestors, in order.

        With a `reach`, it leaves out those that lie that far or further above all of the nodes.
        """
        earlier = np.arange(nodes[-1] + 1)
        next_given = nodes[np.searchsorted(nodes, earlier)]
        every = earlier[next_given < self.end[earlier]]
        return every[self.depth[every] > self.depth[nodes].min() - reach] if reach else every


def build(sequences: Sequence[Ids]) -> Tree:
    """Merges the equal prefixes of non-empty `sequences` of non-negative integers.

    Examples:
      >>> tree = build([np.array([5, 6, 7]), np.array([5, 8])])
      >>> tree.symbols.tolist(), tree.end.tolist(), [path.tolist() for path in tree.paths]
      ([5, 6, 7, 8], [4, 3, 3, 4], [[0, 1, 2], [0, 3]])
    """
    ordered = list(_in_order(sequences))
    size = sum(len(sequences[i]) - shared for i, shared in ordered)
    symbols, depth, end = np.zeros((3, size), np.int64)
    paths: dict[int, Ids] = {}
    path, count = np.zeros(0, np.int64), 0
    for i, shared in ordered:
        fresh = count + np.arange(len(sequences[i]) - shared)
        count += len(fresh)
        paths[i] = path = np.concatenate([path[:shared], fresh])
        symbols[fresh] = sequences[i][shared:]
        depth[fresh] = np.arange(shared, len(path))
        end[path] = count
    return Tree(symbols, depth, end, [paths[i] for i in range(len(sequences))])


def count_nodes(sequences: Sequence[Ids]) -> int:
    """How many nodes one tree of all the `sequences` would have.

    >>> count_nodes([np.array([5, 6, 7]), np.array([5, 8])])
    4
    """
    return sum(len(sequences[i]) - shared for i, shared in _in_order(sequences))


def partition(
    prompts: Sequence[Ids], extra: Sequence[int], limit: int, most_rows: int | None = None
) -> list[tuple[list[int], int]]:
    """Groups rows into trees of a limited size, keeping together the rows that share most.

    Args:
      prompts: Each row's symbols.
      extra: How many nodes each row has after its prompt.
      limit: On a tree's nodes. A group may pass it to go on sharing a long prefix, or to keep a
        conversation's turns together.
      most_rows: In a group, if there is such a limit.

    Returns:
      For each group, the indices of its rows and an upper bound on its number of nodes.
    """
    groups: list[tuple[list[int], int]] = []
    previous_length = 0
    for i, shared in _in_order(prompts):
        cost = len(prompts[i]) - shared + extra[i]
        is_next_turn = previous_length - shared <= _TURN_OPENING < len(prompts[i]) - previous_length
        room = max(limit, _PREFIX_SHARE * shared)
        is_open = groups and len(groups[-1][0]) != most_rows
        if is_open and groups[-1][1] + cost <= room * (2 if is_next_turn else 1):
            rows, size = groups[-1]
            rows.append(i)
            groups[-1] = rows, size + cost
        else:
            groups.append(([i], cost + shared))
        previous_length = len(prompts[i])
    return groups


def _in_order(sequences: Sequence[Ids]) -> Iterator[tuple[int, int]]:
    """Indices in lexicographic order, each with the length it shares with the one before."""
    previous = np.zeros(0, np.int64)
    for i in sorted(range(len(sequences)), key=lambda i: sequences[i].astype(">u8").tobytes()):
        overlap = min(len(previous), len(sequences[i]))
        differs = np.flatnonzero(previous[:overlap] != sequences[i][:overlap])
        yield i, int(differs[0]) if len(differs) else overlap
        previous = sequences[i]
