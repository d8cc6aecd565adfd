"""Generated conversations with a shop's agent. Labels follow from construction."""

from typing import Any

import numpy as np

from sakiko_jax.stats.precision import frozen_stream

_REQUESTS = {
    "get_order": ("Where is order {}?", "Has order {} shipped?", "Look up order {} for me."),
    "update_address": ("Send order {} to my office instead.", "Change the address on order {}."),
    "refund_order": ("I want my money back for order {}.", "Please refund order {}."),
}
_VAGUE = ("Where is my order?", "I need to change an address.", "I would like a refund.")
_CHAT = ("Thanks, that helps.", "Have a nice day!", "Are you a robot?", "What can you do?")
_REPLIES = {"tool": "Done.", "vague": "Which order?", "chat": "Glad to help."}


def conversations(count: int, seed: int) -> list[dict[str, Any]]:
    """So many logs in OpenAI's chat form. Each has three requests, and one or two need a tool."""
    stream, logs = frozen_stream(seed), []
    parameters = {"type": "object", "properties": {"order": {"type": "integer"}}}
    tools = [{"name": name, "parameters": parameters} for name in _REQUESTS]
    for i in range(count):
        kinds = stream.permutation(["tool", "tool", "vague", "chat"])[:3]
        messages = [message for kind in kinds for message in _exchange(kind, stream)]
        logs.append({"id": i, "group": i, "messages": messages, "tools": tools})
    return logs


def _exchange(kind: str, stream: np.random.RandomState) -> list[dict[str, Any]]:
    tool = stream.choice([*_REQUESTS]).item()
    order = int(stream.randint(100, 999))
    requests = {"tool": _REQUESTS[tool], "vague": _VAGUE, "chat": _CHAT}[kind]
    messages = [{"role": "user", "content": stream.choice(requests).format(order)}]
    if kind == "tool":
        call = {"name": tool, "arguments": {"order": order}}
        messages += [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": "ok"}]
    return [*messages, {"role": "assistant", "content": _REPLIES[kind]}]
