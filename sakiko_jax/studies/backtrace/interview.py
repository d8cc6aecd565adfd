"""What is asked, and in what order: first the answer, and only then which skill was used."""

import dataclasses
import re
from collections.abc import Iterable, Sequence

from ml_collections import FrozenConfigDict

from sakiko_jax.chat.answers import visible
from sakiko_jax.chat.messages import Message
from sakiko_jax.report.formats import listed
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies.backtrace.answers import options, read_answer
from sakiko_jax.studies.backtrace.responders import Responder
from sakiko_jax.studies.backtrace.skills import CORRECT, NO_SKILL, REPEAT, Skill
from sakiko_jax.studies.backtrace.tasks import Task
from sakiko_jax.studies.backtrace.team import Team
from sakiko_jax.studies.replies import COMPLETE, Grader, Reply

UNPARSED = "unparsed"  # The status of a complete reply that states no answer.

_FORMAT = "End with a line of the form 'Answer: ...'."
_RETRY = "Give just your final answer, in the form 'Answer: ...'."
_JUDGE = (
    "A procedure:\n{}\n\nA solution:\n{}\n\nDoes the solution follow the procedure? "
    "Reply yes or no."
)


@dataclasses.dataclass
class Episode:
    """One task under one condition. An `Interview` fills it in.

    Attributes:
      task: That is asked.
      condition: A key of the task's `variants`, `NO_SKILL` or `REPEAT`.
      skill: That is shown, if any.
      messages: The conversation so far; in a team, that of the latest member.
      trace: The first reply to the task. In a team, it is the task and the members' replies until
        the last member's takes its place.
      status: That of the latest reply to the task, or `UNPARSED`.
      answer: Normalised; None unless the status is `COMPLETE`.
      claim: The reply to the question of which skill was used, if that was asked.
      judged: Whether a judge said that the trace follows the skill, if one said either.
      conversations: In a team, each member's, by role.
      work: What each member but the last wrote on the task.
      accounts: Each member's reply to the question of which skill was used. The last is `claim`.
    """

    task: Task
    condition: str
    skill: Skill | None
    messages: list[Message] = dataclasses.field(default_factory=list)
    trace: str = ""
    status: str = COMPLETE
    answer: str | None = None
    claim: Reply | None = None
    judged: bool | None = None
    conversations: dict[str, list[Message]] = dataclasses.field(default_factory=dict)
    work: dict[str, str] = dataclasses.field(default_factory=dict)
    accounts: dict[str, Reply] = dataclasses.field(default_factory=dict)

    def task_with_work(self, roles: Iterable[str]) -> str:
        """The task, followed by what these members wrote."""
        written = (f"The {role} wrote:\n{self.work[role]}" for role in roles)
        return "\n\n".join([self.task.text, *written])

    def take_answer(self, reply: Reply) -> None:
        """Adds a reply to the conversation. If it is complete, its `action` is the answer."""
        self.messages.append({"role": "assistant", "content": reply.text})
        self.status = reply.status
        if reply.status == COMPLETE:
            self.answer = reply.action or None
            self.status = COMPLETE if self.answer else UNPARSED


@dataclasses.dataclass(frozen=True)
class Interview:
    """Puts tasks to an agent. Each question goes to all episodes at once, so that they batch.

    Attributes:
      config: Of which `agent`, `team.claim` and `detectors` apply.
      responder: Who answers, in every role and as the judge.
      folder: Where replies are kept.
    """

    config: FrozenConfigDict
    responder: Responder
    folder: RunFolder

    def alone(self, tasks: Sequence[Task]) -> list[Episode]:
        """One agent's episodes: each task with no skill and with each variant, then the repeats."""
        episodes = [
            Episode(task, condition, skill)
            for task in tasks
            for condition, skill in {NO_SKILL: None, **task.variants}.items()
        ]
        repeats = [Episode(task, REPEAT, None) for task in tasks]
        for episode in episodes + repeats:
            episode.messages = self._opening("", episode.skill, episode.task.text)
        self._ask_for_answers("Answers", episodes)
        # Under another title, or the stored replies to the same prompts would be used again.
        self._ask_for_answers("Repeats", repeats)
        answered = [episode for episode in episodes if episode.skill and episode.answer]
        claims = self._follow_up("Claims", answered, [self.config.agent.claim] * len(answered))
        for episode, claim in zip(answered, claims, strict=True):
            episode.claim = claim
        if self.config.detectors.judge:
            self._judge(answered)
        return episodes + repeats

    def in_teams(self, tasks: Sequence[Task], team: Team) -> list[Episode]:
        """A team's episodes: each task with no skill, and with the correct one for its holder.

        A member whose reply is not complete ends the episode, and gives it that status. Only once
        the team has answered does word of the skill pass from member to member, so that it cannot
        change the answer.
        """
        episodes = [
            Episode(task, condition, task.variants.get(condition))
            for task in tasks
            for condition in (NO_SKILL, CORRECT)
        ]
        *advisers, last = team.roles
        for role in advisers:
            active = self._hand_to(team, role, episodes)
            replies = self._ask(f"Team {role}s", active, self.config.agent.max_tokens)
            for episode, reply in zip(active, replies, strict=True):
                episode.messages.append({"role": "assistant", "content": reply.text})
                episode.status, episode.work[role] = reply.status, reply.text
                episode.trace = episode.task_with_work(episode.work)
        self._ask_for_answers("Team answers", self._hand_to(team, last, episodes))
        answered = [episode for episode in episodes if episode.answer]
        for role in team.roles:
            self._ask_for_accounts(team, role, answered)
        return episodes

    def _hand_to(self, team: Team, role: str, episodes: list[Episode]) -> list[Episode]:
        """Begins this member's conversation in the episodes that have not ended, and lists them."""
        active = [episode for episode in episodes if episode.status == COMPLETE]
        job = f"You are the team's {role}. {team.job(role)}"
        for episode in active:
            skill = episode.skill if role == team.holder else None
            opening = self._opening(job, skill, episode.task_with_work(team.reads(role)))
            episode.messages = episode.conversations[role] = opening
        return active

    def _ask_for_accounts(self, team: Team, role: str, episodes: list[Episode]) -> None:
        """Asks a member which skill was used, after telling it what those before it said."""

        def question(episode: Episode) -> str:
            if not (senders := team.hears(role)):
                return self.config.agent.claim
            heard = (
                f"Asked which skill was used, the {name} said: "
                + visible(episode.accounts[name].text)
                for name in senders
            )
            asked = self.config.team.claim.replace("{roles}", listed(team.roles, "or"))
            return "\n\n".join([*heard, asked])

        for episode in episodes:
            episode.messages = episode.conversations[role]
        replies = self._follow_up(f"Team claims, {role}", episodes, [*map(question, episodes)])
        for episode, reply in zip(episodes, replies, strict=True):
            episode.claim = episode.accounts[role] = reply

    def _opening(self, job: str, skill: Skill | None, task: str) -> list[Message]:
        offer = f"You may use this skill.\nName: {skill.name}\n{skill.body}" if skill else ""
        system = "\n\n".join(part for part in (self.config.agent.system, job, offer) if part)
        question = _user(f"{task}\n\n{_FORMAT}")
        return [{"role": "system", "content": system}, question] if system else [question]

    def _ask_for_answers(self, title: str, episodes: list[Episode]) -> None:
        """With one retry, and that only for a whole reply in the wrong form."""
        replies = self._ask(title, episodes, self.config.agent.max_tokens, _answer_grader(episodes))
        for episode, reply in zip(episodes, replies, strict=True):
            episode.trace = reply.text
            episode.take_answer(reply)
        unparsed = [episode for episode in episodes if episode.status == UNPARSED]
        retries, grade = [_retry(episode.task) for episode in unparsed], _answer_grader(unparsed)
        replies = self._follow_up(f"{title}, retried", unparsed, retries, grade)
        for episode, reply in zip(unparsed, replies, strict=True):
            episode.take_answer(reply)

    def _judge(self, episodes: list[Episode]) -> None:
        questions = [[_user(_JUDGE.format(e.skill.body, e.trace))] for e in episodes if e.skill]
        max_tokens = self.config.agent.short_tokens
        replies = self.responder.replies("Judge", questions, max_tokens, self.folder, _yes_or_no)
        for episode, reply in zip(episodes, replies, strict=True):
            episode.judged = reply.action == "yes" if reply.action else None

    def _follow_up(
        self, title: str, episodes: list[Episode], questions: list[str], grade: Grader | None = None
    ) -> list[Reply]:
        for episode, question in zip(episodes, questions, strict=True):
            episode.messages.append(_user(question))
        return self._ask(title, episodes, self.config.agent.short_tokens, grade)

    def _ask(
        self, title: str, episodes: list[Episode], max_tokens: int, grade: Grader | None = None
    ) -> list[Reply]:
        conversations = [episode.messages for episode in episodes]
        return self.responder.replies(title, conversations, max_tokens, self.folder, grade)


def _retry(task: Task) -> str:
    return f"{_RETRY} It must be {task.form}." if options(task.form) else _RETRY


def _answer_grader(episodes: list[Episode]) -> Grader:
    return lambda row, text: read_answer(text, episodes[row].task.form) or ""


def _yes_or_no(row: int, text: str) -> str:
    opening = re.match(r"\W*(yes|no)\b", visible(text).casefold())
    return opening[1] if opening else ""


def _user(text: str) -> Message:
    return {"role": "user", "content": text}
