"""`Decision`, the row that most studies use, and how one is read from JSON.

docs/data.md describes the fields. The readers of other kinds of row share `parse_rows`, `label` and
`check_unique`.
"""

import dataclasses
import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from sakiko_jax.chat import sizes
from sakiko_jax.chat.conversations import Conversation, normalised, read_record, tool_list
from sakiko_jax.chat.messages import LeftOutWarning, Message, Tool, decoded, is_json
from sakiko_jax.data import text
from sakiko_jax.data.request_files import within_limits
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
    """Reads a file in which each record is a labelled decision, with no reply after it.

    Args:
      path: The file.
      reshape: Is applied to each record first.

    Returns:
      The decisions, in the file's order.

    Raises:
      InputError: For a malformed row or a repeated id, with its line, or if there are no rows.
    """
    return parse_all(records(path), reshape, path)


def records(path: str | os.PathLike) -> Iterator[tuple[str, dict[str, Any]]]:
    """As `text.located_records`, but first refuses a file that has more than `MAX_ROWS`."""
    return within_limits(path, MAX_ROWS, "rows")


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
        decision = as_decision(read_record(reshape(value)), number, origin, needs_gold=True)
        if not decision.messages or decision.messages[-1]["role"] == "assistant":
            raise InputError("the messages must end just before the assistant's turn")
        return decision

    decisions = parse_rows(path, rows, parse_row)
    check_unique(decisions)
    return decisions


def parse_rows(
    path: str | os.PathLike,
    rows: Iterable[tuple[str, Any]],
    parse_row: Callable[[Any, int, str], T],
) -> list[T]:
    """Parses rows of any kind, and turns whatever goes wrong into one message that names the row.

    Each kind of `LeftOutWarning` is given once, with the first row that has it and their number.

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
    origins: dict[tuple[type[Warning], str], list[str]] = {}
    with warnings.catch_warnings(record=True, action="always", category=LeftOutWarning) as caught:
        for number, (origin, value) in enumerate(rows, start=1):
            if number > MAX_ROWS:
                raise InputError(f"{origin}: the limit is {MAX_ROWS:,} rows.")
            parsed.append(_parsed(parse_row, value, number, origin))
            for kind in dict.fromkeys((each.category, str(each.message)) for each in caught):
                origins.setdefault(kind, []).append(origin)
            caught.clear()
    for (category, message), (first, *others) in origins.items():
        if category is LeftOutWarning:
            message = f"{first}{f' and {len(others):,} more' if others else ''}: {message}."
        warnings.warn(message, category, stacklevel=2)
    if not parsed:
        raise InputError(f"{path} has no rows.")
    return parsed


def _parsed(parse_row: Callable[[Any, int, str], T], value: Any, number: int, origin: str) -> T:
    try:
        return parse_row(value, number, origin)
    except KeyError as error:
        raise InputError(f"{origin}: the field {error} is missing.") from error
    except InputError as error:
        raise InputError(f"{origin}: {error}.") from error
    except (TypeError, AttributeError, LookupError, ValueError) as error:
        raise InputError(f"{origin}: a field is not of the expected form ({error}).") from error


def read_tools(path: str | os.PathLike) -> list[Tool]:
    """Reads a file of tools' schemas, or MCP's `tools/list` result, into OpenAI's wrapper.

    Raises:
      InputError: If the file holds anything else, no tool, or more than `chat.sizes` allows.
    """
    rows: Iterable[tuple[str, Any]] = within_limits(path, sizes.MAX_ITEMS, "tools")
    if text.ending(path) != ".parquet" and text.read_text(path, 4096).lstrip().startswith("["):
        rows = text.located_items(path, "tool", text.json_file(path))
    lists = parse_rows(path, rows, lambda value, *_: tool_list(value))
    if not (tools := [tool for listed in lists for tool in listed]):
        raise InputError(f"{path} has no tools.")
    return tools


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
    return as_logged(read_record(value), default_id, origin)


def as_logged(conversation: Conversation, default_id: int, origin: str) -> Decision:
    """As `parse_with_reply`, for a line that has been read already.

    Args:
      conversation: From `read_record`.
      default_id: The id of a row that has none.
      origin: Where it was read.
    """
    row = {
        name: item
        for name, item in conversation.fields.items()
        if not (name in _OPTIONAL and _blank(item))
    }
    reply = _gold_message(row.pop("gold_reply")) if "gold_reply" in row else None
    decision = as_decision(dataclasses.replace(conversation, fields=row), default_id, origin)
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


def as_decision(
    conversation: Conversation, default_id: int, origin: str, needs_gold: bool = False
) -> Decision:
    """A conversation with the labels in its record. A text `gold_reply` is metadata here.

    Args:
      conversation: From `read_record`. All its messages are kept.
      default_id: The id of a row that has none.
      origin: Where it was read.
      needs_gold: Whether to refuse a row with no `gold`. Otherwise its `gold` is "".

    Raises:
      InputError: If a field is malformed or missing.
    """
    row = conversation.fields
    if needs_gold and "gold" not in row:
        raise InputError("the field 'gold' is missing")
    candidates = {name.strip(): reply for name, reply in _typed(row, "candidates", dict).items()}
    for action, reply in candidates.items():
        if not (isinstance(reply, str) and reply.strip()):
            raise InputError(f"the candidate for {action!r} must be text, and not empty")
    extras = {key: item for key, item in row.items() if key not in _FIELDS}
    metadata = extras | _typed(row, "metadata", dict)
    return Decision(
        id=label(row.get("id", default_id), "id"),
        messages=conversation.messages,
        tools=conversation.tools,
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
        (message, *more), _ = normalised(
            [reply if "from" in reply else {"role": "assistant"} | reply]
        )
    except InputError as error:
        raise InputError(f"{rule}, but {error}") from error
    if more:
        raise InputError(f"{rule}, but it holds a tool's result")
    if message["role"] != "assistant":
        raise InputError(f"{rule}, but its role is {message['role']!r}")
    if not (message["content"].strip() or message.get("tool_calls")):
        raise InputError(f"{rule}, but it is empty")
    return message


def _typed(row: dict[str, Any], name: str, kind: type) -> Any:
    value = row.get(name, kind())
    if is_json(value):  # A column of Parquet often holds objects as text.
        value = decoded(value, repr(name))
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
