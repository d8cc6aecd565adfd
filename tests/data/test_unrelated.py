import collections
import json

from sakiko_jax.data import unrelated
from sakiko_jax.data.toolbox import tool_schema

RARE, USUAL, COMMONEST = ([tool_schema(name, "", ["city"])] for name in "abc")
TOOLS_OF_ROWS = [RARE, *[USUAL] * 2, *[COMMONEST] * 3, *[[]] * 4]


def test_rows_are_distinct_and_unlabelled():
    rows = unrelated.generate(TOOLS_OF_ROWS, 1000, seed=0)
    assert len(rows) == len({row.id for row in rows}) == 60
    assert len({row.messages[0]["content"] for row in rows}) == 60
    assert all(row.id.startswith("unrelated-") and row.gold == "" for row in rows)
    assert unrelated.generate(TOOLS_OF_ROWS, 0, seed=0) == []


def test_kinds_are_balanced_and_only_the_two_commonest_lists_are_offered():
    rows = unrelated.generate(TOOLS_OF_ROWS, 13, seed=0)
    assert sorted(collections.Counter(row.metadata["source"] for row in rows).values()) == [4, 4, 5]
    offered = collections.defaultdict(set)
    for row in rows:
        offered[row.metadata["source"]].add(json.dumps(row.tools))
    own = {json.dumps(USUAL), json.dumps(COMMONEST)}
    assert offered["knowledge"] == offered["conversation"] == own
    assert len(offered["other_tools"] - own) == 1


def test_the_seed_decides_the_draw_and_the_order_of_the_agents_rows_does_not():
    lists = [RARE, USUAL, COMMONEST]
    rows = unrelated.generate(lists, 12, seed=0)
    assert rows == unrelated.generate(lists[::-1], 30, seed=0)[:12]
    assert {row.id for row in rows} != {row.id for row in unrelated.generate(lists, 12, seed=1)}
