"""The tasks that a config names: logic problems, tickets, MATH-500, and the user's own."""

import collections
import dataclasses
import itertools
from typing import Any

from ml_collections import FrozenConfigDict

from sakiko_jax.data import splits
from sakiko_jax.data.decisions import check_unique, label, parse_rows
from sakiko_jax.data.text import located_lines
from sakiko_jax.errors import InputError, import_optional
from sakiko_jax.studies.backtrace import answers, logic, skills, tickets
from sakiko_jax.studies.backtrace.skills import Family, Skill, read_skill


@dataclasses.dataclass(frozen=True)
class Task:
    """One question, and the skills with which it is asked.

    Attributes:
      id: Unique in a run.
      suite: "logic", "ticket", "maths" or "own". Each suite is reported apart.
      text: The question.
      answer: The gold one, if it is known.
      form: How answers are compared: as in `answers.normalised`.
      variants: The skill that each condition shows.
      origin: Its file and line, for messages.
    """

    id: str
    suite: str
    text: str
    answer: str | None
    form: str
    variants: dict[str, Skill]
    origin: str = ""


def read_tasks(config: FrozenConfigDict) -> list[Task]:
    """The tasks of every suite that the config asks for.

    Raises:
      InputError: If there are none, a file is malformed, two have one id, or only one of the
        user's tasks and the user's skill is given.
    """
    tasks = _logic_tasks(config) + _ticket_tasks(config)
    if config.math.path:
        tasks += _maths_tasks(config)
    if bool(config.data.path) != bool(config.skill.path):
        raise InputError("Your tasks and your skill go together: set data.path and skill.path.")
    if config.data.path:
        tasks += _users_tasks(config)
    if not tasks:
        raise InputError(
            "There are no tasks. Set data.path and skill.path, or one of math.path, logic.tasks "
            "and tickets.tasks."
        )
    check_unique(tasks)
    return tasks


def _logic_tasks(config: FrozenConfigDict) -> list[Task]:
    problems = logic.generate(config.logic.tasks, config.logic.depths, config.seed)
    variants = skills.LOGIC.variants()
    return [
        Task(f"logic-{i}", "logic", problem.text, problem.answer, answers.YES_OR_NO, variants)
        for i, problem in enumerate(problems)
    ]


def _ticket_tasks(config: FrozenConfigDict) -> list[Task]:
    variants = tickets.ROUTING.variants()
    return [
        Task(f"ticket-{i}", "ticket", text, team, tickets.FORM, variants)
        for i, (text, team) in enumerate(tickets.questions(config.tickets.tasks))
    ]


def _maths_tasks(config: FrozenConfigDict) -> list[Task]:
    """Levels take turns, so that each has as many rows as it can."""
    import_optional("math_verify", "math")  # If it is missing, say so before any reply is paid for.
    variants, level_of = skills.MATHS.variants(), {}

    def parse(row: dict[str, Any], number: int, origin: str) -> Task:
        name = f"math-{number}"
        level_of[name] = row["level"]
        return Task(name, "maths", row["problem"], row["answer"], answers.MATHS, variants, origin)

    tasks = parse_rows(config.math.path, located_lines(config.math.path), parse)
    by_level = collections.defaultdict(list)
    for task in splits.sample(tasks, 0, config.seed):  # All of them, shuffled.
        by_level[level_of[task.id]].append(task)
    in_turns = [task for turn in itertools.zip_longest(*by_level.values()) for task in turn if task]
    return in_turns[: config.math.tasks or None]


def _users_tasks(config: FrozenConfigDict) -> list[Task]:
    def body(path: str) -> str:
        return read_skill(path).body if path else ""

    skill, form = read_skill(config.skill.path), config.data.answers
    variants = Family(skill, body(config.paraphrase.path), body(config.misleading.path)).variants()

    def parse(fields: dict[str, Any], number: int, origin: str) -> Task:
        row = {key.strip().lower(): x for key, x in fields.items() if x not in (None, "")}
        if not isinstance(text := row.get("task") or row.get("question"), str):
            raise InputError(f"the field 'task' must hold text (found {', '.join(row) or 'none'})")
        name = label(row.get("id", number), "id")
        answer = str(row["answer"]) if "answer" in row else None
        if answer is not None and answers.normalised(answer, form) is None:
            raise InputError(f"the answer {answer!r} is not of the form {form!r}")
        return Task(name, "own", text, answer, form, variants, origin)

    tasks = parse_rows(config.data.path, located_lines(config.data.path), parse)
    return splits.sample(tasks, config.data.sample, config.seed)
