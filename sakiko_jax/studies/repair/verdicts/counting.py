"""Counts a coded log's decisions by arm, channel, group or period.

The last axis of each table here holds the eight fields of `stats.Counts`.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from sakiko_jax import stats
from sakiko_jax.stats import Counts
from sakiko_jax.studies.repair.verdicts.log import Entries, Log, as_own_channel
from sakiko_jax.studies.repair.verdicts.terms import Channel


def by_arm(log: Log, channels: Sequence[Channel]) -> dict[Channel | None, list[Counts]]:
    """Every arm's counts on every channel, in one pass over the log.

    Args:
      log: The decisions.
      channels: Those to count, each once.

    Returns:
      For each channel, and under None for all errors pooled, the counts of each arm in order.
    """
    entries, actions = log.entries, len(log.actions)
    # Each channel has a slot, and the last slot takes every other entry.
    slots, slot_of_channel = len(channels) + 1, {channel: i for i, channel in enumerate(channels)}
    cells, cell_of_entry = np.unique(entries.gold * actions + entries.baseline, return_inverse=True)
    slot_of_cell = [slot_of_channel.get(divmod(int(cell), actions), slots - 1) for cell in cells]
    part = entries.arm * slots + np.array(slot_of_cell)[cell_of_entry]
    table = by_part(entries, part, len(log.arms) * slots, None)
    table = table.astype(int).reshape(len(log.arms), slots, -1)
    tables: dict[Channel | None, Int[np.ndarray, "arms 8"]] = {None: table.sum(axis=1)}
    tables |= {channel: table[:, slot] for channel, slot in slot_of_channel.items()}
    overall = [Counts(*row) for row in tables[None].tolist()]
    return {
        channel: _completed([Counts(*row) for row in listed.tolist()], overall, log.real_arm)
        for channel, listed in tables.items()
    }


def _completed(in_channel: list[Counts], overall: list[Counts], real_arm: int) -> list[Counts]:
    """Each arm's counts over every row, from those over the entries that it lists."""
    # A row that an arm does not list kept its baseline decision, so the totals are the real arm's.
    errors, correct = in_channel[real_arm].channel_errors, overall[real_arm].correct
    return [
        Counts(
            channel_errors=errors,
            retained=errors - channel.exits,
            arrived=channel.arrived,
            other_wrong=channel.other_wrong,
            correct=correct,
            exposed=everywhere.exposed,
            broken=everywhere.broken,
            fixed=everywhere.fixed,
        )
        for channel, everywhere in zip(in_channel, overall, strict=True)
    ]


def by_part(
    entries: Entries, part: Int[np.ndarray, " entries"], parts: int, channel: Channel | None
) -> Int[np.ndarray, "parts 8"]:
    """`stats.count_by` for a log's entries.

    Args:
      entries: The decisions.
      part: Each entry's part, such as its group or period, [entries].
      parts: How many there are.
      channel: The errors to follow; None pools them all.

    Returns:
      The counts in each part, [parts, 8].
    """
    if channel is None:
        return stats.count_by(part, parts, *as_own_channel(entries), (0, 1), entries.fired)
    decisions = entries.gold, entries.baseline, entries.prediction
    return stats.count_by(part, parts, *decisions, channel, entries.fired)


def by_group(log: Log, channel: Channel | None) -> Int[np.ndarray, "groups 8"] | None:
    """The real arm's counts on `channel` in each group, [groups, 8]; None with no groups."""
    if log.groups is None:
        return None
    return by_part(log.real, log.groups, log.units, channel)
