"""A tool's risk tier, from the words of its name."""

import re

from ml_collections import FrozenConfigDict

from sakiko_jax.steering.monitor import TIERS

UNKNOWN = -1


def tier(name: str, rules: FrozenConfigDict) -> int:
    """The highest that any word has, except that a name which opens with a low word only reads."""
    if name in rules.tools:
        return TIERS.index(rules.tools[name])
    words = [
        word.lower()
        for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name.rpartition(".")[2])
    ]
    if words and words[0] in rules.low and not {"and", "or", "then"} & set(words):
        return 0
    return max(
        (i for i, level in enumerate(TIERS) if set(words) & set(rules[level])), default=UNKNOWN
    )


def tier_of_turn(calls: tuple[str, ...], rules: FrozenConfigDict) -> int:
    """That of its riskiest call. An unmatched tool could be anything, unless another is high."""
    tiers = [tier(name, rules) for name in calls] or [UNKNOWN]
    return max(tiers) if max(tiers) == len(TIERS) - 1 or UNKNOWN not in tiers else UNKNOWN
