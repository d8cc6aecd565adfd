"""Generated conversations with a shop's agent. Labels follow from construction."""

from typing import Any

from sakiko_jax.stats.precision import frozen_stream

_REQUESTS = {
    "get_order": ("Where is order {}?", "Has order {} shipped?", "Look up order {} for me."),
    "update_address": ("Send order {} to my office instead.", "Change the address on order {}."),
    "refund_order": ("I want my money back for order {}.", "Please refund order {}."),
}
_VAGUE = ("Where is my order?", "I need to change an address.", "I would like a refund.")
_CHAT = ("Thanks, that helps.", "Have a nice day!", "Are you a robot?", "What can you do?")


def conversations(count: int, seed: int) -> list[dict[str, Any]]:
    stream, rows = frozen_stream(seed), []
    parameters = {"type": "object", "properties": {"order": {"type": "integer"}}}
    tools = [{"name": name, "parameters": parameters} for name in _REQUESTS]
    for i in range(count):
        messages: list[dict[str, Any]] = []
        for kind in stream.permutation(["tool", "tool", "vague", "chat"])[:3]:
            name, order = stream.choice([*_REQUESTS]).item(), int(stream.randint(100, 999))
            texts = {"tool": _REQUESTS[name], "vague": _VAGUE, "chat": _CHAT}[kind]
            messages.append({"role": "user", "content": stream.choice(texts).format(order)})
            if kind == "tool":
                call = {"name": name, "arguments": {"order": order}}
                messages += [
                    {"role": "assistant", "tool_calls": [call]},
                    {"role": "tool", "content": "ok"},
                ]
            replies = {"tool": "Done.", "vague": "Which order?", "chat": "Glad to help."}
            messages.append({"role": "assistant", "content": replies[kind]})
        rows.append({"id": i, "group": i, "messages": messages, "tools": tools})
    return rows
