import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sakiko_jax as sj

SYNTAXES = {
    "qwen": 'Let me look.\n<tool_call>\n{{"name": "a.f", "arguments": {json}}}\n</tool_call>',
    "granite3": '<|tool_call|>[{{"name": "a.f", "arguments": {json}}}]<|end_of_text|>',
    "llama": '<|python_tag|>{{"name": "a.f", "parameters": {json}}}<|eom_id|>',
    "bare": '{{"name": "a.f", "parameters": {json}}}<|eot_id|>',
    "mistral": '[TOOL_CALLS] [{{"name": "a.f", "arguments": {json}}}]</s>',
    "mistral_args": "[TOOL_CALLS]a.f[ARGS]{json}</s>",
    "gpt_oss": "<|channel|>commentary to=functions.a.f <|constrain|>json<|message|>{json}<|call|>",
    "llama_prose": 'I will look.\n{{"name": "a.f", "parameters": {json}}}<|eot_id|>',
    "llama_function": "<function=a.f>{json}</function>",
    "phi": 'Sure. functools[{{"name": "a.f", "arguments": {json}}}]<|end|>',
    "fenced": '```json\n[{{"arguments": {json}, "name": "a.f"}}]\n```',
    "mistral_id": "[TOOL_CALLS]a.f[CALL_ID]a1b2c3d4e[ARGS]{json}</s>",
    "analysis": "<|channel|>analysis<|message|>Hm<|end|><|start|>assistant<|channel|>analysis "
    "to=functions.a.f <|constrain|>json<|message|>{json}<|call|>",
    "analysis_after": " to=functions.a.f<|channel|>analysis json<|message|>{json}",
    "deepseek": "<\uff5ctool▁call▁begin\uff5c>function<\uff5ctool▁sep\uff5c>a.f"
    "\n```json\n{json}\n```",
    "python_tags": "Sure.<|python_start|>[a.f(x={value!r})]<|python_end|>",
    "lfm2": "Sure.<|tool_call_start|>[a.f(x={value!r})]<|tool_call_end|><|im_end|>",
    "olmo3": "<function_calls>a.f(x={value!r})</function_calls><|im_end|>",
    "nemotron": '<TOOLCALL>[{{"name": "a.f", "arguments": {json}}}]</TOOLCALL>',
    "ministral": "[THINK]b(y=1) or [TOOL_CALLS]b[ARGS]{{}}?[/THINK][TOOL_CALLS]a.f[ARGS]{json}",
    "python": "[a.f(x={value!r})]<|eot_id|>",
}


@pytest.mark.parametrize("syntax", SYNTAXES)
@given(value=st.one_of(st.text(), st.just("<tool_call>"), st.lists(st.integers())))
def test_a_call_is_read_back(syntax, value):
    reply = SYNTAXES[syntax].format(json=json.dumps({"x": value}), value=value)
    assert sj.parse_calls(reply) == [{"name": "a.f", "arguments": {"x": value}}]


def test_parallel_calls_and_none_from_thinking():
    one = '<tool_call>{"name": "f", "arguments": "{}"}</tool_call>'
    assert len(sj.parse_calls(f"<think>{one}</think>{one}\n{one}")) == 2
    assert len(sj.parse_calls("[f(), g(a=1)]")) == 2


@pytest.mark.parametrize(
    "reply",
    [
        "<tool_call>{",
        '<tool_call>{"arguments": {}}',
        '<tool_call>{"name": "f", "args": {"a": 1}}',
        "[f(1)]",
        "[f(a=b())]",
        "[f(a=1",
        "<think>So I",
        "[THINK]So I",
        "<|tool_call_start|>[f(a=",
        "<function_calls>f(a=1)\nimport os</function_calls>",
        "<TOOLCALL>[{",
        "<|tool_call>call:f{a:",
        "<tool_call>\n<function=f",
        "<tool_call>\n<function=f>\n<parameter=a>\n1\n</parameter>",
        '{"name": "f", "parameters": {}}; {"name": "g", "par',
    ],
)
def test_a_malformed_call_is_not_a_plain_reply(reply):
    assert sj.parse_calls(reply) is None


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "[1] is a list",
        '{"name": "Ada", "age": 36}',
        "Import functools first.",
        'Its schema is {"name": "f", "description": "Finds", "parameters": {}}.',
        'I have {"name": "f", "parameters": {"type": "object", "properties": {}}}.',
        'Which city? For example {"name": "f", "arguments": {"city": "Oslo"}}',
    ],
)
def test_plain_replies_have_no_calls(reply):
    assert sj.parse_calls(reply) == []


def test_olmos_calls_are_one_a_line_with_values_in_json():
    reply = '<function_calls>f(a=true, b={"c": [null]})\ng(word="true")</function_calls>'
    assert sj.parse_calls(reply) == [
        {"name": "f", "arguments": {"a": True, "b": {"c": [None]}}},
        {"name": "g", "arguments": {"word": "true"}},
    ]


def test_gemma_4s_calls_and_gpt_oss_reasoning():
    reply = '<|tool_call>call:f{a:<|"|>x,y:"<|"|>,b:{c d:[1,true,None]}}<tool_call|>'
    assert sj.parse_calls(reply) == [
        {"name": "f", "arguments": {"a": 'x,y:"', "b": {"c d": [1, True, None]}}}
    ]
    thought = "<|channel|>analysis<|message|>Hm"
    assert sj.parse_calls(thought) is None
    assert sj.parse_calls(f"{thought}<|end|><|start|>assistant<|channel|>final<|message|>Hi") == []


@pytest.mark.parametrize("before", ["", "<|python_tag|>", "Both, then. "])
def test_llamas_calls_may_be_joined_by_semicolons(before):
    reply = before + '{"name": "f", "parameters": {"a": ";"}}; {"name": "g", "parameters": {}}'
    assert [call["name"] for call in sj.parse_calls(reply)] == ["f", "g"]


def test_xml_values_take_their_types_from_the_schema():
    values = {"zip": "10115", "n": "2", "on": "True", "tags": '["a"]', "note": " two\nlines"}
    body = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    reply = f"<tool_call>\n<function=f>\n{body}</function>\n</tool_call>\n" * 2
    tool = {"name": "f", "parameters": {"properties": {"zip": {"type": "string"}}}}
    arguments = {"zip": "10115", "n": 2, "on": True, "tags": ["a"], "note": " two\nlines"}
    assert sj.parse_calls(reply, [tool]) == [{"name": "f", "arguments": arguments}] * 2
    assert sj.parse_calls(reply)[0]["arguments"]["zip"] == 10115
