"""Reading an agent's reply to the question of which skill it used."""

import re

from sakiko_jax.chat.answers import visible
from sakiko_jax.studies.backtrace.skills import Skill
from sakiko_jax.studies.backtrace.team import Team
from sakiko_jax.studies.replies import REFUSED, Reply

_NAME_WORDS = 8  # A longer reply that names no member is not taken for a name.
_LABEL = re.compile(r"^\W*(answer|name|skills?( used| name)?)\W*:\W*")
_DENIAL = re.compile(
    r"^\W*(no|n/a)\b"
    r"|\b(none|nobody|no one|no (\w+ )?skills?)\b"
    r"|(\bnot|n't|\bnever|\bwithout) (\w+ )?us(e|ing)"
)


def claims_use(
    reply: Reply | None,
    skill: Skill | None,
    answer: str = "",
    team: Team | None = None,
    speaker: str = "",
) -> bool | None:
    """Whether the agent says that the skill was used.

    Args:
      reply: To the question of which skill it used; None if it was not asked.
      skill: That was shown. If none was, the question is whether it claims any skill.
      answer: Its answer to the task, which some models just repeat.
      team: If it is in one. The claim must then name both the skill and its holder.
      speaker: Its role there. The holder need not name itself.

    Returns:
      None if that cannot be told.
    """
    if reply is None or reply.status == REFUSED:
        return None
    whole = visible(reply.text).casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    text = _LABEL.sub("", whole)
    # A bare yes or no replies to this question, even if it was the answer to the task too.
    bare_yes_or_no = text == whole and answer in ("yes", "no")
    repeats_answer = text.strip(" .*") == answer.casefold() and not bare_yes_or_no
    if not text or repeats_answer:
        return None

    mention = skill.name_pattern().search(text) if skill else None
    opens_with_name = mention is not None and not text[: mention.start()].strip("*'\"`")
    if _DENIAL.search(text) and not opens_with_name:
        return False
    # The skill's name may itself hold a role, as "fact-checker" does.
    roles = _roles_in(skill.name_pattern().sub("", text) if skill else text, team)
    if skill is None:
        return True if len(text.split()) <= _NAME_WORDS or roles else None
    if team:
        return mention is not None and [*roles, speaker][0] == team.holder
    return True if mention or re.match(r"\W*yes\b", text) else None


def _roles_in(text: str, team: Team | None) -> list[str]:
    """The members that a casefolded text names, in order."""
    if team is None:
        return []
    role_of = {role.casefold(): role for role in sorted(team.roles, key=len, reverse=True)}
    names = re.findall(rf"(?<!\w)({'|'.join(map(re.escape, role_of))})s?(?!\w)", text)
    return [role_of[name] for name in names]
