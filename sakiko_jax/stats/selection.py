"""Null arms, such as random directions: shuffled labels for them, and p-values against them."""

from __future__ import annotations

import collections
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import ArrayLike, Float, Int


def null_p_value(real: float, nulls: Sequence[float]) -> float | None:
    """(1 + `nulls` that scored at least `real`) / (1 + all `nulls`); None if there are none.

    >>> null_p_value(5, [1, 5, 2])
    0.5
    """
    if not len(nulls):
        return None
    return (1 + sum(bool(null >= real) for null in nulls)) / (1 + len(nulls))


def shuffle_by_group(
    groups: Sequence[Hashable], stream: np.random.RandomState
) -> Int[np.ndarray, " rows"]:
    """A permutation of rows that gives each group the rows of one of the same size.

    They are shuffled within the group too. Dialogues of one length often have the same labels in
    the same order, such as ask, ask, call, and would otherwise keep the true ones.

    Args:
      groups: Each row's group, [rows].
      stream: Of random numbers.

    Returns:
      For each row, the index of the row whose label it gets, [rows].
    """
    members, by_size = collections.defaultdict(list), collections.defaultdict(list)
    for row, group in enumerate(groups):
        members[group].append(row)
    for rows in members.values():
        by_size[len(rows)].append(rows)
    donors = np.empty(len(groups), int)
    for alike in by_size.values():
        for rows, other in zip(alike, stream.permutation(alike), strict=True):
            donors[rows] = stream.permutation(other)
    return donors


def best_cell_p(real: Float[ArrayLike, " cells"], nulls: Float[ArrayLike, "nulls cells"]) -> float:
    """The p-value of the best cell of a sweep, corrected for having picked the best.

    A cell is one setting, such as a layer and a dose. The real direction's best cell is compared
    with each null direction's own best cell. The nulls at the real direction's best cell would be
    too easy to beat: it was picked for being high, and they were not.

    Args:
      real: The real direction's effect in each cell, [cells]. Higher is better.
      nulls: Each null direction's effect in the same cells, [nulls, cells].

    Returns:
      (1 + nulls whose best is at least the real best) / (1 + nulls), which is 1 with no nulls.

    >>> best_cell_p([0, 3], [[4, 0], [1, 2], [0, 0]])
    0.5
    """
    bests = np.reshape(nulls, (-1, np.size(real))).max(axis=1)
    return null_p_value(float(np.max(real)), bests.tolist()) or 1.0
