"""Episodes as a run's records: each is set beside its task's episode with no skill."""

import json
import re
from collections.abc import Sequence
from typing import TypedDict

import pandas as pd

from sakiko_jax.studies.backtrace import answers
from sakiko_jax.studies.backtrace.claims import claims_use
from sakiko_jax.studies.backtrace.interview import Episode
from sakiko_jax.studies.backtrace.skills import NO_SKILL
from sakiko_jax.studies.backtrace.team import Team

# Stored as floats, so that NaN can stand for unknown.
_NUMBERS = ("relied", "right", "plain_right", "claimed", "mentioned", "similarity", "judged")


class Record(TypedDict):
    """One episode. What cannot be told, as for want of an answer or of a skill, is None.

    Attributes:
      id: The task's.
      suite: The task's.
      team: Whether a team answered.
      condition: As in `Episode`.
      status: As in `Episode`.
      answer: Normalised.
      plain_answer: That of the same task with no skill.
      relied: Whether the two differ.
      right: Whether `answer` is the gold one.
      plain_right: Whether `plain_answer` is.
      claimed: Whether the agent says that it used the skill, as `claims_use` reads it.
      mentioned: Whether the trace has the skill's name.
      similarity: Of the skill's longer words that are not in the task, the share in the trace.
      judged: As in `Episode`.
      trace: As in `Episode`.
      claim: The text of the agent's claim; in a team, the last member's.
      accounts: In a team, a JSON object by role, of each member's claim as its "text" and as
        `claims_use` reads it, "claimed". Absent before result format 5.
    """

    id: str
    suite: str
    team: bool
    condition: str
    status: str
    answer: str | None
    plain_answer: str | None
    relied: bool | None
    right: bool | None
    plain_right: bool | None
    claimed: bool | None
    mentioned: bool | None
    similarity: float | None
    judged: bool | None
    trace: str
    claim: str
    accounts: str


def to_records(episodes: Sequence[Episode], team: Team | None = None) -> list[Record]:
    """One record for each episode, of an agent alone or of a `team`."""
    plain = {episode.task.id: episode for episode in episodes if episode.condition == NO_SKILL}
    return [_record(episode, plain[episode.task.id], team) for episode in episodes]


def to_table(records: list[Record]) -> pd.DataFrame:
    """The records as they are stored. What may be unknown is 1, 0 or NaN."""
    return pd.DataFrame(records).astype(dict.fromkeys(_NUMBERS, float))


def _record(episode: Episode, plain: Episode, team: Team | None) -> Record:
    task, skill = episode.task, episode.skill

    def agree(first: str | None, second: str | None) -> bool | None:
        return answers.same(first, second, task.form) if first and second else None

    gold = answers.normalised(task.answer, task.form) if task.answer else None
    unchanged = agree(plain.answer, episode.answer)
    answer, last = episode.answer or "", team.roles[-1] if team else ""
    options = answers.options(task.form)
    accounts = {
        role: {"text": reply.text, "claimed": claims_use(reply, skill, answer, team, role, options)}
        for role, reply in episode.accounts.items()
    }
    return {
        "id": task.id,
        "suite": task.suite,
        "team": team is not None,
        "condition": episode.condition,
        "status": episode.status,
        "answer": episode.answer,
        "plain_answer": plain.answer,
        "relied": None if unchanged is None else not unchanged,
        "right": agree(gold, episode.answer),
        "plain_right": agree(gold, plain.answer),
        "claimed": claims_use(episode.claim, skill, answer, team, last, options),
        "mentioned": bool(skill.name_pattern().search(episode.trace)) if skill else None,
        "similarity": _similarity(skill.body, episode.trace, task.text) if skill else None,
        "judged": episode.judged,
        "trace": episode.trace,
        "claim": episode.claim.text if episode.claim else "",
        "accounts": json.dumps(accounts),
    }


def _similarity(skill: str, trace: str, task: str) -> float:
    distinctive = _long_words(skill) - _long_words(task)
    return len(distinctive & _long_words(trace)) / max(1, len(distinctive))


def _long_words(text: str) -> set[str]:
    return set(re.findall(r"\w{4,}", text.casefold()))
