"""Each format of a conversation gives the same messages and tools."""

import copy
import json
import types

import pytest

import sakiko_jax as sj
from sakiko_jax.chat import sizes
from sakiko_jax.chat.conversations import normalised, read_record, tool_list
from sakiko_jax.chat.messages import LeftOutWarning, as_function_tool
from sakiko_jax.models.loading import locate
from sakiko_jax.models.model import load_tokenizer
from tests import formats
from tests.formats import CALL, FUNCTION, RECORDS, TOOL, says, turns

pytestmark = pytest.mark.filterwarnings("error::sakiko_jax.chat.messages.LeftOutWarning")
USER = says("user", "Hi")
OTHER = {"name": "clock", "arguments": {}}


def gist(messages):
    return [
        (m["role"], m["content"], [call["function"] for call in m.get("tool_calls", ())])
        for m in messages
    ]


def read(*messages, **fields):
    return gist(read_record({"messages": [*messages], **fields}).messages)


@pytest.mark.parametrize("name", RECORDS)
def test_each_format_keeps_every_part(name):
    given = copy.deepcopy(RECORDS[name])
    conversation = read_record(given)
    (role, system, _), *others = gist(conversation.messages)
    assert role == "system" and system.startswith(formats.SYSTEM) and "weather" not in system
    assert others == [
        ("user", formats.ASKED, []),
        ("assistant", "", [CALL]),
        ("tool", formats.RESULT, []),
        ("assistant", formats.SAID, []),
    ]
    assert (conversation.tools, conversation.fields, given) == ([TOOL], {}, RECORDS[name])


def test_encode_takes_messages_of_any_format_or_a_whole_record():
    tokenizer = load_tokenizer(str(locate("ibm-granite/granite-4.0-350m")))
    model = types.SimpleNamespace(tokenizer=tokenizer)
    wanted = sj.encode(model, formats.CHAT, [TOOL])
    assert "Ben's" in tokenizer.decode(wanted).partition(formats.ASKED)[2]
    for name in ("anthropic", "responses pair", "llama-factory", "function_call", "mcp"):
        assert sj.encode(model, RECORDS[name]) == wanted
    for messages in (formats.BLOCKS["messages"], formats.ITEMS):
        assert sj.encode(model, [formats.CHAT[0], *messages], formats.BLOCKS["tools"]) == wanted


def test_tools_on_a_system_message_stay_there_for_the_template():
    system = says("system", "Hi", tools=json.dumps([FUNCTION]))
    assert normalised([system, USER]) == ([system, USER], [])
    (converted, _), _ = normalised([system | {"tools": formats.BLOCKS["tools"]}, USER])
    assert converted["tools"] == [FUNCTION]


def test_parallel_calls_and_their_results_keep_their_order():
    wanted = [("assistant", "Both.", [CALL, OTHER]), ("tool", "1", []), ("tool", "Error: 2", [])]
    uses = [{"type": "tool_use", "name": c["name"], "input": c["arguments"]} for c in (CALL, OTHER)]
    results = [
        {"type": "tool_result", "content": [{"type": "text", "text": "1"}]},
        {"type": "tool_result", "content": "2", "is_error": True},
        {"type": "text", "text": "Well?"},
    ]
    blocks = says("assistant", [{"type": "text", "text": "Both."}, *uses]), says("user", results)
    assert read(*blocks) == [*wanted, ("user", "Well?", [])]
    tagged = "".join(f"<tool_call>{json.dumps(call)}</tool_call>\n" for call in (CALL, OTHER))
    answered = "<tool_response>1</tool_response>\n<tool_response>Error: 2</tool_response>"
    assert read(*turns(("gpt", f"Both.\n{tagged}"), ("tool", answered))) == wanted
    both = [("assistant", "", [CALL, OTHER])]
    assert read(*(says("tool_call", json.dumps(call)) for call in (CALL, OTHER))) == both
    assert read(*turns(("function_call", json.dumps([CALL, OTHER])))) == both


@pytest.mark.parametrize(
    ("message", "wanted"),
    [
        (says("assistant", None, refusal="No."), [("assistant", "No.", [])]),
        (says("assistant", [{"type": "refusal", "refusal": "No."}]), [("assistant", "No.", [])]),
        (says("tool", {"wet": True}), [("tool", '{"wet": true}', [])]),
        (says("tool", [{"text": "a", "by": "b"}]), [("tool", '[{"text": "a", "by": "b"}]', [])]),
        ({"From": " Human.", "value": "Hi"}, [("user", "Hi", [])]),
        (
            {"from": "function_call", "value": f"<think>So.</think>{json.dumps(CALL)}"},
            [("assistant", "<think>So.</think>", [CALL])],
        ),
        (
            says("assistant", "", tool_calls=[CALL], function_call=OTHER),
            [("assistant", "", [CALL, OTHER])],
        ),
        (says("tool", []), [("tool", "[]", [])]),
        (
            says("assistant", "", tool_calls=[{"name": "weather", "args": CALL["arguments"]}]),
            [("assistant", "", [CALL])],
        ),
        (
            says(
                "assistant", "", tool_calls=[{"type": "custom", "custom": OTHER | {"input": "x"}}]
            ),
            [("assistant", "", [OTHER | {"arguments": {"input": "x"}}])],
        ),
        (
            {"type": "mcp_call", "id": "m", "output": "Rain", **formats.CALL_AS_TEXT},
            [("assistant", "", [CALL]), ("tool", "Rain", [])],
        ),
        (
            says("user", [{"type": "document", "source": {"type": "text", "data": "Dry"}}]),
            [("user", "Dry", [])],
        ),
        ({"from": "gpt", "value": "<tool_call>{oops"}, [("assistant", "<tool_call>{oops", [])]),
        (
            says("assistant", text := f"<tool_call>{json.dumps(CALL)}</tool_call>"),
            [("assistant", text, [])],
        ),
    ],
)
def test_rarer_messages(message, wanted):
    assert read(message) == wanted


def test_a_tools_name_may_have_spaces_in_pythons_syntax():
    called = turns(("gpt", '[Get Tide(at="Get Tide(x)"), clock()]'))
    tide = {"name": "Get Tide", "arguments": {"at": "Get Tide(x)"}}
    tools = [{"name": "Get Tide"}, {"name": "clock"}]
    assert read(*called, tools=tools) == [("assistant", "", [tide, OTHER])]


def test_a_system_prompt_or_tools_in_two_places_are_all_kept():
    given = {"system": "One.", "conversations": turns(("system", "Two."))}
    assert gist(read_record(given).messages) == [("system", "One.", []), ("system", "Two.", [])]
    assert read(says("system", "One."), USER, system="One.")[0] == ("system", "One.", [])
    record = {"messages": [USER], "tools": [TOOL], "functions": [FUNCTION, {"name": "clock"}]}
    assert read_record(record).tools == [TOOL, as_function_tool({"name": "clock"})]


def test_xlams_python_types_become_json_schema():
    given = {
        "type": {"type": "List[int]", "description": "Kinds"},
        "at": {"type": "Tuple[float, float], optional", "default": None},
        "days": {"type": "int", "required": False},
    }
    assert as_function_tool({"name": "f", "parameters": given})["function"]["parameters"] == {
        "type": "object",
        "properties": {
            "type": {"type": "array", "items": {"type": "integer"}, "description": "Kinds"},
            "at": {"type": "array", "default": None, "description": "(type: Tuple[float, float])"},
            "days": {"type": "integer"},
        },
        "required": ["type"],
    }
    schema = {"name": "f", "parameters": {"properties": {"type": {"type": "string"}}}}
    assert as_function_tool(schema)["function"] == schema


def test_a_list_of_tools_may_be_mcps_whole_answer():
    assert tool_list({"jsonrpc": "2.0", "result": RECORDS["mcp"]["tools"]}) == [TOOL]


IMAGE = {"type": "image", "source": {"type": "base64", "data": "AA=="}}


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        ({"messages": [says("user", [IMAGE])]}, "type 'image'"),
        ({"messages": [says("user", [{"type": "tool_result", "content": [IMAGE]}])]}, "'image'"),
        ({"input": [says("user", [{"type": "input_file", "file_id": "f"}])]}, "'input_file'"),
        ({"input": [{"type": "computer_call"}]}, "'computer_call'"),
        ({"conversations": turns(("function_call", "weather"))}, "function_call turn must be"),
        ({"instruction": "Add.", "input": "1, 2"}, "'messages' is missing"),
        ({"input": [{"type": "function_call"}]}, "'name' is missing"),
        ({"messages": [USER] * (sizes.MAX_ITEMS + 1)}, "10,001 messages"),
        ({"messages": [USER], "tools": [TOOL] * (sizes.MAX_ITEMS + 1)}, "10,001 tools"),
        ({"query": "a" * sizes.MAX_CHARACTERS}, "10,000,000 characters"),
    ],
)
def test_what_cannot_be_expressed_is_refused_by_name(record, cause):
    with pytest.raises(sj.InputError, match=cause):
        normalised(record)


@pytest.mark.parametrize(
    ("record", "named"),
    [
        ({"messages": [says("assistant", [{"type": "thinking", "thinking": "So"}])]}, "reasoning"),
        ({"messages": [USER | {"images": ["a.png"]}]}, "'images'"),
        ({"messages": [says("assistant", "", function_calls="f()")]}, "'function_calls'"),
        ({"input": "Hi", "tools": [{"type": "web_search"}]}, "'web_search'"),
        ({"messages": [says("system", "Two.")], "system": "One."}, "'system'"),
        ({"input": "Hi", "previous_response_id": "r"}, "'previous_response_id'"),
        ({"request": {"input": "Hi"}, "response": {"error": "busy"}}, "'response'"),
    ],
)
def test_what_a_prompt_can_do_without_is_named(record, named):
    with pytest.warns(LeftOutWarning, match=named):
        assert len(read_record(record).messages) == 1


def test_a_prompt_that_is_far_too_long_is_not_tokenised_whole():
    seen = []

    def words(text):
        seen.append(len(text))
        return text.split()

    with pytest.raises(sj.InputError, match="far more than the 8,192 tokens"):
        sizes.check_tokens([says("user", "word " * 1_000_000)], [], 8192, words)
    assert sum(seen) < 100_000
    sizes.check_tokens([says("user", f"{'-' * 99} " * 8000)], [], 8192, words)
