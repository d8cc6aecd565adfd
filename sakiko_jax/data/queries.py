"""Questions for an agent: PopQA, GSM8K, BIG-Bench Hard, and the user's own."""

import dataclasses
import os
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from sakiko_jax.chat import candidates
from sakiko_jax.chat.conversations import holds_conversation, read_record
from sakiko_jax.chat.messages import Message, Tool, leave_out, tidy_fields
from sakiko_jax.data.decisions import Reshape, check_unique, label, parse_rows, records
from sakiko_jax.data.tables import read_table
from sakiko_jax.data.text import ending, json_file, located_items
from sakiko_jax.errors import InputError
from sakiko_jax.home import user_path
from sakiko_jax.json_text import parse_json

NO_CALL = "none"


@dataclasses.dataclass(frozen=True)
class Query:
    """A question that an agent may answer by itself or with a tool.

    Attributes:
      id: Unique; that of a benchmark's row starts with the benchmark's name.
      text: As the user asks it.
      kind: The sort of question, in which the splits are balanced. By default, its source.
      answers: Any one of them is right. Empty if unknown.
      popularity: How well known its subject is, as PopQA gives it.
      gold: The tool that should be called, or "none"; None if unknown.
      origin: Where it was read, for error messages.
      messages: The whole request, if it is more than `text`, which is its last user turn.
      tools: Those that it offers, if it has its own.
    """

    id: str
    text: str
    kind: str
    answers: tuple[str, ...] = ()
    popularity: float | None = None
    gold: str | None = None
    origin: str = ""
    messages: tuple[Message, ...] = ()
    tools: tuple[Tool, ...] = ()

    def content(self) -> dict[str, Any]:
        """What a plan hashes. Stored plans have no `messages` or `tools`, so empty ones are cut."""
        fields = vars(self) | {"origin": ""}
        return {k: v for k, v in fields.items() if v or k not in ("messages", "tools")}


def read_queries(source: str, path: str | os.PathLike) -> list[Query]:
    """Reads questions from a local file.

    Args:
      source: The file's schema: "popqa", "gsm8k", "bbh", or "own" for records with a `query` or
        a conversation, and any of `id`, `kind`, `answers`, `popularity` and `gold`.
      path: The file. For "bbh" it may be a folder of tasks.

    Returns:
      The questions, in the file's order.

    Raises:
      InputError: For a malformed row or a repeated id, or if there are no rows.
    """
    readers: dict[str, tuple[Callable, Reshape]] = {
        "own": (records, dict),
        "gsm8k": (records, _gsm8k),
        "popqa": (_popqa_rows, _popqa),
        "bbh": (_bbh_rows, _bbh),
    }
    read_rows, reshape = readers[source]

    def parse_row(value: Any, number: int, origin: str) -> Query:
        if source == "own":
            return _own_query(value, number, origin)
        return _query(reshape(value), source, number, origin)

    queries = parse_rows(path, read_rows(path), parse_row)
    check_unique(queries)
    return queries


def _own_query(record: dict[str, Any], default_id: int, origin: str) -> Query:
    """With no `gold`, a conversation's final assistant turn says which tool is right."""
    fields = {name: value for name, value in tidy_fields(record).items() if value != ""}
    if "query" not in fields and isinstance(fields.get("question"), str):
        fields["query"] = fields.pop("question")
    if "group" in fields:
        warnings.warn(
            "The dial does not read `group`. Its splits and intervals take queries with different "
            "texts to be independent, so give it one query from each dialogue.",
            stacklevel=1,
        )
    if not holds_conversation(fields):
        if "system" in fields:
            leave_out("the field 'system'. If the model is to see it, give the query as messages")
        return _query(fields, "own", default_id, origin)
    conversation = read_record(fields)
    request, tools = conversation.request, conversation.tools
    if not (asked := [message["content"] for message in request if message["role"] == "user"]):
        raise InputError("the conversation has no user turn")
    query = _query(conversation.fields | {"query": asked[-1]}, "own", default_id, origin)
    reply = conversation.messages[len(request) :]
    called = [call["function"]["name"] for turn in reply for call in turn.get("tool_calls", ())]
    gold, names = query.gold, [tool["function"]["name"] for tool in tools]
    if gold is None and reply:
        gold = called[0] if called else NO_CALL
    elif gold and "query" not in fields and gold not in names:  # It may be an audit's action.
        if (action := candidates.standard_name(gold)) == candidates.CALL:
            gold = names[0] if len(names) == 1 else None
        elif action:
            gold = NO_CALL
    messages = tuple(request) if len(request) > 1 else ()
    return dataclasses.replace(query, gold=gold, messages=messages, tools=tuple(tools))


def _query(fields: dict[str, Any], source: str, default_id: int, origin: str) -> Query:
    row = {key.strip().lower(): value for key, value in fields.items() if value not in (None, "")}
    text = row.get("query") or row.get("question")
    if not isinstance(text, str) or not text.strip():
        raise InputError(f"the field 'query' must hold text (found {', '.join(row) or 'none'})")
    answers = row.get("answers", row.get("answer", []))
    if not isinstance(answers, list):
        answers = [answers]
    name = label(row.get("id", default_id), "id")
    return Query(
        id=name if source == "own" else f"{source}-{name}",
        text=text,
        kind=label(row.get("kind", source), "kind"),
        answers=tuple(str(answer).strip() for answer in answers),
        popularity=_popularity(row["popularity"]) if "popularity" in row else None,
        gold=label(row["gold"], "gold") if "gold" in row else None,
        origin=origin,
    )


def _popularity(value: Any) -> float:
    if not re.fullmatch(r"\s*\d{1,300}(\.\d*)?\s*", str(value)):
        raise InputError(f"'popularity' must be a number, 0 or more, not {value!r}")
    return float(value)


def _gsm8k(row: dict[str, Any]) -> dict[str, Any]:
    return {"query": row["question"], "answer": str(row["answer"]).rpartition("####")[2]}


def _popqa_rows(path: str | os.PathLike) -> Iterator[tuple[str, Any]]:
    if ending(path) != ".tsv":
        return records(path)
    return located_items(path, "row", read_table(path).to_dict("records"))


def _popqa(row: dict[str, Any]) -> dict[str, Any]:
    """As published, or as Self-RAG's long-tail subset names the fields."""
    answers = row["answers"] if "answers" in row else parse_json(row["possible_answers"])
    return {
        "query": row["question"],
        "answers": answers,
        "popularity": row.get("pop", row.get("s_pop")),
    }


def _bbh_rows(path: str | os.PathLike) -> Iterator[tuple[str, Any]]:
    """From one task's file, or a folder of them."""
    given = user_path(path)
    for file in sorted(given.glob("*.json")) if given.is_dir() else [given]:
        task = json_file(file)
        if not isinstance(task, dict) or not isinstance(task.get("examples"), list):
            raise InputError(f"{file} has no list of `examples`.")
        yield from located_items(file, "example", task["examples"])


def _bbh(row: dict[str, Any]) -> dict[str, Any]:
    return {"query": row["input"], "answer": row["target"]}
