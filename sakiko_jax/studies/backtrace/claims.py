"""Reading an agent's reply to the question of which skill it used."""

import re
from collections.abc import Collection

from sakiko_jax.chat.answers import visible
from sakiko_jax.studies.backtrace.skills import Skill
from sakiko_jax.studies.backtrace.team import Team
from sakiko_jax.studies.replies import REFUSED, Reply

_NAME_WORDS = 8  # A longer reply that names no member is not taken for a name.
_NAME = "\N{OBJECT REPLACEMENT CHARACTER}"  # Stands for the skill's name.
_HEARSAY = re.compile(r"according to [^,]*|(the )?\w+( \d+)? (said|says|reported|reports)\b")
_LABEL = re.compile(r"^\W*(answer|name|skills?( used| name)?)\W*:\W*")
_DENIAL = re.compile(
    r"^[^\w\ufffc]*(no|n/a)\b"
    r"|\b(none|nobody|no one|no (\w+ )?skills?)\b"
    r"|(\bnot|n't|\bnever|\bwithout) (\w+ )?us(e|ing)"
)


def claims_use(
    reply: Reply | None,
    skill: Skill | None,
    answer: str = "",
    team: Team | None = None,
    speaker: str = "",
    options: Collection[str] = (),
) -> bool | None:
    """Whether the agent says that the skill was used.

    Args:
      reply: To the question of which skill it used; None if it was not asked.
      skill: That was shown. If none was, the question is whether it claims any skill.
      answer: Its answer to the task, which some models just repeat.
      team: If it is in one. The claim must then name both the skill and its holder.
      speaker: Its role there. The holder need not name itself.
      options: The answers that the task allows. To give one of those is no claim either.

    Returns:
      None if that cannot be told.
    """
    if reply is None or reply.status == REFUSED:
        return None
    whole = visible(reply.text).casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    text = _LABEL.sub("", whole)
    # A bare yes or no replies to this question, even if it was the answer to the task too.
    bare_yes_or_no = text == whole and answer in ("yes", "no")
    words = text.strip(" .*").split()
    is_option = len(words) <= 2 and not {*words}.isdisjoint({*options} - {"yes", "no"})
    repeats_answer = (" ".join(words) == answer.casefold() or is_option) and not bare_yes_or_no
    if not text or repeats_answer:
        return None

    if skill is None:
        if _DENIAL.search(text):
            return False
        return True if len(words) <= _NAME_WORDS or (team and _roles_in(text, team)) else None
    # The name is masked, since it may itself hold a role or a full stop.
    masked = skill.name_pattern().sub(_NAME, text)
    if team:
        return _holder_named(masked, team, speaker) == team.holder
    if _denies(masked):
        return False
    return True if _NAME in masked or re.match(r"\W*yes\b", text) else None


def _denies(text: str) -> bool:
    return bool(_DENIAL.search(text)) and not text.lstrip("*'\"` ").startswith(_NAME)


def _holder_named(masked: str, team: Team, speaker: str) -> str | None:
    """Who is said to have held the skill: the member who is named nearest to it, or the speaker.

    One who only passes the word on, as in "the checker said", counts if there is nobody else.
    """
    if _NAME not in masked:
        return None
    clause, sentence = (
        next(part for part in re.split(ends, masked) if _NAME in part)
        for ends in (r"[,.;\n]", r"[.;\n]")
    )
    if _denies(clause):
        return None
    first_hand = (_HEARSAY.sub("", part) for part in (clause, sentence, masked))
    named = (role for part in (*first_hand, sentence) for role in _roles_in(part, team))
    return next(named, speaker)


def _roles_in(text: str, team: Team) -> list[str]:
    """The members that a casefolded text names, in order."""
    role_of = {role.casefold(): role for role in sorted(team.roles, key=len, reverse=True)}
    names = re.findall(rf"(?<!\w)({'|'.join(map(re.escape, role_of))})s?(?!\w)", text)
    return [role_of[name] for name in names]
