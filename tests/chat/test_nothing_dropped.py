"""Each part of a record reaches the conversation, or is named in a warning or an error."""

import json

import pytest

import sakiko_jax as sj
from sakiko_jax.chat.conversations import as_logged, read_record
from sakiko_jax.chat.messages import LeftOutWarning, chat_message
from sakiko_jax.data.queries import Query, read_queries
from sakiko_jax.studies.propensity.agent import eager_messages

HI = {"role": "user", "content": "Hi"}


def test_a_result_under_another_name_is_read_or_refused():
    assert chat_message({"role": "tool", "output": "Rain"})["content"] == "Rain"
    with pytest.raises(sj.InputError, match="has 'answer'"):
        chat_message({"role": "tool", "answer": "Rain"})


@pytest.mark.parametrize(
    "call", [{"name": "f", "params": {"a": 1}}, {"function": {"name": "f"}, "arguments": {"a": 1}}]
)
def test_arguments_are_found_beside_a_calls_name(call):
    (read,) = chat_message({"role": "assistant", "tool_calls": [call]})["tool_calls"]
    assert read["function"] == {"name": "f", "arguments": {"a": 1}}


SEARCHED = [
    {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
    {"type": "web_search_tool_result", "content": [{"encrypted_content": "SECRET"}]},
]


@pytest.mark.parametrize(
    ("record", "named"),
    [
        ({"input": "Hi", "conversation": "SECRET"}, "the conversation that the provider stores"),
        ({"input": "Hi", "prompt": {"id": "SECRET"}}, "the prompt that the provider stores"),
        ({"messages": [HI], "tools": [{"type": "bash_20250124", "name": "SECRET"}]}, "bash_2025"),
        ({"messages": [HI, {"role": "assistant", "content": SEARCHED}]}, "the provider runs"),
        (
            {"messages": [HI, {"role": "assistant", "tool_calls": [{"name": "f", "kw": HI}]}]},
            "a call's 'kw'",
        ),
    ],
)
def test_what_a_prompt_cannot_hold_is_named(record, named):
    with pytest.warns(LeftOutWarning, match=named):
        conversation = read_record(record)
    assert "SECRET" not in json.dumps([conversation.messages, conversation.tools])


def test_a_namespace_offers_its_tools_and_a_batch_gives_its_reply():
    request = {
        "messages": [HI],
        "tools": [{"type": "namespace", "name": "n", "tools": [{"name": "f"}]}],
    }
    result = {"type": "succeeded", "message": {"role": "assistant", "content": "Hello."}}
    conversation = read_record({"params": request, "result": result})
    assert [tool["function"]["name"] for tool in conversation.tools] == ["f"]
    assert conversation.messages[-1]["content"] == "Hello."


def test_a_fix_is_given_tools_on_a_system_message_as_its_test_was():
    messages = [{"role": "system", "content": "Be kind.", "tools": '[{"name": "f"}]'}, HI]
    tested = read_record({"messages": messages})
    assert as_logged(messages) == (tested.messages, tested.tools)


def test_a_plain_query_stays_one_whatever_its_other_fields(tmp_path):
    row = {"query": "Wet?", "conversation": "c17", "system": "crm", "output": "Yes", "group": 1}
    (path := tmp_path / "queries.jsonl").write_text(json.dumps(row))
    with pytest.warns(UserWarning) as caught:
        (query,) = read_queries("own", path)
    assert (query.text, query.messages, query.gold) == ("Wet?", (), None)
    said = " ".join(str(warning.message) for warning in caught)
    assert "'system'" in said
    assert "`group`" in said


def test_the_eager_prompt_follows_a_querys_own():
    own = Query("1", "Hi", "own", messages=({"role": "system", "content": "Be kind."}, HI))
    assert eager_messages("Call!", own)[0]["content"] == "Be kind.\n\nCall!"
    assert eager_messages("Call!", Query("2", "Hi", "own"))[0]["content"] == "Call!"
