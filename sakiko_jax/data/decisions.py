"""The decision record, and the user's own JSON Lines of them."""

import dataclasses
import os
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from sakiko_jax.chat.messages import Message, Tool, as_function_tool, chat_message, decoded
from sakiko_jax.data.text import json_file, located_lines
from sakiko_jax.errors import InputError

T = TypeVar("T")
Reshape = Callable[[Any], dict[str, Any]]

MAX_ROWS = 1_000_000
_FIELDS = ("id", "messages", "tools", "gold", "logged", "candidates", "group", "metadata")
_OPTIONAL = ("id", "gold", "gold_reply", "logged", "group")  # In a log, blank means left out.


@dataclasses.dataclass(frozen=True)
class Decision:
    """A point at which an agent must choose an action."""

    id: str
    messages: list[Message]
    tools: list[Tool]
    gold: str
    candidates: dict[str, str] = dataclasses.field(default_factory=dict)  # By action.
    group: str | None = None
    metadata: dict[str, Any] = dataclasses.field(default_factory=dict)
    logged: str | None = None  # The action that the agent really took.
    origin: str = ""  # Where it was read, for error messages.
    gold_reply: Message | None = None  # An assistant message that takes the gold action.

    @property
    def unit(self) -> str:
        """What is split and resampled whole: its group, or else the row itself."""
        return f"group {self.group}" if self.group else f"row {self.id}"

    @property
    def tool_names(self) -> list[str]:
        return [tool["function"]["name"] for tool in self.tools]

    def content(self) -> dict[str, Any]:
        """Everything but where it was read.

        Stored plans hash this, so `gold_reply` is a key only in rows that have one.
        """
        reply = {"gold_reply": self.gold_reply} if self.gold_reply else {}
        return {name: getattr(self, name) for name in _FIELDS} | reply


def read_decisions(path: str | os.PathLike, reshape: Reshape = dict) -> list[Decision]:
    """Reads JSON Lines. `reshape` puts each object of another schema into ours."""
    return parse_all(located_lines(path), reshape, path)


def parse_all(
    rows: Iterable[tuple[str, Any]], reshape: Reshape, path: str | os.PathLike = "The file"
) -> list[Decision]:
    decisions = parse_rows(path, rows, lambda value, *where: parse(reshape(value), *where))
    check_unique(decisions)
    return decisions


def parse_rows(
    path: str | os.PathLike, rows: Iterable[tuple[str, Any]], one: Callable[[Any, int, str], T]
) -> list[T]:
    """Each row comes after where it was read, which any error names. `one` also gets its number."""
    parsed = []
    for number, (origin, value) in enumerate(rows, start=1):
        if number > MAX_ROWS:
            raise InputError(f"{origin}: the limit is {MAX_ROWS:,} rows.")
        try:
            parsed.append(one(value, number, origin))
        except KeyError as error:
            raise InputError(f"{origin}: the field {error} is missing.") from error
        except InputError as error:
            raise InputError(f"{origin}: {error}.") from error
        except (TypeError, AttributeError, LookupError, ValueError) as error:
            raise InputError(f"{origin}: a field is not of the expected form ({error}).") from error
    if not parsed:
        raise InputError(f"{path} has no rows.")
    return parsed


def read_tools(path: str | os.PathLike) -> list[Tool]:
    """From a JSON array of schemas."""
    if not isinstance(listed := json_file(path), list):
        raise InputError(f"{path} must hold a JSON array of tools.")
    rows = ((f"{path}, tool {number}", tool) for number, tool in enumerate(listed, start=1))
    return parse_rows(path, rows, lambda tool, *_: as_function_tool(tool))


def _tidy_fields(value: dict[str, Any]) -> dict[str, Any]:
    """A row's fields under lower-case names, less those that are null."""
    return {key.strip().lower(): item for key, item in value.items() if item is not None}


def parse(value: dict[str, Any], default_id: int, origin: str) -> Decision:
    """One row. A text `gold_reply` is metadata here, as it is in the plans that are stored."""
    return _before_reply(_decision(_tidy_fields(value), ("messages", "gold"), default_id, origin))


def parse_with_reply(value: dict[str, Any], default_id: int, origin: str) -> Decision:
    """One line of a log, which `parse` reads more strictly.

    Args:
        value: The line's object. Its messages may end with the assistant's turn.
        default_id: The id of a row that has none.
        origin: Where it was read.

    Returns:
        The row, with any `gold_reply` as an assistant message, and a `gold` of "" if it has none.

    Raises:
        InputError: If a field is malformed, or `messages` is missing.
    """
    row = {k: v for k, v in _tidy_fields(value).items() if k not in _OPTIONAL or not _blank(v)}
    reply = _gold_message(row.pop("gold_reply")) if "gold_reply" in row else None
    return dataclasses.replace(_decision(row, ("messages",), default_id, origin), gold_reply=reply)


def _blank(value: Any) -> bool:
    return isinstance(value, str) and not value.strip()


def _before_reply(decision: Decision) -> Decision:
    if not decision.messages or decision.messages[-1]["role"] == "assistant":
        raise InputError("the messages must end just before the assistant's turn")
    return decision


def _decision(
    row: dict[str, Any], required: tuple[str, ...], default_id: int, origin: str
) -> Decision:
    for alias in {"function", "functions"} & set(row):  # BFCL's name, and OpenAI's older one.
        if not row.get("tools") and isinstance(row[alias], list):
            row["tools"] = row.pop(alias)
    if missing := [name for name in required if name not in row]:
        raise InputError(f"the field {missing[0]!r} is missing (found {', '.join(row) or 'none'})")
    messages = [chat_message(message) for message in _typed(row, "messages", list)]
    if row.get("system") and messages and messages[0]["role"] != "system":
        messages.insert(0, chat_message({"role": "system", "content": row.pop("system")}))
    candidates = {k.strip(): text for k, text in _typed(row, "candidates", dict).items()}
    if bad := [k for k, text in candidates.items() if not (isinstance(text, str) and text.strip())]:
        raise InputError(f"the candidate for {bad[0]!r} must be text, and not empty")
    extras = {key: item for key, item in row.items() if key not in _FIELDS}
    metadata = extras | _typed(row, "metadata", dict)
    return Decision(
        id=label(row.get("id", default_id), "id"),
        messages=messages,
        tools=[as_function_tool(decoded(t, "a tool")) for t in _typed(row, "tools", list)],
        gold=label(row["gold"], "gold") if "gold" in row else "",
        candidates=candidates,
        group=label(row["group"], "group") if row.get("group", "") != "" else None,
        metadata={k: v for k, v in metadata.items() if isinstance(v, str | int | float)},
        logged=label(row["logged"], "logged") if row.get("logged", "") != "" else None,
        origin=origin,
    )


def _gold_message(reply: Any) -> Message:
    if isinstance(reply, str):
        return {"role": "assistant", "content": reply}
    rule = "'gold_reply' must be text, or an assistant message with content or tool_calls"
    if not isinstance(reply, dict):
        raise InputError(f"{rule}, not {str(reply)[:80]}")
    try:
        message = chat_message({"role": "assistant"} | reply)
    except InputError as error:
        raise InputError(f"{rule}, but {error}") from error
    if message["role"] != "assistant":
        raise InputError(f"{rule}, but its role is {message['role']!r}")
    if not (message["content"].strip() or message.get("tool_calls")):
        raise InputError(f"{rule}, but it is empty")
    return message


def _typed(row: dict[str, Any], name: str, kind: type) -> Any:
    value = row.get(name, kind())
    if not isinstance(value, kind):
        raise InputError(f"{name!r} must be a JSON {'array' if kind is list else 'object'}")
    return value


def label(value: Any, name: str) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, str | int) or not str(value).strip():
        raise InputError(f"{name!r} must be text or a whole number, not {value!r}")
    return str(value).strip()


def check_unique(decisions: Iterable[Any]) -> None:
    """Of any rows with an id and an origin."""
    first: dict[str, Any] = {}
    for decision in decisions:
        if (earlier := first.setdefault(decision.id, decision)) is not decision:
            raise InputError(
                f"{decision.origin}: the id {decision.id!r} is already used at {earlier.origin}."
            )
