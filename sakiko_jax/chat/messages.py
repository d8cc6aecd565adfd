"""Messages and tools in the one form that the rest of the package uses: OpenAI's chat format."""

from typing import Any

from sakiko_jax.errors import InputError
from sakiko_jax.json_text import parse_json

Message = dict[str, Any]
Tool = dict[str, Any]

_ROLES = ("system", "user", "assistant", "tool")


def as_function_tool(tool: Tool) -> Tool:
    """A tool's JSON schema, bare or already wrapped, in OpenAI's wrapper, which templates expect.

    >>> as_function_tool({"name": "search"})
    {'type': 'function', 'function': {'name': 'search'}}

    Raises:
      InputError: If the tool is not an object with a name.
    """
    function = tool.get("function", tool) if isinstance(tool, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise InputError(f"a tool must be an object with a name, not {str(tool)[:80]}")
    return {"type": "function", "function": {k: v for k, v in function.items() if k != "type"}}


def decoded(value: Any, what: str) -> Any:
    """`value`, parsed if it is JSON text, as logs often keep arguments and tools.

    Raises:
      InputError: If it is text that is not JSON. The message calls it `what`.
    """
    try:
        return parse_json(value) if isinstance(value, str) else value
    except ValueError as error:
        raise InputError(f"{what} is text but not valid JSON ({error})") from error


def chat_message(message: Any) -> Message:
    """Checks an OpenAI chat message, and puts it in the form that chat templates take.

    Content becomes one string, each call's arguments are parsed, and the role "developer" becomes
    "system". Of the other fields, only `name` and `tool_call_id` are kept.

    >>> chat_message({"role": "User", "content": [{"type": "text", "text": "Hi"}]})
    {'role': 'user', 'content': 'Hi'}

    Raises:
      InputError: For an unknown role, content that is not text, or a malformed call.
    """
    if not isinstance(message, dict):
        raise InputError("each message must be an object with a role and content")
    role = str(message.get("role")).strip().lower().replace("developer", "system")
    if role not in _ROLES:
        raise InputError(f"a message has the role {role!r}, not one of {', '.join(_ROLES)}")
    calls = [_call(call) for call in message.get("tool_calls") or ()]
    content = message.get("content")
    if isinstance(content, list):
        if not all(isinstance(p, dict) and isinstance(p.get("text"), str) for p in content):
            raise InputError("a message has content other than text")
        content = "\n".join(part["text"] for part in content)
    if not isinstance(content, str) and not (calls and content is None):
        raise InputError(f"a {role} message has no text content")
    tidy: Message = {"role": role, "content": content or ""}
    tidy |= {key: message[key] for key in ("name", "tool_call_id") if message.get(key)}
    if calls:
        tidy["tool_calls"] = calls
    return tidy


def _call(call: Any) -> dict[str, Any]:
    function = as_function_tool(call)["function"]
    arguments = decoded(function.get("arguments") or {}, "a tool call's `arguments`")
    parsed = {"type": "function", "function": {"name": function["name"], "arguments": arguments}}
    return parsed | ({"id": call["id"]} if "id" in call else {})
