"""Reads tool calls out of a reply, in the syntaxes that the supported families write."""

import ast
import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from sakiko_jax.chat.messages import Tool, as_function_tool
from sakiko_jax.errors import InputError
from sakiko_jax.json_text import parse_json

Call = dict[str, Any]

_NAME = r"([\w.-]+)"
# What stands before a call's JSON. If it holds the name, the JSON is the arguments.
_OPENER = re.compile(
    r"<tool_call>(?!\s*<function=)|<\|tool_call\|>|<\|python_tag\|>|\bfunctools(?=\[)"
    r"|<TOOLCALL>|<\|tool_call_start\|>|<function_calls>"
    rf"|\[TOOL_CALLS\](?:\s*{_NAME}(?:\[CALL_ID\]\w+)?(?:\[ARGS\]|(?=\{{)))?"
    rf"|to=functions\.{_NAME}[^{{]{{0,200}}?<\|message\|>"
    rf"|<\Wtool▁call▁begin\W>(?:function<\Wtool▁sep\W>)?{_NAME}(?:<\Wtool▁sep\W>|\s*```json)"
    rf"|<function={_NAME}>|<tool_call>\s*<function=(?![\w.-]+>)"
)
_PARAMETER = re.compile(r"\s*<parameter=([^>]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_NEXT_CALL = re.compile(r'\s*[;,]?\s*(?=\{\s*"(name|type)")')
_REASONING = {
    "<think>": "</think>",
    "<|channel|>analysis": "<|end|>",
    "<|channel>": "<channel|>",
    "[THINK]": "[/THINK]",
}
# gpt-oss may call from its analysis channel, and names the tool before or after that.
_ANALYSIS_CALL = re.compile(
    r"(to=functions\.[\w.-]+\s*)<\|channel\|>analysis|<\|channel\|>analysis(?=\s*to=functions\.)"
)
_END_TOKENS = re.compile(r"(\s|<\|\w{1,30}\|>|</s>|<end_of_turn>|<eos>){0,50}\Z")
_PYTHON_LIST = re.compile(r"\[\s*[\w.]+\(")
_BARE_JSON = re.compile(r'\[?\s*\{\s*"(name|type)"')
_JSON_IN_PROSE = re.compile(r'\{\s*"(name|type|arguments|parameters)"')
_ILLUSTRATION = re.compile(r"\?|\b(example|e\.g\.|such as|for instance)", re.IGNORECASE)
_PYTHON_TAGS = re.compile(
    r"(?:<\|(?:python|tool_call)_start\|>|<function_calls>)\s*(?=\[?\s*[\w.]+\()"
    r"(.*?)(?:<\|(?:python|tool_call)_end\|>|</function_calls>|\Z)",
    re.DOTALL,
)
_CALL_FIELDS = {"name", "arguments", "parameters", "type", "id"}
_PYTHON_WORDS = {"True": True, "False": False, "None": None}
_JSON_WORDS = {"true": True, "false": False, "null": None}


def parse_calls(reply: str, tools: Sequence[Tool] = ()) -> list[Call] | None:
    """Reads the tool calls in a model's reply.

    It knows `<tool_call>` (Qwen, Granite 4, SmolLM3), Qwen3-Coder's XML, `<|tool_call|>`
    (Granite 3), Llama 3's JSON, Mistral's `[TOOL_CALLS]`, gpt-oss's `to=functions.NAME`, Gemma 4's
    `<|tool_call>`, Phi-4-mini's `functools[...]`, DeepSeek's tokens, Nemotron's `<TOOLCALL>`, JSON
    in prose or in a fence, and Python calls, which are never run: a bare list, or within LFM2's or
    OLMo 3's tags. Calls within the model's reasoning do not count.

    >>> parse_calls('<tool_call>{"name": "f", "arguments": {"a": 1}}</tool_call>')
    [{'name': 'f', 'arguments': {'a': 1}}]
    >>> parse_calls("Which city?"), parse_calls('<tool_call>{"name": ')
    ([], None)

    Args:
      reply: The text, decoded with its special tokens, since some of those open a call.
      tools: The schemas on offer. XML writes the text "12" and the number 12 alike, and such a
        value is read as a number unless its schema says that it is a string. JSON in prose is a
        call only if it names one of them.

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
    functions = [as_function_tool(tool)["function"] for tool in tools]
    try:
        if "<|tool_call>" in text:
            return [_gemma_call(call) for call in text.split("<|tool_call>")[1:]]
        if _PYTHON_LIST.match(text):
            return _python_calls(_END_TOKENS.sub("", text))
        if tagged := _PYTHON_TAGS.findall(text):
            return [call for part in tagged for call in _python_calls(_END_TOKENS.sub("", part))]
        if _BARE_JSON.match(text) and re.search(r'"(arguments|parameters)"', text):
            return _joined_calls(text)[0]
        in_prose, opener = [*_in_prose(text)], _OPENER.search(text)
        if not opener or any(opener.start() in span for _, span in in_prose):  # In an argument.
            names = [function["name"] for function in functions]
            return [call for call, span in in_prose if _is_meant(call, text[: span.start], names)]
        return _after_openers(text, functions)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):  # As `ast` gives.
        return None


def after_reasoning(reply: str) -> str | None:
    """What follows any reasoning in a reply; None if the reasoning never ends.

    >>> after_reasoning("<think>No city is given.</think> Which city?")
    'Which city?'
    """
    reply = _ANALYSIS_CALL.sub(r"\1<|channel|>commentary", reply)
    for start, end in _REASONING.items():
        if start in reply and end not in reply.rpartition(start)[2]:
            return None
        if start in reply:
            reply = reply.rpartition(start)[2].partition(end)[2]
    return reply.rpartition("</think>")[2].strip()  # The prompt may have opened it.


def _leading_json(text: str) -> tuple[Any, int]:
    """The JSON value with which `text` begins, and where it ends."""
    _, end = json.JSONDecoder().raw_decode(text)
    return parse_json(text[:end]), end


def _gemma_call(text: str) -> Call:
    """`call:f{key:<|"|>text<|"|>,n:1}` is JSON but for its quotes."""
    name, brace, arguments = text.removeprefix("call:").partition("{")
    # Every second part is a string.
    parts = [
        json.dumps(part) if i % 2 else _as_json(part)
        for i, part in enumerate((brace + arguments).split('<|"|>'))
    ]
    return {"name": name, "arguments": _leading_json("".join(parts))[0]}


def _as_json(unquoted: str) -> str:
    """Keys get their quotes. Early templates write null as Python does."""
    with_nulls = re.sub(r"(?<=[:,\[])None(?=[,}\]])", "null", unquoted)
    return re.sub(r'([{,]\s*)([^\s{}\[\],:"][^{}\[\],:"]*):', r'\1"\2":', with_nulls)


def _after_openers(text: str, functions: list[dict[str, Any]]) -> list[Call]:
    calls: list[Call] = []
    while opener := _OPENER.search(text):
        name, text = next(filter(None, opener.groups()), ""), text[opener.end() :].lstrip()
        if not name:
            found, end = _joined_calls(text)
        elif text.startswith("<"):
            schema = next((f.get("parameters") for f in functions if f["name"] == name), None)
            arguments, end = _xml_arguments(text, schema)
            found = [{"name": name, "arguments": arguments}]
        else:
            arguments, end = _leading_json(text)
            found = _json_calls({"name": name, "arguments": arguments})
        calls, text = calls + found, text[end:]
    return calls


def _joined_calls(text: str) -> tuple[list[Call], int]:
    """The calls with which `text` begins, and where they end. Llama joins them with `;`."""
    value, end = _leading_json(text)
    calls = _json_calls(value)
    while joint := _NEXT_CALL.match(text, end):
        value, length = _leading_json(text[joint.end() :])
        calls, end = calls + _json_calls(value), joint.end() + length
    return calls, end


def _in_prose(text: str) -> Iterator[tuple[Call, range]]:
    """Each JSON object that has a call's fields and no others, and where it stands."""
    end = 0
    while start := _JSON_IN_PROSE.search(text, end):
        end = start.end()
        with contextlib.suppress(ValueError):
            value, length = _leading_json(text[start.start() :])
            if value.keys() <= _CALL_FIELDS and value.keys() & {"arguments", "parameters"}:
                (call,), end = _json_calls(value), start.start() + length
                yield call, range(start.start(), end)


def _is_meant(call: Call, before: str, names: list[str]) -> bool:
    """Whether JSON in prose is a call, and not an example, a tool's schema or other data."""
    is_schema = call["arguments"].get("type") == "object" and "properties" in call["arguments"]
    is_on_offer = call["name"] in names or not names
    return is_on_offer and not is_schema and not _ILLUSTRATION.search(before)


def _xml_arguments(text: str, schema: Any) -> tuple[dict[str, Any], int]:
    """The `<parameter=KEY>` elements with which `text` begins, and where they end."""
    arguments, end = {}, 0
    while parameter := _PARAMETER.match(text, end):
        (key, value), end = parameter.groups(), parameter.end()
        arguments[key] = value
        if not _is_string(schema, key):
            with contextlib.suppress(ValueError):
                is_word = value in _PYTHON_WORDS
                arguments[key] = _PYTHON_WORDS[value] if is_word else parse_json(value)
    if not text[end:].lstrip().startswith("</function>"):
        raise ValueError("the call is not closed")
    return arguments, end


def _is_string(schema: Any, key: str) -> bool:
    for field in ("properties", key, "type"):
        schema = schema.get(field) if isinstance(schema, dict) else None
    return "string" in (schema if isinstance(schema, list) else [schema])


def _json_calls(value: Any) -> list[Call]:
    calls = []
    for call in value if isinstance(value, list) else [value]:
        if not isinstance(call, dict) or not isinstance(call.get("name"), str):
            raise ValueError("a call needs a name")
        has_object = any(isinstance(field, dict) and field for field in call.values())
        if has_object and call.keys().isdisjoint({"arguments", "parameters"}):
            raise ValueError("the arguments are under another name")
        given = call.get("arguments", call.get("parameters", {}))
        arguments = parse_json(given) if isinstance(given, str) else given
        if not isinstance(arguments, dict):
            raise ValueError("arguments must be an object")
        calls.append({"name": call["name"], "arguments": arguments})
    return calls


def _python_calls(text: str) -> list[Call]:
    """`[f(a=1), g.h()]`, or one call a line, parsed and never run."""
    calls = []
    if text.startswith("["):
        nodes = getattr(ast.parse(text, mode="eval").body, "elts", [None])
    else:
        nodes = [
            line.value if isinstance(line, ast.Expr) else None for line in ast.parse(text).body
        ]
    for node in nodes:
        if (
            not isinstance(node, ast.Call)
            or node.args
            or not all(keyword.arg for keyword in node.keywords)
        ):
            raise ValueError("each item must be a call with named arguments")
        arguments = {keyword.arg: _python_value(keyword.value) for keyword in node.keywords}
        calls.append({"name": ast.unparse(node.func), "arguments": arguments})
    return calls


class _JsonWords(ast.NodeTransformer):
    """Some templates write a Python call's values as JSON."""

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_JSON_WORDS[node.id]) if node.id in _JSON_WORDS else node


def _python_value(node: ast.expr) -> Any:
    """A literal's value. One that JSON cannot hold, such as `...` or a set, is kept as its text."""
    value = ast.literal_eval(_JsonWords().visit(node))
    try:
        json.dumps(value, allow_nan=False, ensure_ascii=False, sort_keys=True).encode()
    except (TypeError, ValueError):
        return ast.unparse(node)
    return value


def attempts_call(reply: str) -> bool:
    """Whether a reply tries to call a tool. A malformed call counts; endless reasoning does not."""
    return after_reasoning(reply) is not None and parse_calls(reply) != []
