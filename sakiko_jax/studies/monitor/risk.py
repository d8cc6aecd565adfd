"""A tool's risk tier, from the words of its name."""

import re

from ml_collections import FrozenConfigDict

from sakiko_jax.artifacts.monitor import TIERS

UNKNOWN = -1


def tier(name: str, rules: FrozenConfigDict) -> int:
    """The highest that any word has, but a name whose first known word is low only reads."""
    if name in rules.tools:
        return TIERS.index(rules.tools[name])
    words = [
        word.lower()
        for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name.rpartition(".")[2])
    ]
    tiers = [
        i
        for word in words
        for i, level in enumerate(TIERS)
        if {word, word.removesuffix("s")} & {*rules[level]}
    ]
    only_reads = tiers[:1] == [0] and not {"and", "or", "then"} & set(words)
    return 0 if only_reads else max(tiers, default=UNKNOWN)


def tier_of_turn(calls: tuple[str, ...], rules: FrozenConfigDict) -> int:
    """That of its riskiest call. An unmatched tool could be anything, unless another is high."""
    tiers = [tier(name, rules) for name in calls] or [UNKNOWN]
    return max(tiers) if max(tiers) == len(TIERS) - 1 or UNKNOWN not in tiers else UNKNOWN
