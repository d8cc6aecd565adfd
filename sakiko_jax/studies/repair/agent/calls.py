"""Whether a reply's tool call could be run, and whether its tools are new to the fix."""

from collections.abc import Sequence
from typing import Any

from sakiko_jax.chat.calls import attempts_call, parse_calls
from sakiko_jax.data.decisions import Decision
from sakiko_jax.runs.files import digest

CHECKS = ("well_formed", "gold_tool", "required_arguments")


def unseen_tools(test: Sequence[Decision], earlier: Sequence[Decision]) -> list[bool]:
    """For each test row, whether it offers a tool whose schema is in none of the earlier rows."""
    known = {digest(tool) for decision in earlier for tool in decision.tools}
    return [any(digest(tool) not in known for tool in decision.tools) for decision in test]


def check(decision: Decision, reply: str) -> dict[str, bool | None]:
    """Whether a row's reply "attempted" a call, and whether it passes each of `CHECKS`.

    "gold_tool" is None if the row has no gold call to compare with.
    """
    calls = parse_calls(reply, decision.tools) or []
    schemas = {tool["function"]["name"]: tool["function"] for tool in decision.tools}
    well_formed = bool(calls) and all(call["name"] in schemas for call in calls)
    wanted = {c["function"]["name"] for c in (decision.gold_reply or {}).get("tool_calls", ())}

    def is_complete(call: dict[str, Any]) -> bool:
        parameters = schemas[call["name"]].get("parameters")
        required = parameters.get("required") if isinstance(parameters, dict) else None
        names = required if isinstance(required, list) else []
        return all(call["arguments"].get(str(name)) not in (None, "") for name in names)

    return {
        "attempted": attempts_call(reply),
        "well_formed": well_formed,
        "gold_tool": (well_formed and calls[0]["name"] in wanted) if wanted else None,
        "required_arguments": well_formed and all(map(is_complete, calls)),
    }
