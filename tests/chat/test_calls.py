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
        "[f(1)]",
        "[f(a=b())]",
        "[f(a=1",
        "<think>So I",
        "<|tool_call>call:f{a:",
    ],
)
def test_a_malformed_call_is_not_a_plain_reply(reply):
    assert sj.parse_calls(reply) is None


@pytest.mark.parametrize("reply", ["", "[1] is a list", '{"name": "Ada", "age": 36}'])
def test_plain_replies_have_no_calls(reply):
    assert sj.parse_calls(reply) == []


def test_gemma_4s_calls_and_gpt_oss_reasoning():
    reply = '<|tool_call>call:f{a:<|"|>x,y:"<|"|>,b:{c:[1,true]}}<tool_call|>'
    assert sj.parse_calls(reply) == [
        {"name": "f", "arguments": {"a": 'x,y:"', "b": {"c": [1, True]}}}
    ]
    thought = "<|channel|>analysis<|message|>Hm"
    assert sj.parse_calls(thought) is None
    assert sj.parse_calls(f"{thought}<|end|><|start|>assistant<|channel|>final<|message|>Hi") == []
