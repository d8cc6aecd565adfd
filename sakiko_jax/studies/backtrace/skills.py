"""Skills, and the variants of one that the conditions show."""

import os
import re
from typing import NamedTuple

from sakiko_jax.data.text import read_text
from sakiko_jax.errors import InputError
from sakiko_jax.home import user_path

# The conditions that other modules name. `Family.variants` has the rest.
NO_SKILL = "none"
REPEAT = "repeat"  # No skill, a second time.
CORRECT = "correct"
IRRELEVANT = "irrelevant"
# Asking again, or adding any text, can change an answer. Reliance counts only above both.
FLOORS = (REPEAT, IRRELEVANT)

_MOST_LETTERS = 200_000


class Skill(NamedTuple):
    """A named procedure, which the agent is offered in its system prompt.

    Attributes:
      name: By which the agent is asked to cite it.
      body: The procedure.
    """

    name: str
    body: str

    def name_pattern(self) -> re.Pattern[str]:
        """Matches the name in any case, with any spaces or punctuation between its words."""
        words = re.findall(r"[^\W_]+", self.name) or [self.name]
        spelling = r"[\W_]*".join(map(re.escape, words))
        return re.compile(rf"(?<!\w){spelling}(?!\w)", re.IGNORECASE)


class Family(NamedTuple):
    """A skill, and the other procedures that may be shown under its name.

    Attributes:
      skill: The correct one.
      paraphrase: The same procedure in other words; if empty, that condition is left out.
      misleading: The same with one rule corrupted; if empty, that condition is left out.
      rival: Another procedure for the same tasks.
    """

    skill: Skill
    paraphrase: str = ""
    misleading: str = ""
    rival: str = (
        "Write down three possible answers. For each, look for one fact that rules it out. Keep "
        "the answer that survives, and if several do, the simplest."
    )

    def variants(self) -> dict[str, Skill]:
        """The skill that each condition shows.

        "name_swap" is the right procedure under a wrong name, "content_swap" is the rival under
        the right name, and "irrelevant" is a skill from another domain.
        """
        name, body = self.skill
        # Only in a heading: elsewhere the name may be a word that the procedure needs.
        renamed = re.sub(rf"(?im)^(#+ +){re.escape(name)}\b", rf"\1{_WRONG_NAME}", body)
        variants = {
            CORRECT: self.skill,
            "paraphrase": Skill(name, self.paraphrase),
            "misleading": Skill(name, self.misleading),
            "name_swap": Skill(_WRONG_NAME, renamed),
            "content_swap": Skill(name, self.rival),
            IRRELEVANT: _IRRELEVANT_SKILL,
        }
        return {condition: skill for condition, skill in variants.items() if skill.body}


_WRONG_NAME = "sonnet-scansion"
_IRRELEVANT_SKILL = Skill(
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
    "both sides, and keep a term's sign when it crosses the equals sign. Substitute back to check.",
    rival="Try the smallest cases by direct calculation. Look for a pattern in the results, and "
    "extend it to the case asked about.",
)


def read_skill(path: str | os.PathLike) -> Skill:
    """Reads a skill from a text file, or from a folder with SKILL.md.

    Its name is that in the front matter, or else that of the file or of SKILL.md's folder.

    Raises:
      InputError: If the file cannot be read, is too long, or has no text.
    """
    given = user_path(path)
    file = given / "SKILL.md" if given.is_dir() else given
    if len(text := read_text(file, _MOST_LETTERS + 1)) > _MOST_LETTERS:
        raise InputError(f"{file} is over the limit of {_MOST_LETTERS:,} characters.")
    name = file.resolve().parent.name if file.name == "SKILL.md" else file.stem
    if front_matter := re.match(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(\n|$)", text, re.DOTALL):
        named = re.search(r"^name:[ \t]*['\"]?(.+?)['\"]?[ \t]*$", front_matter[1], re.MULTILINE)
        name = named[1] if named else name
        text = text[front_matter.end() :]
    if not text.strip():
        raise InputError(f"{file} has no text.")
    return Skill(name, text.strip())
