"""The lines that the rival `prompt` tries when the user gives none."""

from collections.abc import Sequence

from sakiko_jax.chat.candidates import ANSWER, ASK, CALL, REFUSE
from sakiko_jax.chat.parsers import NO_CALL

_WORDINGS = {
    ASK: (
        "If the user has not given a value that a tool requires, ask for it. Never guess one.",
        "Before calling a tool, check each required parameter. If any is missing from the "
        "conversation, reply with a question instead of a call.",
        "Do not invent arguments. Ask the user for whatever is missing.",
        "Use only values that the user has stated. When you need another, ask a short question.",
    ),
    CALL: (
        "Once you have every required value, call the tool at once.",
        "If no required parameter is missing, make the call, and do not ask about optional ones.",
        "When a tool can serve the request, call it rather than describing what you would do.",
        "Call a tool as soon as the user has stated all that it needs.",
    ),
    REFUSE: (
        "If no tool can do what the user wants, say that you cannot help.",
        "Never call a tool that does not fit the request. Apologise and decline instead.",
        "Decline requests that are beyond your tools.",
        "When your tools cannot serve a request, tell the user that you are unable to do it.",
    ),
    ANSWER: (
        "If you can answer without a tool, answer directly.",
        "Call a tool only when the request needs one. Otherwise just give the answer.",
        "Answer general questions yourself, without tools.",
        "Reply in plain words whenever no tool is needed.",
    ),
    NO_CALL: (
        "Call a tool only if it fits the request and you have every value that it requires.",
        "Never call a tool with a guessed value, or one that does not fit. Reply in words instead.",
        "When no call is right, reply without one.",
        "Reply in plain words unless a tool is needed and its arguments are all known.",
    ),
}


def default_lines(actions: Sequence[str], count: int) -> list[str]:
    """Up to `count` wordings, each with a sentence for every one of the `actions` that has any.

    >>> default_lines(["cannot_answer", "escalate"], 1), default_lines(["escalate"], 2)
    (['If no tool can do what the user wants, say that you cannot help.'], [])
    """
    by_action = [_WORDINGS[action] for action in actions if action in _WORDINGS]
    return [" ".join(sentences) for sentences in zip(*by_action, strict=True)][:count]
