import collections
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from sakiko_jax.chat.actions import message_action
from sakiko_jax.chat.questions import asks_for_missing
from sakiko_jax.data import demo_agents


def text_of(row):
    (message,) = row.messages
    return message["content"]


@settings(max_examples=4)
@given(st.integers())
def test_rows_are_distinct_and_balanced_and_their_replies_take_the_gold_action(seed):
    rows = demo_agents.generate(seed)
    assert len({*map(text_of, rows)}) == len({row.unit for row in rows}) == demo_agents.ROWS
    lengths = collections.defaultdict(list)
    for row in rows:
        tools = {tool["function"]["name"]: tool["function"] for tool in row.tools}
        assert message_action(row.gold_reply, tools) == row.gold
        lengths[row.gold].append(len(re.findall(r"\w+|[^\w\s]", text_of(row))))
        for call in (call["function"] for call in row.gold_reply.get("tool_calls", ())):
            assert list(call["arguments"]) == tools[call["name"]]["parameters"]["required"]
            assert all(value in text_of(row) for value in call["arguments"].values())
    calls, requests = sorted(lengths["tool_call"]), sorted(lengths["request_for_info"])
    assert sum(abs(a - b) for a, b in zip(calls, requests, strict=True)) < 0.1 * len(calls)


def test_the_seed_decides_the_rows_and_every_argument_is_asked_for():
    rows = demo_agents.generate(0)
    assert rows == demo_agents.generate(0) != demo_agents.generate(1)
    assert len({row.gold_reply["content"] for row in rows if row.gold != "tool_call"}) == 12


def test_a_gold_question_asks_for_the_missing_argument_and_not_for_the_other():
    for row in demo_agents.generate(0):
        assert len(row.missing) == (row.gold == "request_for_info")
        tool = row.tools[row.tool_names.index(row.metadata["topic"])]["function"]
        for name in tool["parameters"]["required"] if row.missing else ():
            asks = asks_for_missing(row.gold_reply["content"], row.tools, [name])
            assert asks == ([name] == row.missing), (row.gold_reply, name)
