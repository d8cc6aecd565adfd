"""The reply that stands for each action."""

import json
import re
from collections.abc import Sequence

from ml_collections import FrozenConfigDict

from sakiko_jax.data.chat import call_opener
from sakiko_jax.data.decisions import Decision
from sakiko_jax.errors import InputError
from sakiko_jax.studies.subject import Encoder

STANDARD = CALL, ASK, REFUSE, ANSWER = "tool_call", "request_for_info", "cannot_answer", "direct"

_OPENINGS = {ASK: "Could you please", REFUSE: "I'm sorry", ANSWER: "Sure, here"}
_OTHER_NAMES = {
    CALL: "call call_tool function_call tool tool_use use_tool",
    ASK: "ask ask_user clarify clarification follow_up",
    REFUSE: "cannot_comply decline refusal refuse reject",
    ANSWER: "answer direct_answer no_call no_tool reply respond",
}
_MEANING = {name: kind for kind, names in _OTHER_NAMES.items() for name in (kind, *names.split())}


def spelt(action: str) -> str:
    """An action's name in lower case, with underscores between its words."""
    return re.sub(r"[ -]", "_", action.lower())


def standard_name(action: str) -> str | None:
    """Which of the standard actions a name such as "ask" or "Tool call" means, if any."""
    return _MEANING.get(spelt(action))


def default_opening(action: str, encoder: Encoder) -> str | None:
    """How a reply that takes this action may begin, if its name says what it is."""
    kind = standard_name(action)
    return call_opener(encoder.call_text) if kind == CALL else _OPENINGS.get(kind or "")


def actions_of(decisions: Sequence[Decision], readout: FrozenConfigDict) -> tuple[str, ...]:
    """Every action that the rows or the config name. Some of the standard four bring all four."""
    named = {name for d in decisions for name in (d.gold, d.logged, *d.candidates) if name}
    named |= set(readout.candidates)
    return STANDARD if named <= set(STANDARD) else tuple(sorted(named))


def shared_texts(
    readout: FrozenConfigDict, encoder: Encoder, decisions: Sequence[Decision]
) -> dict[str, str]:
    """For rows that bring none: the config's, or a default for what the action's name means."""
    tools = {tool["function"]["name"] for decision in decisions for tool in decision.tools}
    texts = {}
    for action in readout.actions:
        kind = standard_name(action)
        if action in readout.candidates:
            texts[action] = readout.candidates[action]
        elif action in tools:
            before, name, after = encoder.call_text(action, {}).rpartition(action)
            texts[action] = before + name + after[:1]
        elif kind in _OPENINGS:
            texts[action] = _OPENINGS[kind]
        elif kind == CALL and not all(action in decision.candidates for decision in decisions):
            texts[action] = call_opener(encoder.call_text)
    return texts


def text_for(
    decision: Decision, action: str, shared: dict[str, str], native: bool, encoder: Encoder
) -> str:
    if action in decision.candidates:
        text = decision.candidates[action]
        return _native(text, encoder) if action == CALL and native else text
    if action not in shared:
        raise InputError(
            f"there is no candidate for the action {action!r}. If it is no slip, say how such a "
            f"reply begins, in the row or with --config.readout.candidates.{action}=TEXT"
        )
    return shared[action]


def _native(text: str, encoder: Encoder) -> str:
    try:
        call = json.loads(text)
        name, arguments = call["name"], call["arguments"]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"with readout.call_syntax=native, the {CALL} candidate must be JSON with a name and "
            "arguments"
        ) from error
    return encoder.call_text(name, arguments)
