"""`Decision`, the row that most studies use, and how one is read from JSON.

docs/data.md describes the fields. The readers of other kinds of row share `parse_rows`, `label` and
`check_unique`.
"""

import dataclasses
import os
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from sakiko_jax.chat.messages import Message, Tool, as_function_tool, chat_message, decoded
from sakiko_jax.data.text import json_file, located_items, located_lines
from sakiko_jax.errors import InputError

T = TypeVar("T")
Reshape = Callable[[Any], dict[str, Any]]
"""From an object in another data set's schema to one with a `Decision`'s fields."""

MAX_ROWS = 1_000_000
_FIELDS = ("id", "messages", "tools", "gold", "logged", "candidates", "group", "metadata")
_OPTIONAL = ("id", "gold", "gold_reply", "logged", "group")  # In a log, blank means left out.


@dataclasses.dataclass(frozen=True)
class Decision:
    """A point at which an agent must choose an action, such as to call a tool or to ask first.

    Attributes:
      id: Unique within its data set.
      messages: The conversation before the agent's turn.
      tools: Those on offer, in OpenAI's wrapper.
      gold: The right action; empty in an unlabelled row of a log.
      candidates: For any action by name, the text of a reply that takes it, to be scored.
      group: Rows of one group, such as one conversation, stay in one split.
      metadata: Text, numbers and flags by which errors can be sliced.
      logged: The action that the agent really took, if known.
      origin: Where it was read, for error messages.
      gold_reply: An assistant message that takes the gold action, if known.
    """

    id: str
    messages: list[Message]
    tools: list[Tool]
    gold: str
    candidates: dict[str, str] = dataclasses.field(default_factory=dict)
    group: str | None = None
    metadata: dict[str, Any] = dataclasses.field(default_factory=dict)
    logged: str | None = None
    origin: str = ""
    gold_reply: Message | None = None

    @property
    def unit(self) -> str:
        """What is split and resampled whole: its group, or else the row itself."""
        return f"group {self.group}" if self.group else f"row {self.id}"

    @property
    def missing(self) -> list[str]:
        """The parameters whose values the user has yet to give, from metadata `missing`."""
        listed = self.metadata.get("missing")
        names = listed.split(",") if isinstance(listed, str) else []
        return [name.strip() for name in names if name.strip()]

    @property
    def tool_names(self) -> list[str]:
        """The names of the tools on offer, in their order."""
        return [tool["function"]["name"] for tool in self.tools]

    def content(self) -> dict[str, Any]:
        """Everything but where it was read.

        Stored plans hash this, so `gold_reply` is a key only in rows that have one.
        """
        reply = {"gold_reply": self.gold_reply} if self.gold_reply else {}
        return {name: getattr(self, name) for name in _FIELDS} | reply


def read_decisions(path: str | os.PathLike, reshape: Reshape = dict) -> list[Decision]:
    """Reads a JSON Lines file with one labelled decision a line.

    Args:
      path: The file.
      reshape: Is applied to each line's object first.

    Returns:
      The decisions, in the file's order.

    Raises:
      InputError: For a malformed row or a repeated id, with its line, or if there are no rows.
    """
    return parse_all(located_lines(path), reshape, path)


def parse_all(
    rows: Iterable[tuple[str, Any]], reshape: Reshape, path: str | os.PathLike = "The file"
) -> list[Decision]:
    """As `read_decisions`, for objects that have been read already.

    Args:
      rows: Each object after its origin, as from `text.located_items`.
      reshape: Is applied to each object first.
      path: The file, for the message if there are no rows.
    """

    def parse_row(value: Any, number: int, origin: str) -> Decision:
        return _parse_labelled(reshape(value), number, origin)

    decisions = parse_rows(path, rows, parse_row)
    check_unique(decisions)
    return decisions


def parse_rows(
    path: str | os.PathLike,
    rows: Iterable[tuple[str, Any]],
    parse_row: Callable[[Any, int, str], T],
) -> list[T]:
    """Parses rows of any kind, and turns whatever goes wrong into one message that names the row.

    Args:
      path: The file, for the message if there are no rows.
      rows: Each value after its origin, as from `text.located_lines`.
      parse_row: Is given a value, its number from 1, and its origin. It may simply index the
        value: a `KeyError` is reported as a missing field.

    Returns:
      What `parse_row` gave for each.

    Raises:
      InputError: For the first bad row, or if there are none or more than `MAX_ROWS`.
    """
    parsed = []
    for number, (origin, value) in enumerate(rows, start=1):
        if number > MAX_ROWS:
            raise InputError(f"{origin}: the limit is {MAX_ROWS:,} rows.")
        try:
            parsed.append(parse_row(value, number, origin))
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
    """Reads a JSON array of tools' schemas, and puts each in OpenAI's wrapper.

    Raises:
      InputError: If the file is no such array, or is empty.
    """
    if not isinstance(listed := json_file(path), list):
        raise InputError(f"{path} must hold a JSON array of tools.")
    rows = located_items(path, "tool", listed)
    return parse_rows(path, rows, lambda tool, *_: as_function_tool(tool))


def _tidy_fields(value: dict[str, Any]) -> dict[str, Any]:
    """A row's fields under lower-case names, less those that are null."""
    return {key.strip().lower(): item for key, item in value.items() if item is not None}


def _parse_labelled(value: dict[str, Any], default_id: int, origin: str) -> Decision:
    """One row. A text `gold_reply` is metadata here, as it is in the plans that are stored."""
    decision = _decision(_tidy_fields(value), ("messages", "gold"), default_id, origin)
    if not decision.messages or decision.messages[-1]["role"] == "assistant":
        raise InputError("the messages must end just before the assistant's turn")
    return decision


def parse_with_reply(value: dict[str, Any], default_id: int, origin: str) -> Decision:
    """Parses one line of a log, more freely than `read_decisions` does.

    Args:
      value: The line's object. Its messages may end with the assistant's turn.
      default_id: The id of a row that has none.
      origin: Where it was read.

    Returns:
      The row, with any `gold_reply` as an assistant message, and a `gold` of "" if it has none. A
      list under `missing` becomes metadata, with commas between its names.

    Raises:
      InputError: If a field is malformed, or `messages` is missing.
    """
    row = {
        name: item
        for name, item in _tidy_fields(value).items()
        if not (name in _OPTIONAL and _blank(item))
    }
    reply = _gold_message(row.pop("gold_reply")) if "gold_reply" in row else None
    decision = _decision(row, ("messages",), default_id, origin)
    metadata = decision.metadata
    if isinstance(
        missing := _typed(row, "metadata", dict).get("missing", row.get("missing")), list
    ):
        metadata = metadata | {"missing": _joined_names(missing)}
    return dataclasses.replace(decision, gold_reply=reply, metadata=metadata)


def _joined_names(missing: list[Any]) -> str:
    """Metadata holds no lists, so the names of missing parameters are kept as one text."""
    if not all(isinstance(name, str) for name in missing):
        raise InputError(f"'missing' must list the names of parameters, not {str(missing)[:80]}")
    return ",".join(name.strip() for name in missing)


def _blank(value: Any) -> bool:
    return isinstance(value, str) and not value.strip()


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
    candidates = {action.strip(): text for action, text in _typed(row, "candidates", dict).items()}
    for action, text in candidates.items():
        if not (isinstance(text, str) and text.strip()):
            raise InputError(f"the candidate for {action!r} must be text, and not empty")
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
    """An id or a label as stripped text, so that 7, 7.0 and " 7" are the same.

    Raises:
      InputError: If `value` is blank, or neither text nor a whole number. The message calls it
        `name`.
    """
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if not isinstance(value, str | int) or not str(value).strip():
        raise InputError(f"{name!r} must be text or a whole number, not {value!r}")
    return str(value).strip()


def check_unique(rows: Iterable[Any]) -> None:
    """Raises InputError if two rows share an id. They may be of any type with `id` and `origin`."""
    first_by_id: dict[str, Any] = {}
    for row in rows:
        if (earlier := first_by_id.setdefault(row.id, row)) is not row:
            raise InputError(
                f"{row.origin}: the id {row.id!r} is already used at {earlier.origin}."
            )
