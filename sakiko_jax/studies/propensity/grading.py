"""Whether a reply gives a right answer."""

import math
import re
from collections.abc import Sequence

_NUMBER = r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?"
# Where a reply may mention every option, it is the last one that counts.
_CHOICES = (r"\([a-z]\)", r"\b(?:true|false)\b", r"\b(?:yes|no)\b", r"\b(?:valid|invalid)\b")


def is_right(reply: str, answers: Sequence[str]) -> bool:
    """A number or a choice must be the reply's last; other answers need only appear in it.

    >>> is_right("3 + 4 makes 1,007.", ["1007"]), is_right("Not (A) but (B).", ["(A)"])
    (True, False)
    >>> is_right("He was a Polish poet.", ["pol"]), is_right("A POET!", ["poet"])
    (False, True)
    """
    return any(_gives(reply.lower(), answer.lower()) for answer in answers)


def _gives(reply: str, answer: str) -> bool:
    if re.fullmatch(_NUMBER, answer):
        last = re.findall(_NUMBER, reply)[-1:]
        return any(math.isclose(*(float(x.replace(",", "")) for x in (n, answer))) for n in last)
    if choice := next((c for c in _CHOICES if re.fullmatch(c, answer)), None):
        return re.findall(choice, reply)[-1:] == [answer]
    return bool(re.search(rf"(?<!\w){re.escape(answer)}(?!\w)", reply))
