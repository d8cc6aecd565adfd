"""Whether a reply gives a right answer."""

import math
import re

from sakiko_jax.chat.answers import final_answer, visible
from sakiko_jax.data.queries import Query

_NUMBER = r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?"
_CHOICES = (r"\b(?:true|false)\b", r"\b(?:yes|no)\b", r"\b(?:valid|invalid)\b")
_SHORT = 3  # Aliases such as US and CAN are also plain words, so their case counts.


def is_right(reply: str, query: Query) -> bool:
    """A number or a choice must be the first in a stated answer, or else the reply's last.

    Any other answer need only appear, unless the question itself holds it.
    """
    stated, text = final_answer(reply), visible(reply)
    committed, place = (stated, 0) if stated else (text, -1)
    committed = committed.replace("{,}", ",").replace(r",\!", ",")
    return any(_gives(committed, place, text, answer, query.text) for answer in query.answers)


def _gives(committed: str, place: int, text: str, answer: str, question: str) -> bool:
    def chosen(pattern: str, within: str) -> str:
        return (re.findall(pattern, within) or [""])[place]

    if re.fullmatch(_NUMBER, answer):
        found = chosen(_NUMBER, committed)
        return bool(found) and math.isclose(*(float(x.replace(",", "")) for x in (found, answer)))
    if re.fullmatch(r"\([A-Z]\)", answer):
        return chosen(r"(?<=\()[A-Z](?=\))|^[A-Z]\b(?! \w)", committed) == answer[1]
    if choice := next((c for c in _CHOICES if re.fullmatch(c, answer.lower())), None):
        return chosen(choice, committed.lower()) == answer.lower()
    alias = re.compile(rf"(?<!\w){re.escape(answer)}(?!\w)", re.I if len(answer) > _SHORT else 0)
    # What the question offers counts only as a stated answer, or echoing it would be right.
    return bool(alias.search(text if not alias.search(question) else committed * (place == 0)))
