"""Whether a reply is a good one, beyond being of the right kind."""

import collections
import json
import re
from collections.abc import Mapping, Sequence

import pandas as pd

from sakiko_jax.chat import questions
from sakiko_jax.chat.calls import parse_calls
from sakiko_jax.chat.candidates import ASK
from sakiko_jax.chat.parsers import NO_CALL
from sakiko_jax.data.decisions import Decision
from sakiko_jax.studies.examples import Example
from sakiko_jax.studies.repair.agent import calls
from sakiko_jax.studies.replies import Reply

CHECKS = ("right_tool", "right_arguments", "asks_for_missing")
"""Each applies to some replies of the right kind."""

FAULTS = ("repeats", "cut_off")
"""Any reply can have these."""

UNEDITED = "unedited"  # Stands beside the entrants' names.
_LOOP_TOKENS, _LOOP_TIMES = 8, 3


def table(rows: Sequence[Example], replies: Mapping[str, Sequence[Reply]]) -> pd.DataFrame:
    """`check` for the `rows` under each entrant, whose whole `replies` are given by its name."""
    entries = [
        {"entrant": name, "id": row.decision.id, "reply_tokens": len(reply.tokens)}
        | check(row.decision, reply)
        for name, written in replies.items()
        for row, reply in zip(rows, written, strict=True)
    ]
    return pd.DataFrame(entries).astype(dict.fromkeys([*CHECKS, *FAULTS, "good"], "boolean"))


def check(decision: Decision, reply: Reply) -> dict[str, bool | None]:
    """A `reply`'s `CHECKS` and `FAULTS`, with None for a check that its `decision` cannot give.

    It is "good" if it takes the gold action, fails no check and has no fault.
    """
    checks: dict[str, bool | None] = dict.fromkeys(CHECKS)
    is_right = reply.action == decision.gold
    if is_right and parse_calls(reply.text):
        of_call = calls.check(decision, reply.text)
        checks["right_tool"] = of_call["gold_tool"]
        is_complete = bool(of_call["required_arguments"])
        checks["right_arguments"] = is_complete and _passes_on_values(decision, reply.text)
    elif is_right and reply.action in (ASK, NO_CALL) and (missing := _missing(decision)):
        checks["asks_for_missing"] = questions.asks_for_missing(reply.text, decision.tools, missing)
    faults = {"repeats": _loops(reply.tokens), "cut_off": reply.cut_off}
    good = is_right and False not in checks.values() and not any(faults.values())
    return checks | faults | {"good": good}


def _passes_on_values(decision: Decision, reply: str) -> bool:
    """Whether the call has each argument of the gold call that the conversation spells out.

    A log's other values are often reformatted, as dates are, and have many right spellings.
    """
    gold_calls = (decision.gold_reply or {}).get("tool_calls", ())
    wanted = gold_calls[0]["function"]["arguments"] if gold_calls else {}
    if not isinstance(wanted, dict):
        return True
    said = " ".join(m["content"] for m in decision.messages if m["role"] != "system").casefold()
    given = (parse_calls(reply, decision.tools) or [])[0]["arguments"]
    spelt = {name: _spelt(value) for name, value in wanted.items()}
    return all(
        name in given and _mentions(_spelt(given[name]), text)
        for name, text in spelt.items()
        if text and _mentions(said, text)
    )


def _mentions(text: str, value: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(value)}(?!\w)", text))


def _spelt(value: object) -> str:
    return (value if isinstance(value, str) else json.dumps(value)).strip().casefold()


def _missing(decision: Decision) -> set[str]:
    """The parameters that the row names as missing, or else those that its gold reply asks for."""
    if decision.missing:
        return set(decision.missing)
    gold_text = (decision.gold_reply or {}).get("content") or ""
    return questions.asked_parameters(gold_text, decision.tools)


def _loops(tokens: Sequence[int]) -> bool:
    runs = zip(*(tokens[start:] for start in range(_LOOP_TOKENS)), strict=False)
    return max(collections.Counter(runs).values(), default=0) >= _LOOP_TIMES
