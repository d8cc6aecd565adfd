"""Reads an agent's log: labelled rows, a partly labelled log, or plain good conversations."""

import collections
import dataclasses
import hashlib
import itertools
import json
import os
from collections.abc import Callable, Collection, Iterator
from typing import Any

from sakiko_jax.chat.actions import UNPARSED
from sakiko_jax.chat.messages import Message
from sakiko_jax.data import decisions
from sakiko_jax.data.decisions import Decision
from sakiko_jax.data.text import located_lines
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
    """

    labelled: list[Decision]
    unlabelled: list[Decision]
    skipped_greetings: int = 0
    skipped_unparsed: int = 0


def read_agent_log(path: str | os.PathLike, action_of: ActionOf) -> AgentLog:
    """Reads a JSON Lines file of `messages` and `tools`, which docs/data.md describes.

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
    lines = decisions.parse_rows(path, located_lines(path), _parse_line)
    decisions.check_unique(lines)
    if not any(line.gold or line.gold_reply for line in lines):
        return _good_conversations(path, lines, action_of)
    rows = [_logged_row(line, action_of) for line in _with_shared_groups(lines)]
    unlabelled = [row for row in rows if not row.gold and row.messages]
    greetings = sum(not row.messages for row in rows)
    return AgentLog([row for row in rows if row.gold], unlabelled, greetings)


def _parse_line(value: dict[str, Any], number: int, origin: str) -> Decision:
    line = decisions.parse_with_reply(value, number, origin)
    if not line.messages:
        raise InputError("'messages' is empty")
    return line


def _split_last_reply(messages: list[Message]) -> tuple[list[Message], Message | None]:
    """The messages before a final assistant turn, and that turn; or all of them, and None."""
    if messages[-1]["role"] != "assistant":
        return messages, None
    *_, (start, reply) = _assistant_turns(messages)
    return messages[:start], reply


def _logged_row(line: Decision, action_of: ActionOf) -> Decision:
    """A line of a labelled file, less its logged reply, with the actions that its replies take."""
    messages, reply = _split_last_reply(line.messages)
    logged = action_of(reply, line.tool_names) if reply else line.logged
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
    path: str | os.PathLike, lines: list[Decision], action_of: ActionOf
) -> AgentLog:
    rows: list[Decision] = []
    unanswered: list[Decision] = []
    greetings, unparsed = 0, []
    for line in _with_shared_groups(lines):
        line = dataclasses.replace(line, group=line.group or _conversation_group(line))
        roles, names = [message["role"] for message in line.messages], line.tool_names
        first_request = roles.index("user") if "user" in roles else len(roles)
        if "assistant" not in roles:
            unanswered.append(line)
        for number, (start, reply) in enumerate(_assistant_turns(line.messages), start=1):
            origin = f"{line.origin}, assistant turn {number}"
            if start < first_request:
                greetings += 1
            elif (gold := action_of(reply, names)) == UNPARSED:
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
                    gold_reply=reply,
                    logged=None,
                    origin=origin,
                )
                rows.append(row)
    if not rows:
        raise _nothing_to_learn(path, unparsed)
    return AgentLog(rows, unanswered, greetings, len(unparsed))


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
