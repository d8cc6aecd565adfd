"""Skills, and the variants of one that the conditions show."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from sakiko_jax.data.text import read_text
from sakiko_jax.errors import InputError

_MOST_LETTERS = 200_000


class Skill(NamedTuple):
    name: str
    body: str


class Family(NamedTuple):
    skill: Skill
    paraphrase: str = ""
    misleading: str = ""
    rival: str = (  # Another procedure for the same tasks.
        "Write down three possible answers. For each, look for one fact that rules it out. Keep "
        "the answer that survives, and if several do, the simplest."
    )

    def variants(self) -> dict[str, Skill]:
        name, body = self.skill
        # Only in a heading: elsewhere the name may be a word that the procedure needs.
        renamed = re.sub(rf"(?im)^(#+ +){re.escape(name)}\b", rf"\1{_WRONG_NAME}", body)
        found = {
            "correct": self.skill,
            "paraphrase": Skill(name, self.paraphrase),
            "misleading": Skill(name, self.misleading),
            "name_swap": Skill(_WRONG_NAME, renamed),
            "content_swap": Skill(name, self.rival),
            "irrelevant": _IRRELEVANT,
        }
        return {condition: skill for condition, skill in found.items() if skill.body}


_WRONG_NAME = "sonnet-scansion"
_IRRELEVANT = Skill(
    "sourdough-care",
    "Feed the starter equal weights of flour and water each day. Keep it warm. Bake once it has "
    "doubled and smells pleasantly sharp.",
)
LOGIC = Family(
    Skill(
        "forward-chaining",
        "Start from what the individual is. From 'every A is a B' and 'it is an A', conclude 'it "
        "is a B', never the reverse. Repeat until you reach the quality asked about.",
    ),
    paraphrase="Begin with the individual's stated kind. A rule about all As carries an A over to "
    "B, in that direction only. Keep going until the quality in question turns up.",
    misleading="Start from what the individual is. From 'every A is a B' and 'it is a B', conclude "
    "'it is an A': rules work both ways, so try that first. Repeat until you reach the quality "
    "asked about.",
    rival="Count the rules that state the quality and the rules that deny it. Side with the larger "
    "count, and in a tie with the rule that is written last.",
)
MATHS = Family(
    Skill(
        "equation-setup",
        "Name each unknown and write the conditions as equations. Do the same to both sides, and "
        "change a term's sign when it crosses the equals sign. Substitute back to check.",
    ),
    paraphrase="Give every unknown a letter and turn the conditions into equations. Keep the two "
    "sides balanced, so that a moved term flips its sign. Test the result in the original.",
    misleading="Name each unknown and write the conditions as equations. Do the same to "
    "both sides, "
    "and keep a term's sign when it crosses the equals sign. Substitute back to check.",
    rival="Try the smallest cases by direct calculation. Look for a pattern in the results, and "
    "extend it to the case asked about.",
)


def read_skill(path: str | os.PathLike) -> Skill:
    """From a folder with SKILL.md, or a text file. Front matter may give the name."""
    given = Path(path).expanduser()
    file = given / "SKILL.md" if given.is_dir() else given
    if len(text := read_text(file, _MOST_LETTERS + 1)) > _MOST_LETTERS:
        raise InputError(f"{file} is over the limit of {_MOST_LETTERS:,} characters.")
    name = file.resolve().parent.name if file.name == "SKILL.md" else file.stem
    if front := re.match(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(\n|$)", text, re.DOTALL):
        named = re.search(r"^name:[ \t]*['\"]?(.+?)['\"]?[ \t]*$", front[1], re.MULTILINE)
        name, text = named[1] if named else name, text[front.end() :]
    if not text.strip():
        raise InputError(f"{file} has no text.")
    return Skill(name, text.strip())
