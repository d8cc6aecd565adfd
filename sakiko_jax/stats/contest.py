"""A contest between several fixes, its entrants, that were tested on the same rows.

It answers two questions, each at its own level: which entrants are certified (`holm_levels`), and
whether one is right more often than every other (`compare`, then `winner`). docs/certified.md gives
the method and its simulated error rates.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sakiko_jax.errors import InputError
from sakiko_jax.stats import gaffke
from sakiko_jax.stats.certified import Groups, ruling
from sakiko_jax.stats.rules import DEFAULT_RULES, Rules

if TYPE_CHECKING:
    from jaxtyping import Bool, Int

_EVEN = 0.5  # The share of discordant rows that each of two equal entrants loses.


class Comparison(NamedTuple):
    """One entrant against another, on the same rows.

    Attributes:
      wins: The rows on which only the first is right.
      losses: Those on which only the second is.
      p_value: One-sided, for the null that the first is right no more often.
    """

    wins: int
    losses: int
    p_value: float


def compare(
    first: Bool[np.ndarray, " rows"],
    second: Bool[np.ndarray, " rows"],
    groups: Int[np.ndarray, " rows"],
) -> Comparison:
    """Tests whether `first` is right more often than `second`.

    This is Gaffke's test that a group's losses / (wins + losses) is below 1/2 on average. That
    alone would favour an entrant that wins one row in many groups and loses many rows in a few, so
    the p-value is the larger of that test's and its row-weighted guard's. For single rows, both
    are McNemar's exact test. The guard is approximate: it is too lenient when the losses come only
    from rare, long groups.

    Args:
      first: Whether the first entrant is right on each row, [rows].
      second: The same for the second, [rows].
      groups: Each row's group, under any numbers, [rows].

    Returns:
      The counts and the p-value, which is 1 if the two are right on the same rows.

    Raises:
      InputError: If the three do not have one value for each row.

    >>> compare(np.ones(5, bool), np.zeros(5, bool), np.arange(5)).p_value < 0.05
    True
    >>> compare(np.ones(5, bool), np.zeros(5, bool), np.zeros(5, int))
    Comparison(wins=5, losses=0, p_value=0.5)
    """
    first, second, groups = np.asarray(first, bool), np.asarray(second, bool), np.asarray(groups)
    if first.ndim != 1 or not first.shape == second.shape == groups.shape:
        raise InputError(
            "A comparison needs one value for each row from both entrants and from the groups, not "
            f"the shapes {first.shape}, {second.shape} and {groups.shape}."
        )
    discordant = first != second
    _, group, trials = np.unique(groups[discordant], return_inverse=True, return_counts=True)
    lost = np.bincount(group[second[discordant]], minlength=len(trials))
    shares = gaffke.Shares.of_groups(lost, trials)
    losses, total = shares.totals
    p_value = gaffke.p_value(shares, _EVEN)
    if not shares.single_rows:
        p_value = max(p_value, gaffke.guard_p_value(shares, _EVEN))
    return Comparison(total - losses, losses, p_value)


def winner(comparisons: Mapping[tuple[str, str], Comparison], level: float) -> str | None:
    """The entrant that beats every other, if there is one.

    Any of the K entrants could win by chance, so each of its comparisons must pass at level / K.
    It must pass them all, so their number needs no further correction.

    Args:
      comparisons: `compare` of every ordered pair of entrants, by their names.
      level: The chance with which an entrant that is not the best may win.

    Returns:
      Its name. None if the entrants are not separated, or if there are no comparisons.

    Raises:
      InputError: If a pair has no comparison.
    """
    entrants = list(dict.fromkeys(name for pair in comparisons for name in pair))
    for pair in itertools.permutations(entrants, 2):
        if pair not in comparisons:
            raise InputError(f"There is no comparison of {pair}. Give every pair in both orders.")

    def beats(first: str, second: str) -> bool:
        wins, losses, p_value = comparisons[first, second]
        return wins > losses and p_value <= level / len(entrants)

    for name in entrants:
        if all(beats(name, other) for other in entrants if other != name):
            return name
    return None


def holm_levels(
    chains: Mapping[str, Sequence[Groups]], rules: Rules = DEFAULT_RULES
) -> dict[str, float]:
    """The level at which to certify each entrant's chain, by Holm's step-down.

    Each of K entrants starts at `rules.max_p` / K. Once its whole chain has passed, its share goes
    equally to those that remain. A chain that stops midway keeps its share, which was spent on the
    setting that failed. So the chance that any entrant ships a bad setting is at most
    `rules.max_p`.

    Args:
      chains: For each entrant, the test counts of its settings in their sealed order.
      rules: The thresholds.

    Returns:
      For each entrant, the `max_p` to give `certify_chain`: the level at which its whole chain
      passed, or else the highest that it was offered.

    Raises:
      InputError: If a chain is empty, any counts are impossible, or a threshold is out of range.
    """
    if empty := [name for name, chain in chains.items() if not len(chain)]:
        raise InputError(f"The chain of {empty[0]!r} has no setting to certify.")
    levels: dict[str, float] = {}
    remaining = list(chains)
    while remaining:
        shared = dataclasses.replace(rules, max_p=rules.max_p / len(remaining))
        levels |= dict.fromkeys(remaining, shared.max_p)
        unpassed = [
            name
            for name in remaining
            if any(ruling(groups, rules=shared).failed for groups in chains[name])
        ]
        if unpassed == remaining:
            break
        remaining = unpassed
    return levels
