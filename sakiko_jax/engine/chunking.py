"""Cuts a prefix tree into the chunks through which a recurrence advances, on the host.

A chunk hangs from one node, whose memory it starts from, and leaves the memory of one node, its
exit. It is either a line of nodes with the short branches beside it, or short branches alone. So a
tree of many small branches needs few more chunks than a line of the same size.

Memories wait in numbered slots. The largest branch goes last, and writes over the memory that it
started from, so the slots in use grow only with the logarithm of the tree's size.
Axis letters: C a tree's capacity, T nodes in a chunk.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from sakiko_jax.engine.batching import power_of_two

START, _UNUSED, _FIRST_WAITING = range(3)
"""The slot `START` holds the memory from which the roots begin."""


class Chunks(NamedTuple):
    """A tree's chunks, in the order in which to run them.

    Attributes:
      members: Each one's nodes in order, padded with C.
      exit: Which of its members is its exit.
      source: The slot that it starts from.
      target: The slot in which it leaves its exit's memory.
      used: How many chunks hold any nodes.
      kept: The slots that, in the end, hold the memories that were asked for.
    """

    members: Int[Any, "chunks T"]
    exit: Int[Any, " chunks"]
    source: Int[Any, " chunks"]
    target: Int[Any, " chunks"]
    used: Int[Any, ""]
    kept: Int[Any, " rows"]


def slots(capacity: int, kept: int) -> int:
    """How many slots a tree of this `capacity` needs, if so many memories are `kept`."""
    return _FIRST_WAITING + capacity.bit_length() + kept


def cut(end: Int[np.ndarray, " C"], size: int, keep: Sequence[int] = (), least: int = 1) -> Chunks:
    """Cuts a tree into chunks.

    Args:
      end: As in `Nodes`, with zeros for the padding.
      size: The most nodes in a chunk, T.
      keep: Nodes whose memories must last, or -1 for the memory before any node.
      least: The chunks are padded to this many, or else to a power of two.

    Examples:
      A line of five nodes, of which the second has two more children.

      >>> chunks = cut(np.array([7, 7, 5, 5, 5, 6, 7]), size=4)
      >>> chunks.members[: chunks.used].tolist(), chunks.exit[0].item()
      ([[0, 1, 7, 7], [2, 3, 4, 5], [6, 7, 7, 7]], 1)
    """
    capacity = len(end)
    slot_of = {node: slots(capacity, i) for i, node in enumerate(keep) if node >= 0}
    found = list(_Cutter(end[end > 0].tolist(), size, slot_of).chunks())
    count = max(least, power_of_two(len(found)))
    members = np.full((count, size), capacity, np.int32)
    exits, sources, targets = (np.full(count, x, np.int32) for x in (0, START, _UNUSED))
    for i, (nodes, exit_node, source, target) in enumerate(found):
        members[i, : len(nodes)] = sorted(nodes)
        exits[i], sources[i], targets[i] = np.searchsorted(members[i], exit_node), source, target
    kept = np.array([slot_of.get(node, START) for node in keep], np.int32)
    return Chunks(members, exits, sources, targets, np.int32(len(found)), kept)


class _Cutter:
    """A branch is *short* if it fits in a chunk and no memory is kept from it."""

    def __init__(self, end: list[int], size: int, slot_of: dict[int, int]) -> None:
        self._end, self._size, self._slot_of = end, size, slot_of
        self._kept_before = np.searchsorted(sorted(slot_of), np.arange(len(end) + 1)).tolist()

    def chunks(self) -> Iterator[tuple[list[int], int, int, int]]:
        """Each chunk's nodes, exit, source and target."""
        waiting: list[tuple[int, int, int]] = []  # A long branch, its source, and a free slot.
        branches, source, free = self._siblings(0, len(self._end)), START, _FIRST_WAITING
        while True:
            for nodes in self._packed([root for root in branches if self._is_short(root)]):
                yield nodes, nodes[0], source, _UNUSED
            long = [root for root in branches if not self._is_short(root)]
            long.sort(key=self._length, reverse=True)
            waiting += [(root, source, free + (i > 0)) for i, root in enumerate(long)]
            if not waiting:
                return
            root, source, free = waiting.pop()
            nodes, exit_node = self._line_from(root)
            target = self._slot_of.get(exit_node, free)
            yield nodes, exit_node, source, target
            branches, source = self._children(exit_node), target

    def _line_from(self, node: int) -> tuple[list[int], int]:
        """Goes down a long branch for as long as all that leaves it is short, and fits."""
        nodes = [node]
        while node not in self._slot_of:
            long = [child for child in self._children(node) if not self._is_short(child)]
            if len(long) != 1:
                break
            child = long[0]
            if len(nodes) + self._length(node) - self._length(child) > self._size:
                break
            nodes += [*range(node + 1, child + 1), *range(self._end[child], self._end[node])]
            node = child
        return nodes, node

    def _packed(self, roots: list[int]) -> list[list[int]]:
        packs: list[list[int]] = []
        for root in roots:
            if not packs or len(packs[-1]) + self._length(root) > self._size:
                packs.append([])
            packs[-1] += range(root, self._end[root])
        return packs

    def _children(self, node: int) -> list[int]:
        return self._siblings(node + 1, self._end[node])

    def _siblings(self, first: int, stop: int) -> list[int]:
        found = []
        while first < stop:
            found.append(first)
            first = self._end[first]
        return found

    def _length(self, root: int) -> int:
        return self._end[root] - root

    def _is_short(self, root: int) -> bool:
        keeps_none = self._kept_before[self._end[root]] == self._kept_before[root]
        return keeps_none and self._length(root) <= self._size
