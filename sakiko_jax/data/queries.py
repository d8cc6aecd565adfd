"""Questions for an agent: PopQA, GSM8K, BIG-Bench Hard, and the user's own."""

import dataclasses
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from sakiko_jax.data.decisions import check_unique, label, parse_rows
from sakiko_jax.data.tables import read_table
from sakiko_jax.data.text import json_file, located_lines
from sakiko_jax.errors import InputError
from sakiko_jax.json_text import parse_json


@dataclasses.dataclass(frozen=True)
class Query:
    id: str
    text: str
    kind: str
    answers: tuple[str, ...] = ()  # Any one of them is right.
    popularity: float | None = None
    gold: str | None = None  # The tool that should be called, or "none".
    origin: str = ""


def read_queries(source: str, path: str | os.PathLike) -> list[Query]:
    """`source` is "popqa", "gsm8k", "bbh" or "own"."""
    forms: dict[str, tuple[Callable, Callable]] = {
        "own": (located_lines, dict),
        "gsm8k": (located_lines, _gsm8k),
        "popqa": (_popqa_rows, _popqa),
        "bbh": (_bbh_rows, lambda row: {"query": row["input"], "answer": row["target"]}),
    }
    rows, reshape = forms[source]

    def parse(value: Any, number: int, origin: str) -> Query:
        row = {k.strip().lower(): x for k, x in reshape(value).items() if x not in (None, "")}
        text, answers = (
            row.get("query") or row.get("question"),
            row.get("answers", row.get("answer", [])),
        )
        if not isinstance(text, str) or not text.strip():
            raise InputError(f"the field 'query' must hold text (found {', '.join(row) or 'none'})")
        name = label(row.get("id", number), "id")
        return Query(
            id=name if source == "own" else f"{source}-{name}",
            text=text,
            kind=label(row.get("kind", source), "kind"),
            answers=tuple(
                str(x).strip() for x in (answers if isinstance(answers, list) else [answers])
            ),
            popularity=_number(row["popularity"]) if "popularity" in row else None,
            gold=label(row["gold"], "gold") if "gold" in row else None,
            origin=origin,
        )

    queries = parse_rows(path, rows(path), parse)
    check_unique(queries)
    return queries


def _number(value: Any) -> float:
    if not re.fullmatch(r"\s*\d+(\.\d*)?\s*", str(value)):
        raise InputError(f"'popularity' must be a number, 0 or more, not {value!r}")
    return float(value)


def _gsm8k(row: dict[str, Any]) -> dict[str, Any]:
    return {"query": row["question"], "answer": str(row["answer"]).rpartition("####")[2]}


def _popqa_rows(path: str | os.PathLike) -> Iterator[tuple[str, Any]]:
    if Path(path).suffix.lower() != ".tsv":
        return located_lines(path)
    rows = read_table(path).to_dict("records")
    return ((f"{path}, row {number}", row) for number, row in enumerate(rows, start=1))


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
        yield from (
            (f"{file}, example {n}", row) for n, row in enumerate(task["examples"], start=1)
        )
