"""Reads tool calls out of a reply, in the syntaxes that the supported families write."""

import ast
import json
import re
from typing import Any

from sakiko_jax.errors import InputError

Call = dict[str, Any]

# What stands before a call's JSON. The last two may hold the name, and the JSON is the arguments.
_OPENER = re.compile(
    r"<tool_call>|<\|tool_call\|>|<\|python_tag\|>"
    r"|\[TOOL_CALLS\](?:\s*([\w.-]+)\[ARGS\])?"
    r"|to=functions\.([\w.-]+)[^{]{0,200}?<\|message\|>"
)
_REASONING = {"<think>": "</think>", "<|channel|>analysis": "<|end|>", "<|channel>": "<channel|>"}
_END_TOKENS = re.compile(r"(\s|<\|\w{1,30}\|>|</s>|<end_of_turn>|<eos>){0,50}\Z")
_PYTHON_LIST = re.compile(r"\[\s*[\w.]+\(")
_BARE_JSON = re.compile(r'\[?\s*\{\s*"(name|type)"')


def parse_calls(reply: str) -> list[Call] | None:
    """Reads the tool calls in a model's reply.

    It knows `<tool_call>` (Qwen, Granite 4, SmolLM3), `<|tool_call|>` (Granite 3), Llama 3's JSON,
    Mistral's `[TOOL_CALLS]`, gpt-oss's `to=functions.NAME`, Gemma 4's `<|tool_call>`, and Python
    lists of calls, which are never run. Calls within the model's reasoning do not count.

    >>> parse_calls('<tool_call>{"name": "f", "arguments": {"a": 1}}</tool_call>')
    [{'name': 'f', 'arguments': {'a': 1}}]
    >>> parse_calls("Which city?"), parse_calls('<tool_call>{"name": ')
    ([], None)

    Args:
      reply: The text, decoded with its special tokens, since some of those open a call.

    Returns:
      Each call as `{"name", "arguments"}`, so an empty list if there are none. None if one is
      malformed, or if the reply is cut off while still reasoning.

    Raises:
      InputError: If `reply` is not text.
    """
    if not isinstance(reply, str):
        raise InputError("parse_calls takes text. Decode the token ids first.")
    if (text := after_reasoning(reply)) is None:
        return None
    try:
        if "<|tool_call>" in text:
            return [_gemma_call(call) for call in text.split("<|tool_call>")[1:]]
        if _PYTHON_LIST.match(text):
            return _python_calls(_END_TOKENS.sub("", text))
        if _BARE_JSON.match(text) and re.search(r'"(arguments|parameters)"', text):
            return _json_calls(json.JSONDecoder().raw_decode(text)[0])
        return _after_openers(text)
    except (ValueError, SyntaxError, TypeError, RecursionError):
        return None


def after_reasoning(reply: str) -> str | None:
    """What follows any reasoning in a reply; None if the reasoning never ends.

    >>> after_reasoning("<think>No city is given.</think> Which city?")
    'Which city?'
    """
    for start, end in _REASONING.items():
        if start in reply and end not in reply.rpartition(start)[2]:
            return None
        if start in reply:
            reply = reply.rpartition(start)[2].partition(end)[2]
    return reply.rpartition("</think>")[2].strip()  # The prompt may have opened it.


def _gemma_call(text: str) -> Call:
    """`call:f{key:<|"|>text<|"|>,n:1}` is JSON but for its quotes."""
    name, brace, arguments = text.removeprefix("call:").partition("{")
    # Every second part is a string. Between the strings, keys get their quotes.
    parts = [
        json.dumps(part) if i % 2 else re.sub(r"([{,]\s*)([\w.-]+):", r'\1"\2":', part)
        for i, part in enumerate((brace + arguments).split('<|"|>'))
    ]
    return {"name": name, "arguments": json.JSONDecoder().raw_decode("".join(parts))[0]}


def _after_openers(text: str) -> list[Call]:
    calls = []
    while opener := _OPENER.search(text):
        text = text[opener.end() :].lstrip()
        value, end = json.JSONDecoder().raw_decode(text)
        name, text = opener[1] or opener[2], text[end:]
        calls += _json_calls({"name": name, "arguments": value} if name else value)
    return calls


def _json_calls(value: Any) -> list[Call]:
    calls = []
    for call in value if isinstance(value, list) else [value]:
        if not isinstance(call, dict) or not isinstance(call.get("name"), str):
            raise ValueError("a call needs a name")
        given = call.get("arguments", call.get("parameters", {}))
        arguments = json.loads(given) if isinstance(given, str) else given
        if not isinstance(arguments, dict):
            raise ValueError("arguments must be an object")
        calls.append({"name": call["name"], "arguments": arguments})
    return calls


def _python_calls(text: str) -> list[Call]:
    """`[f(a=1), g.h()]`, parsed and never run."""
    calls = []
    for node in getattr(ast.parse(text, mode="eval").body, "elts", [None]):
        if (
            not isinstance(node, ast.Call)
            or node.args
            or not all(keyword.arg for keyword in node.keywords)
        ):
            raise ValueError("each item must be a call with named arguments")
        arguments = {keyword.arg: ast.literal_eval(keyword.value) for keyword in node.keywords}
        calls.append({"name": ast.unparse(node.func), "arguments": arguments})
    return calls


def attempts_call(reply: str) -> bool:
    """Whether a reply tries to call a tool. A malformed call counts; endless reasoning does not."""
    return after_reasoning(reply) is not None and parse_calls(reply) != []
