"""Which tokens a decoding step computes, worked out on the host.

A slot holds a reply's cache, and a lane computes one token. Free slots get no lane. Below the
lowest edit, replies to one prompt that agree so far have the same activations, so they share one.
Axis letters: S slots on a device, U lanes on a device.
"""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Bool, Int, Shaped

from sakiko_jax.engine.batching import BLOCK_LANES
from sakiko_jax.engine.decoding import LanePrompts
from sakiko_jax.engine.packing import PackedTree
from sakiko_jax.models.mixers.contexts import Lanes


def assign(
    keys: Sequence[Int[np.ndarray, "trees devices S"]],
    steps: Int[np.ndarray, "trees devices S"],
    busy: Bool[np.ndarray, "trees devices S"],
    padded_count: Callable[[int], int],
) -> Lanes:
    """Gives one lane to each set of busy slots that have the same keys and step.

    Args:
      keys: Lanes are sorted by the first, then by the next.
      steps: How many tokens each slot has written.
      busy: Which slots need a token.
      padded_count: From the most lanes that a device needs, U. Spare lanes repeat the last.

    Returns:
      Arrays `[trees, devices, ...]`.

    Examples:
      >>> keys, steps = np.array([[[7, 5, 7, 9]]]), np.zeros((1, 1, 4), int)
      >>> lanes = assign([keys], steps, keys != 9, lambda needed: needed + 1)
      >>> lanes.slot[0, 0].tolist(), lanes.of_slot[0, 0].tolist()
      ([1, 0, 0], [1, 0, 1, 0])
    """
    table, of_slot, firsts = np.stack([*keys, steps], axis=-1), np.zeros(busy.shape, np.int32), []
    for device in np.ndindex(busy.shape[:2]):
        slots = np.flatnonzero(busy[device])
        _, first, lane = np.unique(table[device][slots], True, True, axis=0)
        of_slot[device][slots] = lane.ravel()
        firsts.append(slots[first] if len(slots) else [0])
    count = padded_count(max(map(len, firsts)))
    slot = np.array([np.pad(first, (0, count - len(first)), "edge") for first in firsts], np.int32)
    slot = slot.reshape(*busy.shape[:2], count)
    return Lanes(slot, of_slot, by_lane(steps, slot).astype(np.int32))


def by_lane(
    by_slot: Shaped[np.ndarray, "trees arms S"], slot: Int[np.ndarray, "trees arms U"]
) -> Shaped[np.ndarray, "trees arms U"]:
    """For each lane, the entry `by_slot` of its `slot`. Either may have one arm for all."""
    return np.take_along_axis(by_slot, slot, axis=2)


def locate(
    trees: Sequence[PackedTree],
    last: Int[np.ndarray, "trees devices U"],
    before_last: Int[np.ndarray, "trees devices U"],
) -> LanePrompts:
    """Lists the nodes that each block of lanes reads.

    Args:
      trees: Spare devices repeat the last.
      last: The node of each lane's last prompt token.
      before_last: Its parent, or -1.

    Returns:
      Arrays `[trees, devices, ...]`.
    """
    blocks = before_last.reshape(*last.shape[:2], -1, min(last.shape[2], BLOCK_LANES))
    by_block = [
        trees[min(index[0], len(trees) - 1)].ancestors(np.unique(blocks[index][blocks[index] >= 0]))
        for index in np.ndindex(blocks.shape[:3])
    ]
    ancestors, chunks = (
        np.reshape(column, blocks.shape[:3] + column[0].shape)
        for column in zip(*by_block, strict=True)
    )
    return LanePrompts(last, before_last, ancestors, chunks)
