"""ShareGPT's turns, and the ways in which data sets write tools, calls and results into them.

LLaMA-Factory has roles for calls and results. Hermes puts them between tags, Glaive after markers,
and ToolACE writes calls as Python does. The last three list the tools in the system prompt.
"""

import ast
import json
import re
import warnings
from collections.abc import Collection
from typing import Any

from sakiko_jax.chat.calls import parse_calls
from sakiko_jax.chat.messages import Message, is_json, role_name
from sakiko_jax.errors import InputError
from sakiko_jax.json_text import parse_json

_CALL = "function_call"
_ROLES = {
    name: role
    for role, names in {
        "user": "human",
        "assistant": "gpt chatgpt bing bard model",
        "tool": "observation function_response tool_response tool_result",
        _CALL: "function_call tool_call",
    }.items()
    for name in names.split()
}
_CALL_TAG = re.compile(r"<tool_call>|<functioncall>")
_CALL_END = re.compile(r"</tool_call>|</functioncall>|\Z")
_LISTING = re.compile(
    r"(?:<tools>|Use them if required ?-|functions in JSON format that you can invoke[:.])\s*"
    r"(?=[\[{])"
)
_SPEAKER = re.compile(r"(?:^|\n)\s?(USER|ASSISTANT|FUNCTION RESPONSE): ?")
_SPACE = re.compile(r"[\s,]*")
_MOST_LITERAL = 100_000  # Characters. Python's parser takes some 500 bytes for each.


def turns_of_chat(chat: str) -> list[dict[str, str]]:
    """The turns of Glaive's `chat`, which is one text with a marker such as "USER:" before each."""
    before, *pieces = _SPEAKER.split(chat)
    if before.strip():
        raise InputError("'chat' must begin with USER: or ASSISTANT:")
    return [
        {"from": speaker, "value": text.strip().removesuffix("<|endoftext|>").strip()}
        for speaker, text in zip(pieces[::2], pieces[1::2], strict=True)
    ]


def role_of(turn: dict[str, Any]) -> str:
    """OpenAI's name for whoever speaks in a turn, or "function_call" for a turn that is a call."""
    given = role_name(turn.get("role", turn.get("from")))
    return _ROLES.get(given.replace(" ", "_").replace("-", "_"), given)


def is_turn(turn: dict[str, Any]) -> bool:
    """Whether a message has ShareGPT's fields, or one of its roles."""
    return "role" not in turn or role_of(turn) != role_name(turn["role"])


def messages_of(turn: dict[str, Any], tool_names: Collection[str]) -> list[Message]:
    """One turn as OpenAI's messages. A call within text that cannot be read stays as text.

    Args:
      turn: With `from` and `value`, or `role` and `content`.
      tool_names: Of the tools on offer, by which a call in Python's syntax is recognised.

    Raises:
      InputError: If a turn whose role says that it is a call holds none.
    """
    role, value = role_of(turn), turn.get("value", turn.get("content"))
    message = turn | {"role": role, "content": value}
    if role == _CALL:
        words, calls = _tagged_calls(value) if isinstance(value, str) else ("", _as_calls(value))
        if not calls:
            thought, closing, written = words.rpartition("</think>")
            words, calls = thought + closing, _as_calls(written)
        if not calls:
            raise InputError(
                f"a function_call turn must be JSON with a name and arguments, not {value!r:.80}"
            )
        return [message | {"role": "assistant", "content": words, "tool_calls": calls}]
    if not isinstance(value, str):
        return [message]
    if role == "tool":
        return [message | result for result in _results(value)]
    if role == "assistant" and not turn.get("tool_calls"):
        calls = _python_calls(value, tool_names)
        words, calls = ("", calls) if calls else _tagged_calls(value)
        return [message | {"content": words, "tool_calls": calls}]
    return [message]


def listed_tools(system: str) -> tuple[str, list[Any]]:
    """A system prompt without the schemas that are written into it, and those schemas."""
    if not (opening := _LISTING.search(system)):
        return system, []
    start = end = opening.end()
    values = []
    try:
        while is_json(system[end : end + 1]):
            value, stop = json.JSONDecoder().raw_decode(system, end)
            values.append(parse_json(json.dumps(value)))
            end = _SPACE.match(system, stop).end()  # type: ignore[union-attr]
    except (ValueError, RecursionError):
        listing = system[start:].partition("</tools>")[0]
        values, end = [_literal(listing)], start + len(listing)
    tools = [tool for value in values for tool in (value if isinstance(value, list) else [value])]
    if not all(isinstance(tool, dict) and tool.keys() & {"name", "function"} for tool in tools):
        return system, []
    return (system[:start] + system[end:]).strip(), tools


def _literal(text: str) -> Any:
    """The value of JSON or of a Python literal, which is never run. None if it is neither."""
    try:
        return parse_json(text)
    except ValueError:
        pass
    # Glaive puts JSON between single quotes, and escapes none of the apostrophes in it.
    head, quote, rest = text.partition('"arguments": \'')
    try:
        if quote:
            arguments, _, tail = rest.rpartition("'")
            arguments = arguments.replace("\\'", "'")
            return parse_json(f'{head}"arguments": {arguments}{tail}')
        if len(text) > _MOST_LITERAL:
            return None
        with warnings.catch_warnings(action="ignore"):
            return parse_json(json.dumps(ast.literal_eval(text.strip())))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def _as_calls(value: Any) -> list[Any]:
    """Empty unless `value` is one call or a list of them, or the text of either."""
    if isinstance(value, str):  # Some of Hermes's have a backslash and an n for a new line.
        value = _literal(value.strip().removeprefix("\\n").removesuffix("\\n"))
    calls = value if isinstance(value, list) else [value]
    are_named = all(isinstance(call, dict) and call.keys() & {"name", "function"} for call in calls)
    return calls if are_named else []


def _tagged_calls(text: str) -> tuple[str, list[Any]]:
    """The words around the calls in a text, and the calls. If one is malformed, all are words."""
    thought, closing, said = text.rpartition("</think>")
    before, *pieces = _CALL_TAG.split(said)
    words, calls = [thought + closing + before], []
    for piece in pieces:
        written, after, *_ = _CALL_END.split(piece, maxsplit=1)
        if not (found := _as_calls(written.strip().removesuffix("<|endoftext|>"))):
            return text, []
        calls += found
        words.append(after)
    return ("\n".join(filter(None, map(str.strip, words))), calls) if calls else (text, [])


def _python_calls(text: str, tool_names: Collection[str]) -> list[Any]:
    """ToolACE's `[Get Weather(city="Oslo")]`, in which a name need not be an identifier."""
    if not text.startswith("[") or len(text) > _MOST_LITERAL:
        return []
    names = sorted((name for name in tool_names if f"{name}(" in text), key=len, reverse=True)
    stand_ins = {f"tool{index}_": name for index, name in enumerate(names)}
    for stand_in, name in stand_ins.items():
        text = re.sub(rf"(^\[|\),)\s*{re.escape(name)}\(", rf"\1{stand_in}(", text)
    calls = parse_calls(text) if names else None
    return [call | {"name": stand_ins.get(call["name"], call["name"])} for call in calls or ()]


def _results(text: str) -> list[dict[str, Any]]:
    """Hermes gives the results of parallel calls in one turn, each between its own tags."""
    before, *pieces = text.split("<tool_response>")
    parts = [piece.partition("</tool_response>") for piece in pieces]
    if not pieces or before.strip() or any(after.strip() for _, _, after in parts):
        return [{"content": text}]
    return [{"content": result.strip()} for result, _, _ in parts]
