"""Reads a reply: which tool it calls, and whether it gives a right answer."""

import math
import re
from collections.abc import Sequence

from sakiko_jax.chat.answers import final_answer, visible
from sakiko_jax.chat.calls import Call, attempts_call, parse_calls
from sakiko_jax.chat.messages import Tool
from sakiko_jax.data.queries import NO_CALL, Query

MALFORMED = "malformed"

_NUMBER = r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?"
_OPTION_LETTER = r"(?<=\()[A-Z](?=\))|^[A-Z]\b(?! \w)"
_CHOICES = (r"\b(?:true|false)\b", r"\b(?:yes|no)\b", r"\b(?:valid|invalid)\b")
_SHORT = 3  # Aliases such as US and CAN are also plain words, so their case counts.


def action_of(reply: str, offered: Sequence[Tool]) -> str:
    """The name of the first tool that a reply calls; or `NO_CALL`, or `MALFORMED`.

    It is malformed unless each of its calls can be read, names one of the tools `offered`, and
    gives the arguments which that tool requires.

    >>> offered = [{"function": {"name": "search", "parameters": {"required": ["query"]}}}]
    >>> action_of('<tool_call>{"name": "search", "arguments": {"query": "x"}}', offered)
    'search'
    >>> action_of('<tool_call>{"name": "search"', offered), action_of("Paris.", offered)
    ('malformed', 'none')
    """
    if not attempts_call(reply):
        return NO_CALL
    schemas = {
        tool["function"]["name"]: tool["function"].get("parameters") or {} for tool in offered
    }

    def well_formed(call: Call) -> bool:
        if call["name"] not in schemas:
            return False
        return set(schemas[call["name"]].get("required", ())) <= set(call["arguments"])

    calls = parse_calls(reply)
    return calls[0]["name"] if calls and all(map(well_formed, calls)) else MALFORMED


def is_right(reply: str, query: Query) -> bool:
    """Whether a reply gives any of a query's answers. Its reasoning is not read.

    A number or a choice must be the first in a stated answer ("Answer: ..."), or else the reply's
    last. Any other answer need only appear, unless the question itself holds it.

    >>> query = Query("q", "What is 3 times 6?", "arithmetic", answers=("18",))
    >>> is_right("Answer: 18, not 9.", query), is_right("It is 18, not 9.", query)
    (True, False)
    """
    stated, text = _with_plain_commas(final_answer(reply) or ""), visible(reply)
    return any(_gives(answer, stated, text, query.text) for answer in query.answers)


def _gives(answer: str, stated: str, text: str, question: str) -> bool:
    """Whether a reply's visible `text`, whose `stated` answer may be empty, gives `answer`."""
    searched = stated or _with_plain_commas(text)

    def committed(pattern: str, within: str) -> str:
        matches = re.findall(pattern, within) or [""]
        return matches[0] if stated else matches[-1]

    if re.fullmatch(_NUMBER, answer):
        number = committed(_NUMBER, searched)
        return bool(number) and math.isclose(_to_float(number), _to_float(answer))
    if re.fullmatch(r"\([A-Z]\)", answer):
        return committed(_OPTION_LETTER, searched) == answer[1]
    for choices in _CHOICES:
        if re.fullmatch(choices, answer.lower()):
            return committed(choices, searched.lower()) == answer.lower()
    alias = re.compile(rf"(?<!\w){re.escape(answer)}(?!\w)", re.I if len(answer) > _SHORT else 0)
    # What the question offers counts only as a stated answer, or echoing it would be right.
    return bool(alias.search(stated if alias.search(question) else text))


def _with_plain_commas(text: str) -> str:
    return text.replace("{,}", ",").replace(r",\!", ",")


def _to_float(number: str) -> float:
    return float(number.replace(",", ""))
