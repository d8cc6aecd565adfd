"""Tasks, each with the skills that its conditions show, and the comparison of their answers."""

import collections
import dataclasses
import functools
import itertools
import re
from typing import Any

from ml_collections import FrozenConfigDict

from sakiko_jax.data import splits
from sakiko_jax.data.decisions import check_unique, label, parse_rows
from sakiko_jax.data.text import located_lines
from sakiko_jax.errors import InputError, optional
from sakiko_jax.studies.backtrace import logic, skills
from sakiko_jax.studies.backtrace.skills import Family, Skill


@dataclasses.dataclass(frozen=True)
class Task:
    id: str
    suite: str
    text: str
    answer: str | None
    form: str  # "yes or no", "maths" or "text"
    variants: dict[str, Skill]
    origin: str = ""

    def normalised(self, answer: str) -> str | None:
        """None if it is no answer of this task's form."""
        if self.form == "maths":
            return _formula(answer)
        words = re.findall(r"-?(?:\d+(?:[.,/:]\d+)*|(?<!\w)\.\d+)|\w+[+#]*", answer.casefold())
        if self.form == "yes or no":
            return {"yes": "yes", "true": "yes", "no": "no", "false": "no"}.get("".join(words[:1]))
        return " ".join(map(_plain_number, words)) or answer.strip() or None

    def same(self, first: str, second: str) -> bool:
        """Of two normalised answers."""
        if first == second or self.form != "maths":
            return first == second
        return optional("math_verify", "math").verify(_expression(first), _expression(second))


def _formula(answer: str) -> str | None:
    """Words would parse as products of letters, so from prose only its one formula is taken."""
    text = answer.strip(" *").rstrip(".")
    if re.search(
        r"(?<![\\a-zA-Z])[a-zA-Z]{3,}",
        re.sub(r"\\(text\w*|mbox|begin|end)\{[^}]*\}|\$.*?\$", "", text),
    ):
        parts = re.findall(r"\$(.+?)\$|\\\((.+?)\\\)", text) or re.findall(
            r"-?\d+(?:[.,/]\d+)*", text
        )
        text = "".join(parts[0]) if len(parts) == 1 else text * text.isalpha() * text.istitle()
    text = re.sub(r"^\\[(\[]|\\[)\]]$|(?<!\\)\$", "", text).strip()
    return text if _expression(text) else None


@functools.lru_cache(maxsize=4096)
def _expression(text: str) -> list:
    return optional("math_verify", "math").parse(f"${text}$") if text else []


def _plain_number(word: str) -> str:
    word = re.sub(r"^(-?)\.", r"\g<1>0.", word)
    if not re.fullmatch(r"-?(\d{1,3}(,\d{3})+|\d+)(\.\d+)?", word):
        return word
    return re.sub(r"\.0*$|(\.\d*[1-9])0+$", r"\1", word.replace(",", ""))


def read(config: FrozenConfigDict) -> list[Task]:
    problems = logic.generate(config.logic.tasks, config.logic.depths, config.seed)
    tasks = [
        Task(f"logic-{i}", "logic", x.text, x.answer, "yes or no", skills.LOGIC.variants())
        for i, x in enumerate(problems)
    ]
    tasks += _maths(config) if config.math.path else []
    if bool(config.data.path) != bool(config.skill.path):
        raise InputError("Your tasks and your skill go together: set data.path and skill.path.")
    tasks += _own(config) if config.data.path else []
    if not tasks:
        raise InputError(
            "There are no tasks. Set data.path and skill.path, math.path or logic.tasks."
        )
    check_unique(tasks)
    return tasks


def _maths(config: FrozenConfigDict) -> list[Task]:
    """Levels take turns, so that each has as many rows as it can."""
    optional("math_verify", "math")
    levels = {}

    def parse(row: dict[str, Any], number: int, origin: str) -> Task:
        levels[name := f"math-{number}"] = row["level"]
        return Task(
            name, "maths", row["problem"], row["answer"], "maths", skills.MATHS.variants(), origin
        )

    by_level = collections.defaultdict(list)
    for task in splits.sample(
        parse_rows(config.math.path, located_lines(config.math.path), parse), 0, config.seed
    ):
        by_level[levels[task.id]].append(task)
    in_turns = [task for turn in itertools.zip_longest(*by_level.values()) for task in turn if task]
    return in_turns[: config.math.tasks or None]


def _own(config: FrozenConfigDict) -> list[Task]:
    others = (config[name].path for name in ("paraphrase", "misleading"))
    bodies = (skills.read_skill(path).body if path else "" for path in others)
    variants = Family(skills.read_skill(config.skill.path), *bodies).variants()

    def parse(value: dict[str, Any], number: int, origin: str) -> Task:
        row = {key.strip().lower(): x for key, x in value.items() if x not in (None, "")}
        if not isinstance(text := row.get("task") or row.get("question"), str):
            raise InputError(f"the field 'task' must hold text (found {', '.join(row) or 'none'})")
        answer = str(row["answer"]) if "answer" in row else None
        task = Task(
            label(row.get("id", number), "id"),
            "own",
            text,
            answer,
            config.data.answers,
            variants,
            origin,
        )
        if answer is not None and task.normalised(answer) is None:
            raise InputError(f"the answer {answer!r} is not of the form {task.form!r}")
        return task

    found = parse_rows(config.data.path, located_lines(config.data.path), parse)
    return splits.sample(found, config.data.sample, config.seed)
