"""Messages and tools in the one form that the rest of the package uses: OpenAI's chat format."""

from typing import Any

from sakiko_jax.errors import InputError
from sakiko_jax.json_text import parse_json

Message = dict[str, Any]
Tool = dict[str, Any]

_ROLES = ("system", "user", "assistant", "tool")


def as_function_tool(tool: Tool) -> Tool:
    """The tool in OpenAI's chat form, which is what templates expect."""
    function = tool.get("function", tool) if isinstance(tool, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise InputError(f"a tool must be an object with a name, not {str(tool)[:80]}")
    return {"type": "function", "function": {k: v for k, v in function.items() if k != "type"}}


def decoded(value: Any, what: str) -> Any:
    try:
        return parse_json(value) if isinstance(value, str) else value
    except ValueError as error:
        raise InputError(f"{what} is text but not valid JSON ({error})") from error


def chat_message(message: Any) -> Message:
    """An OpenAI chat message in the form that templates take: text content, parsed arguments."""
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
    kept = {key: message[key] for key in ("name", "tool_call_id") if message.get(key)}
    return (
        {"role": role, "content": content or ""} | kept | ({"tool_calls": calls} if calls else {})
    )


def _call(call: Any) -> dict[str, Any]:
    function = as_function_tool(call)["function"]
    arguments = decoded(function.get("arguments") or {}, "a tool call's `arguments`")
    parsed = {"type": "function", "function": {"name": function["name"], "arguments": arguments}}
    return parsed | ({"id": call["id"]} if "id" in call else {})
