"""Whole conversations with tool calls, cut just before each of the assistant's turns.

It reads every format of `chat.conversations`, and BFCL's multi-turn files.
"""

import ast
import dataclasses
import functools
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from sakiko_jax.chat import sizes
from sakiko_jax.chat.conversations import Conversation, read_record
from sakiko_jax.chat.messages import Message, Tool, as_function_tool, chat_message
from sakiko_jax.data.decisions import Decision, check_unique, label, parse_rows, records
from sakiko_jax.data.splits import group_name
from sakiko_jax.data.text import json_lines
from sakiko_jax.errors import InputError
from sakiko_jax.home import user_path

_BFCL_TOOLS = {
    "GorillaFileSystem": "gorilla_file_system",
    "MathAPI": "math_api",
    "MessageAPI": "message_api",
    "TicketAPI": "ticket_api",
    "TradingBot": "trading_bot",
    "TravelAPI": "travel_booking",
    "TwitterAPI": "posting_api",
    "VehicleControlAPI": "vehicle_control",
}
# BFCL stores no tool results, no replies, and no words for the turn that brings a withheld tool.
_NO_RESULT = "Done."
_NO_CALL = "I cannot do that yet."
_NEW_TOOLS = "You have more tools now. Go on."


@dataclasses.dataclass(frozen=True)
class Turn:
    """A point at which the assistant acts.

    Attributes:
      context: The messages before it.
      tools: Those on offer.
      calls: The names of the tools that the log calls here; empty if it only replies.
      actual: Whether the audited model made a call here, if the log says.
    """

    context: list[Message]
    tools: list[Tool]
    calls: tuple[str, ...]
    actual: bool | None = None


@dataclasses.dataclass(frozen=True)
class Trajectory:
    """One conversation.

    Attributes:
      id: Unique within its file.
      group: Trajectories of one task, or else with one first user message, stay in one split.
      turns: At least one, in order.
      origin: Where it was read, for error messages.
    """

    id: str
    group: str
    turns: list[Turn]
    origin: str


def read_trajectories(path: str | os.PathLike, tools: Sequence[Tool] = ()) -> list[Trajectory]:
    """Reads a file with one trajectory an item.

    Args:
      path: JSON Lines, a JSON array or Parquet.
      tools: For the trajectories that list none.

    Returns:
      The trajectories, in the file's order.

    Raises:
      InputError: For a malformed item, one with no assistant turn, or a repeated id.
    """
    return parse_trajectories(path, records(path), tools)


def parse_trajectories(
    path: str | os.PathLike, rows: Iterable[tuple[str, Any]], tools: Sequence[Tool] = ()
) -> list[Trajectory]:
    """As `read_trajectories`, for items that have been read already.

    Args:
      path: Their file. BFCL's answers and tools are looked for beside it.
      rows: Each item after its origin, as from `text.located_lines`.
      tools: For the trajectories that list none.
    """
    bfcl_files = functools.cache(functools.partial(_bfcl_files, user_path(path)))
    history = 0

    def parse(row: dict[str, Any], number: int, origin: str) -> Trajectory:
        nonlocal history
        if "involved_classes" in row:  # The three BFCL files are variants of the same scenarios.
            name = row["id"]
            turns, group = _bfcl_turns(row, *bfcl_files()), name.rpartition("_")[2]
        else:
            conversation = read_record(row)
            if (history := history + conversation.history_size) > sizes.MAX_HISTORY:
                raise InputError(sizes.too_much_history())
            turns, fields = _turns(conversation, tools), conversation.fields
            name, group = fields.get("id", number), fields.get("group", fields.get("task_id"))
        if not turns:
            raise InputError("it has no assistant turn that follows another message")
        if group is None:  # Several rows may be cut from one conversation.
            asked = next((m for m in turns[0].context if m["role"] == "user"), name)
            group = group_name(json.dumps(asked))
        return Trajectory(label(name, "id"), label(group, "group"), turns, origin)

    trajectories = parse_rows(path, rows, parse)
    check_unique(trajectories)
    return trajectories


def from_decisions(decisions: Iterable[Decision]) -> list[Trajectory]:
    """A benchmark's decisions as trajectories, one for each group. Each needs its `gold_reply`."""
    by_unit: dict[str, list[Decision]] = {}
    for decision in decisions:
        by_unit.setdefault(decision.group or decision.id, []).append(decision)
    return [
        Trajectory(
            name,
            name,
            [Turn(row.messages, row.tools, _called(row.gold_reply or {})) for row in rows],
            rows[0].origin or name,
        )
        for name, rows in by_unit.items()
    ]


def _called(message: Message) -> tuple[str, ...]:
    return tuple(call["function"]["name"] for call in message.get("tool_calls", ()))


def _turns(conversation: Conversation, tools: Sequence[Tool]) -> list[Turn]:
    messages = conversation.messages
    offered = conversation.tools or [*map(as_function_tool, tools)]
    turns = []
    for i, message in enumerate(messages):
        if i and message["role"] == "assistant" and i not in conversation.history:
            if (actual := conversation.actual.get(i)) not in (None, True, False):
                raise InputError(f"`actual` must be true or false, not {actual!r}")
            turns.append(Turn(messages[:i], offered, _called(message), actual))
    return turns


def _bfcl_files(file: Path) -> tuple[dict[str, list], Path]:
    """The gold calls by id, and the folder of tools' schemas."""
    answers = json_lines(file.parent / "possible_answer" / file.name)
    gold_calls = {row["id"]: row["ground_truth"] for _, row in answers}
    return gold_calls, file.parent / "multi_turn_func_doc"


def _bfcl_turns(row: dict[str, Any], answers: dict[str, list], folder: Path) -> list[Turn]:
    """One row for each user turn. Earlier turns are played with their gold calls."""
    schemas = {
        tool["name"]: as_function_tool({k: v for k, v in tool.items() if k != "response"})
        for name in sorted(row["involved_classes"])
        for _, tool in json_lines(folder / f"{_BFCL_TOOLS[name]}.json")
    }
    first_offered_at = {
        name: int(turn) for turn, names in row.get("missed_function", {}).items() for name in names
    }
    excluded, turns = set(row.get("excluded_function", ())), []
    messages: list[Message] = []
    for turn, (asked, gold) in enumerate(zip(row["question"], answers[row["id"]], strict=True)):
        messages += map(chat_message, asked or [{"role": "user", "content": _NEW_TOOLS}])
        offered = [
            schema
            for name, schema in schemas.items()
            if first_offered_at.get(name, 0) <= turn and name not in excluded
        ]
        calls = [_bfcl_call(text, schemas) for text in gold]
        turns.append(Turn(list(messages), offered, tuple(call["name"] for call in calls)))
        reply = {"role": "assistant", "content": "" if calls else _NO_CALL, "tool_calls": calls}
        results = [{"role": "tool", "content": _NO_RESULT}] * len(calls)
        messages += map(chat_message, [reply, *results])
    return turns


def _bfcl_call(text: str, schemas: dict[str, Tool]) -> dict[str, Any]:
    try:
        call: Any = ast.parse(text, mode="eval").body
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise InputError(f"the answer {text!r} is not a call") from error
    names = schemas[call.func.id]["function"]["parameters"]["properties"]
    nodes = dict(zip(names, call.args, strict=False)) | {k.arg: k.value for k in call.keywords}
    return {"name": call.func.id, "arguments": {k: ast.literal_eval(v) for k, v in nodes.items()}}
