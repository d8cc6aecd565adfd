import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sakiko_jax import InputError
from sakiko_jax.chat.actions import message_action
from sakiko_jax.data import decisions
from sakiko_jax.data.agent_log import read_agent_log
from tests.data.test_decisions import write

TOOLS = [{"name": "book"}]
CALL = {
    "role": "assistant",
    "content": None,
    "tool_calls": [{"function": {"name": "book", "arguments": '{"city": "Oslo"}'}}],
}
RESULT = {"role": "tool", "content": "ok"}


def user(text):
    return {"role": "user", "content": text}


def assistant(text):
    return {"role": "assistant", "content": text}


def line(*messages, **fields):
    return {"messages": list(messages), "tools": TOOLS} | fields


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("logs") / "log.jsonl"
    return lambda *lines, **options: read_agent_log(write(path, *lines, **options), message_action)


def test_a_final_assistant_turn_is_the_logged_reply(read):
    (row,) = read(line(user("Book it"), CALL, gold="Ask", gold_reply="Which city?")).labelled
    assert (row.messages, row.logged, row.gold) == ([user("Book it")], "tool_call", "Ask")
    assert (row.gold_reply, row.metadata) == (assistant("Which city?"), {})
    assert row.content()["gold_reply"] == row.gold_reply


def test_the_audits_reader_still_keeps_a_gold_reply_as_metadata(tmp_path):
    path = write(tmp_path / "a", line(user("Hi"), gold="ask", gold_reply="Which city?"))
    (row,) = decisions.read_decisions(path)
    assert " ".join(row.content()) == "id messages tools gold logged candidates group metadata"
    assert row.metadata == {"gold_reply": "Which city?"}


def test_a_partly_labelled_log_sets_unlabelled_rows_aside(read):
    log = read(
        line(user("a"), gold="tool_call"),
        line(user("b"), assistant("Which city?")),
        line(user("c"), gold=" ", gold_reply="", id=""),
        line(user("d"), gold_reply=CALL),
        line(assistant("Welcome!")),
        end="\r\n",
        encoding="utf-8-sig",
    )
    assert [(row.id, row.gold) for row in log.labelled] == [("1", "tool_call"), ("4", "tool_call")]
    assert log.labelled[1].gold_reply["tool_calls"][0]["function"]["arguments"] == {"city": "Oslo"}
    assert [(row.id, row.gold, row.logged, row.messages) for row in log.unlabelled] == [
        ("2", "", "request_for_info", [user("b")]),
        ("3", "", None, [user("c")]),
    ]
    assert log.skipped_greetings == 1


def test_gold_replies_alone_label_a_file(read):
    (row,) = read(line(user("a"), CALL, gold_reply={"content": "Which city?"})).labelled
    assert (row.gold, row.logged) == ("request_for_info", "tool_call")


def test_each_turn_of_a_good_conversation_is_a_row(read):
    turns = [assistant("Welcome!"), user("Book"), assistant("Which city?"), user("Oslo")]
    turns += [assistant("One moment."), CALL, RESULT, assistant("Booked."), user("Thanks")]
    log = read(
        line(*turns, id="a", system="Be brief."),
        line(user("b"), CALL, RESULT, assistant("Done."), tools=[], group="g"),
        line(user("c")),
    )
    assert [(row.id, row.gold, len(row.messages), row.group) for row in log.labelled] == [
        ("a#2", "request_for_info", 3, "conversation a"),
        ("a#3", "tool_call", 5, "conversation a"),
        ("a#4", "direct", 8, "conversation a"),
        ("2#2", "direct", 3, "g"),
    ]
    call = log.labelled[1]
    assert (call.gold_reply["content"], len(call.gold_reply["tool_calls"])) == ("One moment.", 1)
    assert call.origin.endswith("log.jsonl, line 1, assistant turn 3")
    assert (log.skipped_greetings, log.skipped_unparsed, len(log.unlabelled)) == (1, 1, 1)


def test_turns_of_one_conversation_and_duplicates_share_a_group(read):
    system, first = {"role": "system", "content": "s"}, user("Book")
    later = [first, assistant("Which city?"), user("Oslo")]
    lines = [
        line(*later),
        line(first, CALL),
        line(first),
        line(first, tools=[{"name": "other"}]),
        line(system),
        line(system, user("x")),
        line(user("y")),
        line(user("y"), group="given"),
        line(user("y"), group="another"),
    ]
    groups = [row.group for row in read(*(x | {"gold": "a"} for x in lines)).labelled]
    assert groups == [*["conversation 1"] * 3, None, None, None, "given", "given", "another"]


def test_good_conversations_that_answer_one_request_share_a_group(read):
    log = read(*(line(user(text), assistant(reply)) for text, reply in ("ax", "ay", "bx")))
    assert [row.group for row in log.labelled] == [f"conversation {n}" for n in (1, 1, 3)]


@given(st.lists(st.text("ab", min_size=1, max_size=3), min_size=1, max_size=8))
def test_groups_are_the_components_of_the_prefix_relation(read, texts):
    rows = read(*(line(*map(user, text), gold="a") for text in texts)).labelled
    for (a, row_a), (b, row_b) in itertools.combinations(zip(texts, rows, strict=True), 2):
        related = any(a.startswith(root) and b.startswith(root) for root in texts)
        assert (row_a.unit == row_b.unit) == related


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (line(user("b"), id=1), "the id '1' is already used at .*line 1"),
        (line(user("b"), gold_reply=3), "'gold_reply' must be text, or an assistant .*, not 3"),
        (line(user("b"), gold_reply=user("x")), "'gold_reply' .* its role is 'user'"),
        (line(user("b"), gold_reply=assistant("")), "'gold_reply' .* it is empty"),
        (line(user("b"), gold_reply={"tool_calls": [{}]}), "'gold_reply' .* with a name"),
        (line(user("b"), gold_reply=CALL, tools=[]), "the row has no 'gold', and its 'gold_reply'"),
        (line(assistant("b"), gold="a"), "there is no message for the assistant to reply to"),
        (line(), "'messages' is empty"),
        ({"prompt": "b"}, r"the field 'messages' is missing \(found prompt\)"),
        (line(user("b"), gold=["a"]), "'gold' must be text"),
    ],
)
def test_a_bad_line_is_named(read, second, message):
    with pytest.raises(InputError, match=f"log.jsonl, line 2: {message}"):
        read(line(user("a"), gold="a"), second)


def test_a_file_with_nothing_to_learn_from(read):
    with pytest.raises(InputError, match=r"log\.jsonl has no labels and no assistant turns"):
        read(line(user("a")), line(assistant("Welcome!"), user("b")))
    with pytest.raises(InputError, match=r"line 1, assistant turn 1: .* under 'tools'"):
        read(line(user("a"), CALL, tools=[]))


def test_the_row_limit_counts_lines_and_turns(read, monkeypatch):
    monkeypatch.setattr(decisions, "MAX_ROWS", 2)
    turn = [user("a"), assistant("b")]
    assert len(read(line(*turn * 2)).labelled) == 2
    with pytest.raises(InputError, match="line 1, assistant turn 3: the limit is 2 rows"):
        read(line(*turn * 3))
    with pytest.raises(InputError, match="is over the limit of 2 rows"):
        read(*[line(user("a"), gold="a")] * 3)
