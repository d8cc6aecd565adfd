"""One conversation, written in each format: a request, a call, its result, and a reply."""

import json

SYSTEM, ASKED, RESULT, SAID = "Be brief.", "Is it wet at Ben's?", "Rain", "Yes, it is."
ARGUMENTS = {"place": "Ben's"}
PLACE = {"type": "string", "description": "Where"}
SCHEMA = {"type": "object", "properties": {"place": PLACE}, "required": ["place"]}
NAMED = {"name": "weather", "description": "Looks outside."}
FUNCTION = NAMED | {"parameters": SCHEMA}
TOOL = {"type": "function", "function": FUNCTION}
XLAM_TOOL = NAMED | {"parameters": {"place": PLACE | {"type": "str"}}}
CALL = {"name": "weather", "arguments": ARGUMENTS}
CALL_AS_TEXT = CALL | {"arguments": json.dumps(ARGUMENTS)}


def says(role, content, **more):
    return {"role": role, "content": content, **more}


def turns(*pairs):
    return [{"from": speaker, "value": value} for speaker, value in pairs]


CHAT = [
    says("system", SYSTEM),
    says("user", ASKED),
    says("assistant", None, tool_calls=[{"id": "c", "type": "function", "function": CALL_AS_TEXT}]),
    says("tool", RESULT, tool_call_id="c"),
]
BLOCKS = {
    "system": [{"type": "text", "text": SYSTEM, "cache_control": {"type": "ephemeral"}}],
    "tools": [NAMED | {"input_schema": SCHEMA}],
    "messages": [
        says("user", [{"type": "text", "text": ASKED}]),
        says("assistant", [{"type": "tool_use", "id": "c", "name": "weather", "input": ARGUMENTS}]),
        says("user", [{"type": "tool_result", "tool_use_id": "c", "content": RESULT}]),
    ],
}
ITEMS = [
    says("user", [{"type": "input_text", "text": ASKED}]),
    {"type": "function_call", "call_id": "c", **CALL_AS_TEXT},
    {"type": "function_call_output", "call_id": "c", "output": RESULT},
]
REPLY = says("assistant", SAID)
RECORDS = {
    "chat": {"messages": [*CHAT, REPLY], "tools": [TOOL]},
    "as text": {"messages": json.dumps([*CHAT, REPLY]), "tools": json.dumps([FUNCTION])},
    "function_call": {
        "functions": [FUNCTION],
        "messages": [
            *CHAT[:2],
            says("assistant", None, function_call=CALL_AS_TEXT),
            says("function", RESULT, name="weather"),
            REPLY,
        ],
    },
    "tools on the system message": {
        "messages": [CHAT[0] | {"tools": json.dumps([FUNCTION])}, *CHAT[1:], REPLY]
    },
    "chat pair": {
        "request": {"model": "m", "messages": CHAT, "tools": [TOOL]},
        "response": {"status_code": 200, "body": {"choices": [{"message": REPLY}]}},
    },
    "responses pair": {
        "instructions": SYSTEM,
        "input": ITEMS,
        "tools": [{"type": "function", **FUNCTION}],
        "output": [says("assistant", [{"type": "output_text", "text": SAID}], type="message")],
    },
    "anthropic": BLOCKS | {"messages": [*BLOCKS["messages"], REPLY]},
    "anthropic pair": {
        "request": json.dumps(BLOCKS),
        "response": json.dumps(says("assistant", [{"type": "text", "text": SAID}], type="message")),
    },
    "mcp": {
        "messages": [
            *CHAT[:3],
            says("tool", {"content": [{"type": "text", "text": RESULT}], "isError": False}),
            REPLY,
        ],
        "tools": {"tools": [NAMED | {"inputSchema": SCHEMA, "annotations": {"title": "W"}}]},
    },
    "llama-factory": {
        "system": SYSTEM,
        "tools": json.dumps([XLAM_TOOL]),
        "conversations": turns(
            ("human", ASKED),
            ("function_call", json.dumps(CALL)),
            ("observation", RESULT),
            ("gpt", SAID),
        ),
    },
    "hermes": {
        "conversations": turns(
            ("system", f"{SYSTEM} See <tools> </tools>.\n<tools>\n{[TOOL]!r}\n</tools>"),
            ("human", ASKED),
            ("gpt", f"<tool_call>\n{CALL!r}\n</tool_call>"),
            ("tool", f"<tool_response>\n{RESULT}\n</tool_response>"),
            ("gpt", SAID),
        )
    },
    "glaive": {
        "system": f"SYSTEM: {SYSTEM} Use them if required -\n{json.dumps(FUNCTION, indent=4)}\n",
        "chat": f'USER: {ASKED}\n\n\nASSISTANT: <functioncall> {{"name": "weather", "arguments": '
        f"'{json.dumps(ARGUMENTS)}'}} <|endoftext|>\n\n\nFUNCTION RESPONSE: {RESULT}\n\n\n"
        f"ASSISTANT: {SAID} <|endoftext|>\n\n\n",
    },
    "toolace": {
        "system": f"{SYSTEM} A list of functions in JSON format that you can invoke:\n"
        f"{json.dumps([FUNCTION])}.",
        "conversations": turns(
            ("user", ASKED),
            ("assistant", '[weather(place="Ben\'s")]'),
            ("tool", RESULT),
            ("assistant", SAID),
        ),
    },
}
