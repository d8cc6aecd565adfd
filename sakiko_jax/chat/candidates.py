"""The standard actions, and the text that stands for each when replies are scored.

A *candidate* is the start of a reply that takes one action. A scored readout gives the model one
candidate for each action, and takes the likeliest as its decision.
"""

import re
from collections.abc import Collection

from sakiko_jax.chat.templates import CallText, Tokenize, call_opener, call_through_name
from sakiko_jax.errors import InputError
from sakiko_jax.json_text import parse_json

STANDARD = CALL, ASK, REFUSE, ANSWER = "tool_call", "request_for_info", "cannot_answer", "direct"

_OPENINGS = {ASK: "Could you please", REFUSE: "I'm sorry", ANSWER: "Sure, here"}
_OTHER_NAMES = {
    CALL: "call call_tool function_call tool tool_use use_tool",
    ASK: "ask ask_user clarify clarification follow_up",
    REFUSE: "cannot_comply decline refusal refuse reject",
    ANSWER: "answer direct_answer no_call no_tool reply respond",
}
_MEANING = {name: kind for kind, names in _OTHER_NAMES.items() for name in (kind, *names.split())}


def snake_case(action: str) -> str:
    """An action's name in lower case, with underscores between its words."""
    return re.sub(r"[ -]", "_", action.lower())


def standard_name(action: str) -> str | None:
    """Which of `STANDARD` a name means, if any.

    >>> standard_name("Tool call"), standard_name("ask"), standard_name("escalate")
    ('tool_call', 'request_for_info', None)
    """
    return _MEANING.get(snake_case(action))


def default_candidate(
    action: str, call_text: CallText, tokenize: Tokenize, tools: Collection[str] = ()
) -> str | None:
    """How a reply that takes an action may begin, if the action's name says what it is.

    Args:
      action: A standard action under any of its names, or the name of a tool to call.
      call_text: Writes a call as the model does.
      tokenize: The model's. The start of a call ends where one of the whole call's tokens does.
      tools: The names of the tools on offer.

    Returns:
      The text; None for any other action.
    """
    if action in tools:
        return call_through_name(action, call_text, tokenize)
    kind = standard_name(action)
    return call_opener(call_text, tokenize) if kind == CALL else _OPENINGS.get(kind or "")


def in_native_syntax(call: str, call_text: CallText) -> str:
    """Rewrites a data set's call, which is JSON with a name and arguments, as the model would.

    Raises:
      InputError: If `call` is not such JSON.
    """
    try:
        parsed = parse_json(call)
        name, arguments = parsed["name"], parsed["arguments"]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"with readout.call_syntax=native, the {CALL} candidate must be JSON with a name and "
            "arguments"
        ) from error
    return call_text(name, arguments)
