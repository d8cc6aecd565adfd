"""Reads an agent's log: labelled rows, a partly labelled log, or plain good conversations."""

import collections
import dataclasses
import hashlib
import itertools
import json
import os
import warnings
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

from sakiko_jax.chat import candidates, sizes
from sakiko_jax.chat.actions import UNPARSED, message_action
from sakiko_jax.chat.conversations import Conversation, read_record
from sakiko_jax.chat.messages import Message
from sakiko_jax.data import decisions
from sakiko_jax.data.decisions import Decision
from sakiko_jax.errors import InputError

ActionOf = Callable[[Message, Collection[str]], str]
"""From an assistant message and the names of the tools on offer to the action that it takes."""


@dataclasses.dataclass(frozen=True)
class AgentLog:
    """The decisions of a log, in the order of the file.

    Attributes:
      labelled: The rows that have a gold action.
      unlabelled: The rows that are set aside because they have none. Their `gold` is "". In good
        conversations, these are the lines with no assistant turn.
      skipped_greetings: In good conversations, the assistant turns before any user turn. They
        answer no request, so they stay in the history and are not rows. In a partly labelled log,
        the unlabelled lines that hold nothing else.
      skipped_unparsed: In good conversations, the assistant turns that take no action that can be
        read, such as a call to a tool that is not listed. They too stay in the history.
      skipped_history: In good conversations, the turns of `Conversation.history`.
      is_good_conversations: Whether no line has a label, so that every turn is taken to be right.
    """

    labelled: list[Decision]
    unlabelled: list[Decision]
    skipped_greetings: int = 0
    skipped_unparsed: int = 0
    skipped_history: int = 0
    is_good_conversations: bool = False

    def left_out(self) -> dict[str, int]:
        """How many of the assistant's turns are not rows, by the reason."""
        return {
            "assistant turns before any request": self.skipped_greetings,
            "assistant turns whose action cannot be read": self.skipped_unparsed,
            "assistant turns of weight 0, or sent within a request": self.skipped_history,
        }


class _Line(NamedTuple):
    """One record, as a row with all its messages and as it was read."""

    row: Decision
    conversation: Conversation

    def action(self, start: int, reply: Message, action_of: ActionOf) -> str:
        """Of the assistant's turn that begins with the message `start`."""
        if self.conversation.makes_no_call and start == len(self.row.messages) - 1:
            return candidates.ANSWER
        return action_of(reply, self.row.tool_names)

    def is_history(self, start: int) -> bool:
        """Whether no message of the turn that begins at `start` is an example."""
        messages, history = self.row.messages, self.conversation.history
        while start in history and messages[start]["role"] == "assistant":
            start += 1
        return start == len(messages) or messages[start]["role"] != "assistant"


def read_agent_log(path: str | os.PathLike, action_of: ActionOf) -> AgentLog:
    """Reads a file of conversations, one a line, in any format that docs/data.md lists.

    If any line has a `gold` or a `gold_reply`, each line is one row, and a final assistant turn is
    what the agent replied. Otherwise the lines are good conversations: each assistant turn is a
    row, and is its own gold reply. Lines with no `group` that repeat or continue one another are
    given the same one, so that a conversation stays in one split.

    Args:
      path: The file.
      action_of: Gives the action of an assistant message, or "unparsed".

    Returns:
      The rows. Gold actions are as the file spells them, and are not checked.

    Raises:
      InputError: For a malformed line, a repeated id, too many rows, or a file with nothing to
        learn from. The message names the file, the line and the cause.
    """
    lines = decisions.parse_rows(path, decisions.records(path), _parse_line)
    return _log_of(path, lines, action_of)


def read_labelled(path: str | os.PathLike) -> list[Decision]:
    """Reads the rows of an audit or a sweep, which set none aside for want of a label.

    If any line has a `gold`, each must have one, and is one row. Otherwise the file is read as
    `read_agent_log` reads it, with the standard actions, and a warning counts what gives no row.

    Raises:
      InputError: As `read_agent_log` does, or if only some lines have a `gold`.
    """

    def parse(value: dict[str, Any], number: int, origin: str) -> _Line:
        conversation = read_record(value)
        if not str(conversation.fields.get("gold", "")).strip():
            return _line(conversation, number, origin)
        if not conversation.request:
            raise InputError("the messages must end just before the assistant's turn, or with it")
        return _Line(decisions.as_decision(conversation, number, origin), conversation)

    lines = decisions.parse_rows(path, decisions.records(path), parse)
    if labels := {line.row.gold for line in lines} - {""}:
        if bare := next((line.row for line in lines if not line.row.gold), None):
            raise InputError(f"{bare.origin}: the field 'gold' is missing, and other rows have it.")
        decisions.check_unique(line.row for line in lines)
        names = _own_names(labels)
        return [_without_reply(line, names) for line in lines]
    log = _log_of(path, lines, message_action)
    left_out = log.left_out() | {"lines with no label and no reply": len(log.unlabelled)}
    if counts := [f"{reason}: {count:,}" for reason, count in left_out.items() if count]:
        warnings.warn(f"Some of {path} gives no row ({'; '.join(counts)}).", stacklevel=2)
    return [
        dataclasses.replace(row, logged=None) if row.logged == UNPARSED else row
        for row in log.labelled
    ]


def read_unlabelled(path: str | os.PathLike) -> list[Decision]:
    """Reads one row a line, less any final assistant turn, for a sweep that needs no labels.

    Returns:
      The rows, each with a `gold` of "-".

    Raises:
      InputError: For a malformed line, one with nothing to reply to, or a repeated id.
    """

    def parse(value: dict[str, Any], number: int, origin: str) -> Decision:
        conversation = read_record(value | {"gold": "-"})
        if not conversation.request:
            raise InputError("there is no message for the assistant to reply to")
        row = decisions.as_decision(conversation, number, origin)
        return dataclasses.replace(row, messages=conversation.request)

    rows = decisions.parse_rows(path, decisions.records(path), parse)
    decisions.check_unique(rows)
    return rows


def _own_names(labels: set[str]) -> dict[str, str]:
    """A file's name for each standard action that it has one for."""
    if labels <= set(candidates.STANDARD):
        return {action: action for action in candidates.STANDARD}
    names = {candidates.standard_name(name) or "": name for name in sorted(labels)}
    if candidates.snake_case(names.get(candidates.ANSWER, "")) in ("no_call", "no_tool"):
        return dict.fromkeys((candidates.ASK, candidates.REFUSE), names[candidates.ANSWER]) | names
    return names


def _without_reply(line: _Line, names: dict[str, str]) -> Decision:
    """A labelled row, whose final assistant turn becomes `logged` unless the line gives that."""
    messages, reply = _split_last_reply(line.row.messages)
    if reply is None:
        return line.row
    logged = line.row.logged or names.get(line.action(len(messages), reply, message_action))
    return dataclasses.replace(line.row, messages=messages, logged=logged)


def _log_of(path: str | os.PathLike, lines: list[_Line], action_of: ActionOf) -> AgentLog:
    decisions.check_unique(line.row for line in lines)
    grouped = _with_shared_groups([line.row for line in lines])
    lines = [line._replace(row=row) for line, row in zip(lines, grouped, strict=True)]
    if not any(row.gold or row.gold_reply for row in grouped):
        return _good_conversations(path, lines, action_of)
    rows = [_logged_row(line, action_of) for line in lines]
    unlabelled = [row for row in rows if not row.gold and row.messages]
    greetings = sum(not row.messages for row in rows)
    return AgentLog([row for row in rows if row.gold], unlabelled, greetings)


def _parse_line(value: dict[str, Any], number: int, origin: str) -> _Line:
    return _line(read_record(value), number, origin)


def _line(conversation: Conversation, number: int, origin: str) -> _Line:
    if not conversation.messages:
        raise InputError("'messages' is empty")
    return _Line(decisions.as_logged(conversation, number, origin), conversation)


def _split_last_reply(messages: list[Message]) -> tuple[list[Message], Message | None]:
    """The messages before a final assistant turn, and that turn; or all of them, and None."""
    if messages[-1]["role"] != "assistant":
        return messages, None
    *_, (start, reply) = _assistant_turns(messages)
    return messages[:start], reply


def _logged_row(source: _Line, action_of: ActionOf) -> Decision:
    """A line of a labelled file, less its logged reply, with the actions that its replies take."""
    line = source.row
    messages, reply = _split_last_reply(line.messages)
    logged = source.action(len(messages), reply, action_of) if reply else line.logged
    gold = line.gold
    if not gold and line.gold_reply:
        gold = action_of(line.gold_reply, line.tool_names)
        if gold == UNPARSED:
            raise InputError(
                f"{line.origin}: the row has no 'gold', and its 'gold_reply' takes no action that "
                "can be read. A call must be well formed and name one of the row's tools."
            )
    if gold and not messages:
        raise InputError(f"{line.origin}: there is no message for the assistant to reply to.")
    return dataclasses.replace(line, messages=messages, logged=logged, gold=gold)


def _joined(turn: list[Message]) -> Message:
    """Assistant messages in a row are one turn: some logs keep text and calls apart."""
    if len(turn) == 1:
        return turn[0]
    content = "\n".join(message["content"] for message in turn if message["content"])
    calls = [call for message in turn for call in message.get("tool_calls", ())]
    return {"role": "assistant", "content": content} | ({"tool_calls": calls} if calls else {})


def _assistant_turns(messages: list[Message]) -> Iterator[tuple[int, Message]]:
    """Each turn, after the number of messages before it."""
    start = 0
    for role, run in itertools.groupby(messages, key=lambda message: message["role"]):
        turn = list(run)
        if role == "assistant":
            yield start, _joined(turn)
        start += len(turn)


def _good_conversations(
    path: str | os.PathLike, lines: list[_Line], action_of: ActionOf
) -> AgentLog:
    totals = itertools.accumulate(line.conversation.history_size for line in lines)
    for source, total in zip(lines, totals, strict=True):
        if total > sizes.MAX_HISTORY:
            raise InputError(f"{source.row.origin}: {sizes.too_much_history()}.")
    rows: list[Decision] = []
    unanswered: list[Decision] = []
    greetings, history, unparsed = 0, 0, []
    for source in lines:
        group = source.row.group or _conversation_group(source.row)
        line = dataclasses.replace(source.row, group=group)
        roles = [message["role"] for message in line.messages]
        first_request = roles.index("user") if "user" in roles else len(roles)
        if "assistant" not in roles:
            unanswered.append(line)
        for number, (start, reply) in enumerate(_assistant_turns(line.messages), start=1):
            origin = f"{line.origin}, assistant turn {number}"
            if start < first_request:
                greetings += 1
            elif source.is_history(start):
                history += 1
            elif (gold := source.action(start, reply, action_of)) == UNPARSED:
                unparsed.append(origin)
            elif len(rows) == decisions.MAX_ROWS:
                raise InputError(
                    f"{origin}: the limit is {decisions.MAX_ROWS:,} rows, and each assistant turn "
                    "is one. Use fewer conversations."
                )
            else:
                row = dataclasses.replace(
                    line,
                    id=f"{line.id}#{number}",
                    messages=line.messages[:start],
                    gold=gold,
                    gold_reply=reply if reply["content"] or "tool_calls" in reply else None,
                    logged=None,
                    origin=origin,
                )
                rows.append(row)
    if not rows:
        raise _nothing_to_learn(path, unparsed)
    return AgentLog(rows, unanswered, greetings, len(unparsed), history, is_good_conversations=True)


def _nothing_to_learn(path: str | os.PathLike, unparsed: list[str]) -> InputError:
    if unparsed:
        return InputError(
            f"{unparsed[0]}: no row has a 'gold', and neither this turn nor any other takes an "
            "action that can be read. List the tools that are called under 'tools'."
        )
    return InputError(
        f"{path} has no labels and no assistant turns that answer a user. Give rows a 'gold' "
        "action, or give conversations that include the assistant's good replies."
    )


def _conversation_group(row: Decision) -> str:
    return f"conversation {row.id}"


def _with_shared_groups(rows: list[Decision]) -> list[Decision]:
    """Gives a group to each row without one that repeats, continues or is continued by another.

    It is the group of the first such relative that has one, and else a new one. Given groups stay.
    """
    if all(row.group for row in rows):
        return rows
    digests = [_prefix_digests(row) for row in rows]
    whole_rows = {prefixes[-1] for prefixes in digests}
    # A row's relatives all start with the same row: the shortest one that it starts with.
    families = collections.defaultdict(list)
    for index, prefixes in enumerate(digests):
        families[next(prefix for prefix in prefixes if prefix in whole_rows)].append(index)
    grouped = list(rows)
    for family in (family for family in families.values() if len(family) > 1):
        given = (rows[index].group for index in family if rows[index].group)
        group = next(given, _conversation_group(rows[family[0]]))
        for index in family:
            grouped[index] = dataclasses.replace(rows[index], group=rows[index].group or group)
    return grouped


def _prefix_digests(row: Decision) -> list[bytes]:
    """A digest of the tools with each prefix that holds a user turn; last, with all messages.

    A final reply is left out, since one request is no less a repeat for being answered otherwise.
    """
    running = hashlib.blake2b(_canonical(sorted(row.tools, key=_canonical)), digest_size=16)
    digests: list[bytes] = []
    for message in _split_last_reply(row.messages)[0]:
        running.update(_canonical(message))
        if digests or message["role"] == "user":
            digests.append(running.digest())
    return digests or [running.digest()]


def _canonical(value: object) -> bytes:
    return json.dumps(value, sort_keys=True).encode()
