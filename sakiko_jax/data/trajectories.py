"""Agent logs as decision rows: one for each assistant turn, with its context cut just before."""

import ast
import dataclasses
import functools
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from sakiko_jax.chat.messages import Message, Tool, as_function_tool, chat_message
from sakiko_jax.data.decisions import check_unique, label, parse_rows
from sakiko_jax.data.splits import shuffle_key
from sakiko_jax.data.text import json_file, json_lines, located_lines, read_text
from sakiko_jax.errors import InputError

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
_NO_RESULT, _NO_CALL, _NEW_TOOLS = (
    "Done.",
    "I cannot do that yet.",
    "You have more tools now. Go on.",
)


@dataclasses.dataclass(frozen=True)
class Turn:
    context: list[Message]
    tools: list[Tool]
    calls: tuple[str, ...]  # The tools that the next action uses.
    actual: bool | None = None  # Whether the audited model made a call here, if the log says.


@dataclasses.dataclass(frozen=True)
class Trajectory:
    id: str
    group: str
    turns: list[Turn]
    origin: str


def read_trajectories(path: str | os.PathLike, tools: Sequence[Tool] = ()) -> list[Trajectory]:
    """From JSON Lines or a JSON array. `tools` is for trajectories that list none."""
    return parse_trajectories(path, _rows(path), tools)


def parse_trajectories(
    path: str | os.PathLike, rows: Iterable[tuple[str, Any]], tools: Sequence[Tool] = ()
) -> list[Trajectory]:
    def parse(row: dict[str, Any], number: int, origin: str) -> Trajectory:
        name, group = row.get("id", number), row.get("group", row.get("task_id"))
        if "involved_classes" in row:  # The three BFCL files are variants of the same scenarios.
            turns, group = _bfcl(row, *bfcl_files()), name.rpartition("_")[2]
        elif "responses_create_params" in row or "input" in row:
            turns = _responses(row, tools)
        elif "traj" in row or "messages" in row:
            turns = _chat(row.get("traj") or row["messages"], row.get("tools") or tools)
        else:
            raise InputError(f"it has no `messages`, `traj` or `input` (found {', '.join(row)})")
        if not turns:
            raise InputError("it has no assistant turn that follows another message")
        if group is None:  # Several rows may be cut from one conversation.
            asked = next((m for m in turns[0].context if m["role"] == "user"), name)
            group = shuffle_key(0, json.dumps(asked)).hex()[:16]
        return Trajectory(label(name, "id"), label(group, "group"), turns, origin)

    bfcl_files = functools.cache(functools.partial(_bfcl_files, Path(path).expanduser()))
    found = parse_rows(path, rows, parse)
    check_unique(found)
    return found


def _rows(path: str | os.PathLike) -> Iterator[tuple[str, Any]]:
    if not read_text(path, 4096).lstrip().startswith("["):
        return located_lines(path)
    return ((f"{path}, trajectory {n}", row) for n, row in enumerate(json_file(path), start=1))


def _chat(given: Any, tools: Sequence[Tool]) -> list[Turn]:
    if not isinstance(given, list):
        raise InputError("the messages must be a JSON array")
    messages, functions = [chat_message(m) for m in given], [as_function_tool(t) for t in tools]
    turns = []
    for i, message in enumerate(messages):
        if i and message["role"] == "assistant":
            if (actual := given[i].get("actual")) not in (None, True, False):
                raise InputError(f"`actual` must be true or false, not {actual!r}")
            calls = tuple(call["function"]["name"] for call in message.get("tool_calls", ()))
            turns.append(Turn(messages[:i], functions, calls, actual))
    return turns


def _responses(row: dict[str, Any], tools: Sequence[Tool]) -> list[Turn]:
    """With an `expected_action`, only that decision is a row: the earlier ones are not gold."""
    request, expected = row.get("responses_create_params", row), row.get("expected_action")
    items = request["input"]
    items = [{"role": "user", "content": items}] if isinstance(items, str) else list(items)
    if request.get("instructions"):
        items.insert(0, {"role": "system", "content": request["instructions"]})
    messages: list[dict[str, Any]] = []
    for item in items:
        _add_item(messages, item)
    if expected:
        last: list[dict[str, Any]] = []
        _add_item(last, {"role": "assistant", "content": ""} | expected)
        messages += last
    functions = [
        t for t in request.get("tools") or tools if t.get("type", "function") == "function"
    ]
    return _chat(messages, functions)[-1 if expected else 0 :]


def _add_item(messages: list[dict[str, Any]], item: dict[str, Any]) -> None:
    kind = item.get("type") or "message"
    if kind == "message":
        messages.append({"role": item["role"], "content": item["content"]})
    elif kind == "function_call":
        if not messages or messages[-1]["role"] != "assistant":
            messages.append({"role": "assistant", "content": ""})
        function = {"name": item["name"], "arguments": item.get("arguments")}
        messages[-1].setdefault("tool_calls", []).append(
            {"id": item.get("call_id"), "function": function}
        )
    elif kind == "function_call_output":
        messages.append(
            {"role": "tool", "content": item["output"], "tool_call_id": item.get("call_id")}
        )
    elif kind != "reasoning":
        raise InputError(f"it has an item of the unknown type {kind!r}")


def _bfcl_files(file: Path) -> tuple[dict[str, list], Path]:
    answers = json_lines(file.parent / "possible_answer" / file.name)
    return {
        row["id"]: row["ground_truth"] for _, row in answers
    }, file.parent / "multi_turn_func_doc"


def _bfcl(row: dict[str, Any], answers: dict[str, list], folder: Path) -> list[Turn]:
    """One row for each user turn. Earlier turns are played with their gold calls."""
    schemas = {
        tool["name"]: as_function_tool({k: v for k, v in tool.items() if k != "response"})
        for name in sorted(row["involved_classes"])
        for _, tool in json_lines(folder / f"{_BFCL_TOOLS[name]}.json")
    }
    withheld = {
        name: int(t) for t, names in row.get("missed_function", {}).items() for name in names
    }
    excluded, turns = set(row.get("excluded_function", ())), []
    messages: list[Message] = []
    for t, (asked, gold) in enumerate(zip(row["question"], answers[row["id"]], strict=True)):
        messages += map(chat_message, asked or [{"role": "user", "content": _NEW_TOOLS}])
        offered = [
            x for name, x in schemas.items() if withheld.get(name, 0) <= t and name not in excluded
        ]
        calls = [_bfcl_call(text, schemas) for text in gold]
        turns.append(Turn(list(messages), offered, tuple(call["name"] for call in calls)))
        reply = {"role": "assistant", "content": "" if calls else _NO_CALL, "tool_calls": calls}
        messages += map(
            chat_message, [reply, *[{"role": "tool", "content": _NO_RESULT}] * len(calls)]
        )
    return turns


def _bfcl_call(text: str, schemas: dict[str, Tool]) -> dict[str, Any]:
    try:
        call: Any = ast.parse(text, mode="eval").body
    except SyntaxError as error:
        raise InputError(f"the answer {text!r} is not a call") from error
    names = schemas[call.func.id]["function"]["parameters"]["properties"]
    nodes = dict(zip(names, call.args, strict=False)) | {k.arg: k.value for k in call.keywords}
    return {"name": call.func.id, "arguments": {k: ast.literal_eval(v) for k, v in nodes.items()}}
