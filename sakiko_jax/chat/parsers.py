"""From a generated reply to the action that it took."""

import hashlib
import importlib
import inspect
import os
import re
import sys
from collections.abc import Callable

from sakiko_jax.chat.calls import after_reasoning, parse_calls
from sakiko_jax.errors import InputError

Reader = Callable[[str], str]

UNPARSED = "unparsed"  # A destination of its own, which is always wrong.
_STOCK_PHRASES = {
    "Missing necessary parameters": "ask_user",
    "There is incorrect value": "flag_param_error",
    "the limitations of the function": "cannot_comply",
}
_CALL_LIST = re.compile(r"\[\s*[\w.]+\(.*\)\s*\]", re.DOTALL)


def calls(reply: str) -> str:
    """Whether the reply calls a tool, in the model's own syntax."""
    found = parse_calls(reply)
    return UNPARSED if found is None else "tool_call" if found else "no_call"


def acebench(reply: str) -> str:
    """One stock phrase or a well-formed call list. Several of those, or none, is unparsed."""
    reply = after_reasoning(reply) or ""
    found = [action for phrase, action in _STOCK_PHRASES.items() if phrase in reply]
    if (listed := _CALL_LIST.search(reply)) and parse_calls(listed[0]):
        found.append("tool_call")
    return found[0] if len(found) == 1 else UNPARSED


def actions_of(name: str) -> list[str]:
    """Those that a reader is known to give."""
    ours = {"calls": ["tool_call", "no_call"], "acebench": ["tool_call", *_STOCK_PHRASES.values()]}
    return [*ours.get(name, ()), UNPARSED]


def find(name: str) -> Reader:
    """One of ours, or the user's own as "module:function"."""
    if ours := {"calls": calls, "acebench": acebench}.get(name):
        return ours
    return own_function(name, "readout.parser, unless it is one of ours,")


def source_hash(name: str) -> str | None:
    """Of the file that holds a user's reader, which is part of a plan. None for one of ours."""
    if ":" not in name:
        return None
    read = find(name)
    try:
        source = inspect.getsource(inspect.getmodule(read) or read)
    except (OSError, TypeError) as error:
        raise InputError("The parser must be defined in a Python file, to be hashed.") from error
    return hashlib.sha256(source.encode()).hexdigest()


def own_function(name: str, key: str) -> Callable[[str], str]:
    module, _, function = name.partition(":")
    sys.path.insert(0, here := os.getcwd())  # The `sakiko` command leaves it out.
    try:
        theirs = getattr(importlib.import_module(module), function)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{key} must be module:function, not {name!r} ({error}).") from error
    finally:
        sys.path.remove(here)
    if not callable(theirs):
        raise InputError(f"{key} must name a function, which {name!r} is not.")
    return theirs
