"""The items of OpenAI's Responses API, in which a call and a result are not messages."""

from typing import Any

from sakiko_jax.chat.messages import Message, as_error, leave_out
from sakiko_jax.errors import InputError

# OpenAI runs these tools itself, and a log holds neither their schemas nor what the model was told.
_HOSTED = ("web_search_call", "file_search_call", "code_interpreter_call", "mcp_list_tools")


def is_item(item: dict[str, Any]) -> bool:
    """Whether this is an item of any type but a message."""
    kind = str(item.get("type") or "message")
    return kind != "message" and ("role" not in item or kind.endswith(("_call", "_call_output")))


def add_item(messages: list[Message], item: dict[str, Any]) -> None:
    """Adds an `item` to the end of `messages`. A call joins the assistant's turn.

    Raises:
      InputError: For a type of item that no chat message can express.
    """
    kind, call_id = item["type"], item.get("call_id")
    if kind == "function_call":
        _add_call(messages, item, call_id, item.get("arguments"))
    elif kind == "custom_tool_call":
        _add_call(messages, item, call_id, {"input": item.get("input", "")})
    elif kind in ("function_call_output", "custom_tool_call_output"):
        messages.append({"role": "tool", "content": item.get("output"), "tool_call_id": call_id})
    elif kind == "mcp_call":
        _add_call(messages, item, item.get("id"), item.get("arguments"))
        result = as_error(str(item["error"])) if item.get("error") else item.get("output")
        messages.append({"role": "tool", "content": result, "tool_call_id": item.get("id")})
    elif kind == "reasoning":
        leave_out("the model's reasoning")
    elif kind in _HOSTED:
        leave_out(f"an item of the type {kind!r}, whose tool the provider runs")
    else:
        raise InputError(
            f"it has an item of the unknown type {kind!r}. Write it as a message, a function_call "
            "or a function_call_output, or leave the conversation out"
        )


def _add_call(messages: list[Message], item: dict[str, Any], call_id: Any, arguments: Any) -> None:
    if not messages or messages[-1].get("role") != "assistant":
        messages.append({"role": "assistant", "content": ""})
    call = {"id": call_id, "function": {"name": item["name"], "arguments": arguments}}
    messages[-1]["tool_calls"] = [*messages[-1].get("tool_calls", ()), call]
