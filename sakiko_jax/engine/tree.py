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
    """Nodes in depth-first order: node `j` sees node `i` exactly when `i <= j < end[i]`."""

    symbols: Int[np.ndarray, " nodes"]
    depth: Int[np.ndarray, " nodes"]
    end: Int[np.ndarray, " nodes"]
    paths: list[Ids]  # For each sequence, the node of each of its symbols.

    def seen_by(self, nodes: Ids) -> Ids:
        """Every node that at least one of the sorted `nodes` sees."""
        earlier = np.arange(nodes[-1] + 1)
        next_seer = nodes[np.searchsorted(nodes, earlier)]
        return earlier[next_seer < self.end[earlier]]


def build(sequences: Sequence[Ids]) -> Tree:
    """Merges equal prefixes of non-empty sequences of non-negative integers."""
    walk = list(_in_order(sequences))
    size = sum(len(sequences[i]) - shared for i, shared in walk)
    symbols, depth, end = np.zeros((3, size), np.int64)
    paths: dict[int, Ids] = {}
    path, count = np.zeros(0, np.int64), 0
    for i, shared in walk:
        fresh = count + np.arange(len(sequences[i]) - shared)
        count += len(fresh)
        paths[i] = path = np.concatenate([path[:shared], fresh])
        symbols[fresh] = sequences[i][shared:]
        depth[fresh] = np.arange(shared, len(path))
        end[path] = count
    return Tree(symbols, depth, end, [paths[i] for i in range(len(sequences))])


def partition(
    prompts: Sequence[Ids], extra: Sequence[int], limit: int
) -> list[tuple[list[int], int]]:
    """Groups of rows whose trees have at most `limit` nodes, each with a bound on its size.

    Rows that share most stay together. `extra` counts each row's nodes after its prompt. A group
    may pass the limit to go on sharing a long prefix, or to keep a conversation's turns together.
    """
    groups: list[tuple[list[int], int]] = []
    before = 0
    for i, shared in _in_order(prompts):
        cost, continues = (
            len(prompts[i]) - shared + extra[i],
            before - shared <= _TURN_OPENING < len(prompts[i]) - before,
        )
        room = max(limit, _PREFIX_SHARE * shared)
        if groups and groups[-1][1] + cost <= room * (2 if continues else 1):
            rows, size = groups[-1]
            rows.append(i)
            groups[-1] = rows, size + cost
        else:
            groups.append(([i], cost + shared))
        before = len(prompts[i])
    return groups


def _in_order(sequences: Sequence[Ids]) -> Iterator[tuple[int, int]]:
    """Indices in lexicographic order, each with the length it shares with the one before."""
    previous = np.zeros(0, np.int64)
    for i in sorted(range(len(sequences)), key=lambda i: sequences[i].astype(">u8").tobytes()):
        overlap = min(len(previous), len(sequences[i]))
        differs = np.flatnonzero(previous[:overlap] != sequences[i][:overlap])
        yield i, int(differs[0]) if len(differs) else overlap
        previous = sequences[i]
