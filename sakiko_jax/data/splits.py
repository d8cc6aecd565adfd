"""Seeded splits that keep groups whole and labels balanced."""

import collections
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from sakiko_jax.errors import InputError

T = TypeVar("T", bound=Any)


def shuffle_key(seed: int, name: str) -> bytes:
    """Sorting by it shuffles, in a way that depends on no library and on no input order."""
    return hashlib.sha256(f"{seed}:{name}".encode(errors="replace")).digest()


def sample(rows: Sequence[T], count: int, seed: int) -> list[T]:
    """So many of the rows, drawn by their ids; with a count of 0, all."""
    return sorted(rows, key=lambda row: shuffle_key(seed, f"sample {row.id}"))[: count or None]


def sample_groups(rows: Sequence[T], count: int, seed: int) -> list[T]:
    """Whole groups, drawn by their names, until there are `count` rows; with a count of 0, all."""
    ordered = sorted(rows, key=lambda row: shuffle_key(seed, f"sample {row.unit}"))
    units = {row.unit for row in ordered[: count or None]}
    return [row for row in rows if row.unit in units]


def connected(keys: Sequence[Sequence[str]]) -> list[str]:
    """A name for each row, which is the same for rows that are linked by keys in common."""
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
    return [root(own[0]) for own in keys]


def assign(
    groups: Sequence[str], labels: Sequence[str], shares: Mapping[str, float], seed: int
) -> list[str]:
    """The split of each row. Largest first, each group joins the split shortest of its labels."""
    members: dict[str, collections.Counter] = collections.defaultdict(collections.Counter)
    for group, label in zip(groups, labels, strict=True):
        members[group][label] += 1
    filled: dict[str, collections.Counter] = {split: collections.Counter() for split in shares}

    def fullness(split: str, counts: collections.Counter) -> float:
        return (
            sum(n * (filled[split][label] + n / 2) for label, n in counts.items()) / shares[split]
        )

    chosen = {}
    for group in sorted(members, key=lambda g: (-members[g].total(), shuffle_key(seed, g))):
        chosen[group] = min(shares, key=lambda split: fullness(split, members[group]))
        filled[chosen[group]].update(members[group])
    if empty := [split for split in shares if not filled[split]]:
        raise InputError(
            f"{len(groups)} rows in {len(members)} groups leave the {empty[0]} split empty."
        )
    return [chosen[group] for group in groups]
