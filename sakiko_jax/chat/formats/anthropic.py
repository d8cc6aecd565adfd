"""Anthropic's content blocks, which hold calls and their results inside a message."""

import itertools
from typing import Any

from sakiko_jax.chat.messages import Message, as_error, leave_out, result_text

_REASONING = ("thinking", "redacted_thinking")
_LEFT_OUT = {
    "reasoning": "the model's reasoning",
    "hosted": "a call or a result of a tool that the provider runs",
}


def has_blocks(message: Message) -> bool:
    """Whether a message's content holds calls, results or reasoning."""
    content = message.get("content")
    return isinstance(content, list) and any(_kind(block) != "text" for block in content)


def messages_of(message: Message) -> list[Message]:
    """One such message as OpenAI's, in the order of its blocks. Each result is a message."""
    shared = {key: value for key, value in message.items() if key not in ("content", "tool_calls")}
    blocks = [block for block in message["content"] if _kind(block) not in _LEFT_OUT]
    for kind in sorted({*map(_kind, message["content"])} & _LEFT_OUT.keys()):
        leave_out(_LEFT_OUT[kind])
    messages: list[Message] = []
    for are_results, run in itertools.groupby(blocks, key=lambda block: _kind(block) == "result"):
        if are_results:
            messages += map(_result, run)
            continue
        parts = list(run)
        text = [block for block in parts if _kind(block) == "text"]
        calls = [block for block in parts if _kind(block) == "call"]
        # LangChain logs each call twice: as a block, and under `tool_calls`.
        messages.append(
            shared | {"content": text, "tool_calls": calls or message.get("tool_calls")}
        )
    return messages or [message | {"content": ""}]


def _kind(block: Any) -> str:
    name = str(block.get("type")) if isinstance(block, dict) else ""
    if name in ("tool_use", "mcp_tool_use"):
        return "call"
    if name in ("tool_result", "mcp_tool_result"):
        return "result"
    if name.endswith(("tool_use", "tool_result")):  # Such as `web_search_tool_result`.
        return "hosted"
    return "reasoning" if name in _REASONING else "text"


def _result(block: dict[str, Any]) -> Message:
    text = result_text(block.get("content"))
    content = as_error(text) if block.get("is_error") else text
    return {"role": "tool", "content": content, "tool_call_id": block.get("tool_use_id")}
