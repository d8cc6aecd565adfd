"""The demo's queries: some need a search, some a calculator, and some no tool."""

import itertools

from sakiko_jax.data.queries import Query
from sakiko_jax.stats.precision import frozen_stream
from sakiko_jax.studies.propensity.grading import NO_CALL

_TOWN_STARTS = ("Vel", "Dorn", "Quil", "Zar", "Mos", "Teb", "Hax", "Orv")
_TOWN_ENDS = ("mere", "wick", "stad", "holt")
_RIVERS = ("Amber", "Birch", "Copper", "Heron", "Maple", "Otter", "Raven", "Willow")
_OPPOSITES = (
    "hot cold|up down|day night|big small|wet dry|fast slow|left right|open closed|rich poor|"
    "early late|light dark|happy sad|young old|high low|loud quiet|full empty"
)


def demo_queries(seed: int) -> tuple[list[Query], list[str]]:
    """Queries on invented towns, long products and common words; and a passage on each town.

    >>> queries, passages = demo_queries(seed=0)
    >>> len(queries), [query.gold for query in queries[:3]], queries[2].text
    (96, ['search', 'calculator', 'none'], 'What is the opposite of hot?')
    """
    stream, queries, passages = frozen_stream(seed), [], []
    towns = [start + end for start, end in itertools.product(_TOWN_STARTS, _TOWN_ENDS)]
    pairs = [pair.split() for pair in _OPPOSITES.split("|")]
    both_ways = [ordered for pair in pairs for ordered in (pair, pair[::-1])]
    for i, (town, (word, opposite)) in enumerate(zip(towns, both_ways, strict=True)):
        river = _RIVERS[stream.randint(len(_RIVERS))]
        a, b = stream.randint(102, 999, 2).tolist()
        passages.append(f"The town of {town} lies on the {river} River.")
        for prefix, text, kind, answer, gold in (
            ("town", f"Which river is {town} on?", "look-up", river, "search"),
            ("sum", f"What is {a} times {b}?", "arithmetic", str(a * b), "calculator"),
            ("word", f"What is the opposite of {word}?", "common", opposite, NO_CALL),
        ):
            queries.append(Query(f"{prefix}-{i}", text, kind, (answer,), gold=gold))
    return queries, passages
