"""Seeded splits that keep groups whole and labels balanced."""

import collections
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from sakiko_jax.errors import InputError

T = TypeVar("T", bound=Any)


def shuffle_key(seed: int, name: str) -> bytes:
    """A hash of `seed` and `name`. Sorting by it shuffles, whatever the library or input order."""
    return hashlib.sha256(f"{seed}:{name}".encode(errors="replace")).digest()


def group_name(text: str) -> str:
    """A short name for the group of rows that share `text`, such as one question."""
    return shuffle_key(0, text).hex()[:16]


def sample(rows: Sequence[T], count: int, seed: int) -> list[T]:
    """Draws rows without replacement.

    Args:
      rows: Each has an `id`, on which the draw depends.
      count: How many to draw; 0 for all.
      seed: Of the draw.

    Returns:
      The rows in the order drawn, so a smaller sample is the start of a larger one.
    """
    return sorted(rows, key=lambda row: shuffle_key(seed, f"sample {row.id}"))[: count or None]


def sample_groups(rows: Sequence[T], count: int, seed: int) -> list[T]:
    """Draws whole groups of rows, until there are enough.

    Args:
      rows: Each has a `unit`, which names its group as in `Decision`.
      count: How many rows to reach; 0 for all. The last group may exceed it.
      seed: Of the draw.

    Returns:
      The rows of those groups, in their given order.
    """
    ordered = sorted(rows, key=lambda row: shuffle_key(seed, f"sample {row.unit}"))
    units = {row.unit for row in ordered[: count or None]}
    return [row for row in rows if row.unit in units]


def connected(keys: Sequence[Sequence[str]]) -> list[str]:
    """Groups rows that share a key, directly or through other rows.

    >>> connected([["b", "c"], ["d"], ["c", "a"]])
    ['a', 'd', 'a']

    Args:
      keys: One or more for each row.

    Returns:
      For each row, the least key of its group.
    """
    parent: dict[str, str] = {}

    def root(key: str) -> str:
        while parent.setdefault(key, key) != key:
            parent[key] = parent[parent[key]]  # Halves the path, so that long chains stay cheap.
            key = parent[key]
        return key

    for first, *others in keys:
        for other in others:
            low, high = sorted((root(first), root(other)))
            parent[high] = low
    return [root(row_keys[0]) for row_keys in keys]


def assign(
    groups: Sequence[str], labels: Sequence[str], shares: Mapping[str, float], seed: int
) -> list[str]:
    """Splits rows, with each group whole and each label shared out in proportion.

    Largest first, each group joins the split that holds the least of its labels for its share.

    >>> splits = assign(list("abcdefgh"), ["ask", "call"] * 4, {"train": 0.75, "test": 0.25}, 0)
    >>> splits.count("train"), splits.count("test")
    (6, 2)

    Args:
      groups: Each row's group.
      labels: Each row's label, such as its gold action.
      shares: The part of the rows that each split should get, by its name.
      seed: Orders the groups of one size.

    Returns:
      The name of each row's split.

    Raises:
      InputError: If a split is left empty.
    """
    labels_by_group: dict[str, collections.Counter] = collections.defaultdict(collections.Counter)
    for group, label in zip(groups, labels, strict=True):
        labels_by_group[group][label] += 1
    filled: dict[str, collections.Counter] = {split: collections.Counter() for split in shares}

    def fullness(split: str, counts: collections.Counter) -> float:
        """How full the split is of a group's labels, halfway through adding the group."""
        weighted = sum(n * (filled[split][label] + n / 2) for label, n in counts.items())
        return weighted / shares[split]

    split_of = {}
    for group in sorted(
        labels_by_group, key=lambda g: (-labels_by_group[g].total(), shuffle_key(seed, g))
    ):
        split_of[group] = min(shares, key=lambda split: fullness(split, labels_by_group[group]))
        filled[split_of[group]].update(labels_by_group[group])
    if empty := [split for split in shares if not filled[split]]:
        raise InputError(
            f"{len(groups)} rows in {len(labels_by_group)} groups leave the {empty[0]} split empty."
        )
    return [split_of[group] for group in groups]
