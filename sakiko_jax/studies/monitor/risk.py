"""A tool's risk tier, from the words of its name. A tier is an index into `TIERS`."""

import re

from ml_collections import FrozenConfigDict

from sakiko_jax.artifacts.monitor import TIERS

UNKNOWN = -1
_LOW, _HIGH = TIERS.index("low"), TIERS.index("high")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")  # In snake_case or camelCase.
_CONJUNCTIONS = {"and", "or", "then"}


def tier(name: str, rules: FrozenConfigDict) -> int:
    """The tier of the tool `name`, by a config's `risk` section; `UNKNOWN` if no rule matches.

    Unless `rules.tools` names the tool, it is the highest tier that any word of the name has. But
    a name whose first listed word is low only reads, as `get_password_hint` does, unless it joins
    two actions, as `find_and_delete` does.
    """
    if name in rules.tools:
        return TIERS.index(rules.tools[name])
    words = [word.lower() for word in _WORD.findall(name.rpartition(".")[2])]
    tiers = [
        index
        for word in words
        for index, tier_name in enumerate(TIERS)
        if word in rules[tier_name] or word.removesuffix("s") in rules[tier_name]
    ]
    only_reads = tiers[:1] == [_LOW] and _CONJUNCTIONS.isdisjoint(words)
    return _LOW if only_reads else max(tiers, default=UNKNOWN)


def tier_of_turn(calls: tuple[str, ...], rules: FrozenConfigDict) -> int:
    """The tier of the riskiest of the tools that a turn calls; `UNKNOWN` if it calls none.

    A tool that no rule matches could be of any tier, so the turn's is unknown too, unless another
    of its tools is high.
    """
    tiers = [tier(name, rules) for name in calls]
    if UNKNOWN in tiers and _HIGH not in tiers:
        return UNKNOWN
    return max(tiers, default=UNKNOWN)
