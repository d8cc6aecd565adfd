"""Messages and tools in the one form that the rest of the package uses: OpenAI's chat format."""

import json
import re
import unicodedata
import warnings
from typing import Any

from sakiko_jax.chat.schemas import function_schema
from sakiko_jax.errors import InputError
from sakiko_jax.json_text import parse_json

Message = dict[str, Any]
Tool = dict[str, Any]

_ROLES = ("system", "user", "assistant", "tool")
_OTHER_ROLES = {"developer": "system", "function": "tool", "ipython": "tool"}
_ARGUMENT_FIELDS = ("arguments", "parameters", "input", "args", "params")
_RESULT_FIELDS = ("content", "output", "result")
_READ_FIELDS = ("tool_calls", "function_call", "tool_call_id", "tool_name")
# Any other field with such a name holds something that the model was shown, or wrote.
_TELLING_FIELD = re.compile(r"call|tool|function|reasoning|thinking|image|audio|video|attachment")
_PART_TYPES = {
    *("document", "search_result", "resource"),
    *("image", "image_url", "input_image", "audio", "input_audio", "input_file"),
}
_PART_BODIES = {"source", "resource", "data", "image_url", "input_audio", "file_id", "file_data"}
_TEXT_PART = {"type", "text", "annotations", "citations", "cache_control", "logprobs", "_meta"}
_MCP_RESULT = {"content", "isError", "_meta"}


class LeftOutWarning(UserWarning):
    """Names a part of a conversation that no prompt will hold."""


def leave_out(what: str) -> None:
    """Warns that `what`, such as "the model's reasoning", is in the input and not in the prompt."""
    warnings.warn(f"left out of the prompt: {what}", LeftOutWarning, stacklevel=2)


def as_function_tool(tool: Tool) -> Tool:
    """A tool as OpenAI, Anthropic, MCP or xLAM describes it, in the wrapper that templates expect.

    >>> as_function_tool({"name": "search", "inputSchema": {"type": "object"}})
    {'type': 'function', 'function': {'name': 'search', 'parameters': {'type': 'object'}}}

    Raises:
      InputError: If the tool is not an object with a name.
    """
    function = _named(tool, "a tool")
    if is_json(function.get("parameters")):
        function = function | {"parameters": decoded(function["parameters"], "`parameters`")}
    takes_text = tool.get("type") == "custom"
    return {"type": "function", "function": function_schema(function, takes_text)}


def is_json(value: Any) -> bool:
    """Whether `value` is text that begins as a JSON array or object does."""
    return isinstance(value, str) and value.lstrip().startswith(("[", "{"))


def decoded(value: Any, what: str) -> Any:
    """`value`, parsed if it is JSON text, as logs often keep arguments and tools.

    Raises:
      InputError: If it is text that is not JSON. The message calls it `what`.
    """
    try:
        return parse_json(value) if isinstance(value, str) else value
    except ValueError as error:
        raise InputError(f"{what} is text but not valid JSON ({error})") from error


def tidy_fields(value: dict[str, Any]) -> dict[str, Any]:
    """An object's fields under lower-case names, less those that are null."""
    return {key.strip().lower(): item for key, item in value.items() if item is not None}


def role_name(given: Any) -> str:
    """A role as it was meant, whatever its case, width of letters or final full stop."""
    return unicodedata.normalize("NFKC", str(given)).strip().lower().removesuffix(".")


def chat_message(message: Any) -> Message:
    """Checks an OpenAI chat message, and puts it in the form that chat templates take.

    Content becomes one string, and each call's arguments are parsed. The older `function_call` and
    the roles "function" and "developer" take today's forms. Of the other fields, `name`,
    `tool_call_id` and a system message's `tools` are kept.

    >>> chat_message({"role": "User", "content": [{"type": "text", "text": "Hi"}]})
    {'role': 'user', 'content': 'Hi'}

    Raises:
      InputError: For an unknown role, content that is not text, or a malformed call.
    """
    if not isinstance(message, dict):
        raise InputError("each message must be an object with a role and content")
    role = role_name(message.get("role"))
    if (role := _OTHER_ROLES.get(role, role)) not in _ROLES:
        raise InputError(f"a message has the role {role!r}, not one of {', '.join(_ROLES)}")
    calls = [_call(call) for call in _given_calls(message)]
    kept = ("name", "tool_call_id", "tools") if role == "system" else ("name", "tool_call_id")
    content = message.get("content")
    if role == "tool":
        content = result_text(_given_result(message))
    elif isinstance(content, list):
        content = text_of(content)
    if not content and message.get("refusal"):
        content = message["refusal"]
    if not isinstance(content, str) and not (content is None and (calls or message.get("tools"))):
        raise InputError(f"a {role} message has no text content")
    for field, value in message.items():
        if _TELLING_FIELD.search(field) and value and field not in (*_READ_FIELDS, *kept):
            leave_out(f"a message's {field!r}")
    tidy: Message = {"role": role, "content": content or ""}
    tidy |= {key: message[key] for key in kept if message.get(key)}
    if role == "tool" and message.get("tool_name"):  # Ollama's spelling.
        tidy.setdefault("name", message["tool_name"])
    if calls:
        tidy["tool_calls"] = calls
    return tidy


def text_of(parts: list[Any]) -> str:
    """The text of a message's content parts, one to a line.

    Raises:
      InputError: For a part that is not text, such as an image. The message gives its type.
    """
    return "\n".join(map(_part_text, parts))


def result_text(result: Any) -> str:
    """A tool's result as text. It may be text, content parts, an MCP result, or other JSON."""
    if result is None or isinstance(result, str):
        return result or ""
    if isinstance(result, list) and result and all(map(_is_part, result)):
        return text_of(result)
    parts = result.get("content") if isinstance(result, dict) else None
    if isinstance(parts, list) and all(map(_is_part, parts)) and set(result) <= _MCP_RESULT:
        return as_error(text_of(parts)) if result.get("isError") else text_of(parts)
    return json.dumps(result, ensure_ascii=False)


def as_error(result: str) -> str:
    """A failed call's result, which says so in words since chat templates have no flag for it."""
    return result if result.lower().startswith("error") else f"Error: {result}"


def _is_part(value: Any) -> bool:
    """Tells a content part from a record that a tool returned."""
    if not isinstance(value, dict):
        return False
    if isinstance(value.get("text"), str):
        return set(value) <= _TEXT_PART
    return str(value.get("type")) in _PART_TYPES and not _PART_BODIES.isdisjoint(value)


def _part_text(part: Any) -> str:
    if isinstance(part, str):
        return part
    if not isinstance(part, dict):
        raise InputError(f"a message has content other than text: {str(part)[:80]}")
    kind = part.get("type") or next(iter(part), "nothing")
    if isinstance(text := part.get("refusal" if kind == "refusal" else "text"), str):
        return text
    if kind == "resource":  # MCP's embedded file.
        return _part_text({"type": kind + " without text"} | part.get("resource", {}))
    source, body = part.get("source"), None
    if kind == "search_result":
        body = [source, *part.get("content", ())]
    elif kind == "document" and isinstance(source, dict) and source.get("type") == "text":
        body = [source.get("data")]
    if body is None:
        raise InputError(
            f"a message has content other than text, of the type {kind!r}, and prompts here hold "
            "only text. Describe it in words, or leave the conversation out"
        )
    return text_of([piece for piece in (part.get("title"), part.get("context"), *body) if piece])


def _named(value: Any, what: str) -> dict[str, Any]:
    """A tool or a call, out of any wrapper."""
    inner = value.get("function", value.get("custom", value)) if isinstance(value, dict) else None
    if not isinstance(inner, dict) or not isinstance(inner.get("name"), str):
        raise InputError(f"{what} must be an object with a name, not {str(value)[:80]}")
    return inner


def _given_result(message: Message) -> Any:
    if field := next((key for key in _RESULT_FIELDS if message.get(key) is not None), None):
        return message[field]
    known = ("role", "name", "id", "weight", *_RESULT_FIELDS, *_READ_FIELDS)
    if "content" not in message and (others := [key for key in message if key not in known]):
        raise InputError(f"a tool message has {others[0]!r}. Put its result under 'content'")
    return None


def _given_calls(message: Message) -> list[Any]:
    calls = decoded(message.get("tool_calls") or [], "`tool_calls`")
    calls = [*calls] if isinstance(calls, list | tuple) else [calls]
    if older := decoded(message.get("function_call") or None, "`function_call`"):
        # Some logs give one call in both forms.
        names = [_named(call, "a tool call")["name"] for call in calls]
        calls += [] if _named(older, "a tool call")["name"] in names else [older]
    return calls


def _call(call: Any) -> dict[str, Any]:
    function = _named(call, "a tool call")
    if call.get("type") == "custom":
        arguments = {"input": function.get("input", "")}
    else:
        places = (place.get(key) for place in (function, call) for key in _ARGUMENT_FIELDS)
        given: Any = next(filter(None, places), {})
        if not given and (others := [k for k, v in function.items() if v and isinstance(v, dict)]):
            leave_out(f"a call's {others[0]!r}. If those are its arguments, name them 'arguments'")
        arguments = decoded(given, "a tool call's `arguments`")
    parsed = {"type": "function", "function": {"name": function["name"], "arguments": arguments}}
    return parsed | ({"id": call["id"]} if "id" in call else {})
