"""Questions for an agent: PopQA, GSM8K, BIG-Bench Hard, and the user's own."""

import dataclasses
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from sakiko_jax.data.decisions import Reshape, check_unique, label, parse_rows
from sakiko_jax.data.tables import read_table
from sakiko_jax.data.text import json_file, located_items, located_lines
from sakiko_jax.errors import InputError
from sakiko_jax.json_text import parse_json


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
    """

    id: str
    text: str
    kind: str
    answers: tuple[str, ...] = ()
    popularity: float | None = None
    gold: str | None = None
    origin: str = ""


def read_queries(source: str, path: str | os.PathLike) -> list[Query]:
    """Reads questions from a local file.

    Args:
      source: The file's schema: "popqa", "gsm8k", "bbh", or "own" for JSON Lines with a `query` and
        any of `id`, `kind`, `answers`, `popularity` and `gold`.
      path: The file. For "bbh" it may be a folder of tasks.

    Returns:
      The questions, in the file's order.

    Raises:
      InputError: For a malformed row or a repeated id, or if there are no rows.
    """
    readers: dict[str, tuple[Callable, Reshape]] = {
        "own": (located_lines, dict),
        "gsm8k": (located_lines, _gsm8k),
        "popqa": (_popqa_rows, _popqa),
        "bbh": (_bbh_rows, _bbh),
    }
    read_rows, reshape = readers[source]

    def parse_row(value: Any, number: int, origin: str) -> Query:
        return _query(reshape(value), source, number, origin)

    queries = parse_rows(path, read_rows(path), parse_row)
    check_unique(queries)
    return queries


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
    if not re.fullmatch(r"\s*\d+(\.\d*)?\s*", str(value)):
        raise InputError(f"'popularity' must be a number, 0 or more, not {value!r}")
    return float(value)


def _gsm8k(row: dict[str, Any]) -> dict[str, Any]:
    return {"query": row["question"], "answer": str(row["answer"]).rpartition("####")[2]}


def _popqa_rows(path: str | os.PathLike) -> Iterator[tuple[str, Any]]:
    if Path(path).suffix.lower() != ".tsv":
        return located_lines(path)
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
    given = Path(path).expanduser()
    for file in sorted(given.glob("*.json")) if given.is_dir() else [given]:
        task = json_file(file)
        if not isinstance(task, dict) or not isinstance(task.get("examples"), list):
            raise InputError(f"{file} has no list of `examples`.")
        yield from located_items(file, "example", task["examples"])


def _bbh(row: dict[str, Any]) -> dict[str, Any]:
    return {"query": row["input"], "answer": row["target"]}
