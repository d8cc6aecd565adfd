"""The parsers that `readout.parser` can name. Each reads the action that a reply takes."""

import hashlib
import importlib
import inspect
import os
import re
import sys
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

from sakiko_jax.chat.actions import ACTIONS, UNPARSED, is_settled, parse_action
from sakiko_jax.chat.calls import after_reasoning, parse_calls
from sakiko_jax.errors import InputError

VERSION = 2  # Of our parsers, for plans. Raise it when any reads a reply as another action.
NO_CALL = "no_call"  # All prose as one action.

_STOCK_PHRASES = {
    "Missing necessary parameters": "ask_user",
    "There is incorrect value": "flag_param_error",
    "the limitations of the function": "cannot_comply",
}
_CALL_LIST = re.compile(r"\[\s*[\w.]+\(.*\)\s*\]", re.DOTALL)


class Parser(NamedTuple):
    """One way to read replies.

    Attributes:
      read: From a reply's text and the names of the tools on offer to its action.
      actions: Those that it is known to give, besides `UNPARSED`.
      is_settled: From the same arguments, whether the start of a reply already fixes its action, so
        that decoding can stop. None if that cannot be told.
    """

    read: Callable[[str, Collection[str]], str]
    actions: tuple[str, ...] = ()
    is_settled: Callable[[str, Collection[str]], bool] | None = None


def calls(reply: str) -> str:
    """Reads "tool_call" in a call of the model's own syntax, and "no_call" in any prose."""
    parsed = parse_calls(reply)
    return UNPARSED if parsed is None else "tool_call" if parsed else NO_CALL


def acebench(reply: str) -> str:
    """Reads one of ACEBench's stock phrases, or a list of calls. Several, or none, is unparsed."""
    reply = after_reasoning(reply) or ""
    actions = [action for phrase, action in _STOCK_PHRASES.items() if phrase in reply]
    if (listed := _CALL_LIST.search(reply)) and parse_calls(listed[0]):
        actions.append("tool_call")
    return actions[0] if len(actions) == 1 else UNPARSED


PARSERS = {
    "actions": Parser(parse_action, ACTIONS, is_settled),
    "calls": Parser(lambda reply, _: calls(reply), ("tool_call", NO_CALL)),
    "acebench": Parser(lambda reply, _: acebench(reply), ("tool_call", *_STOCK_PHRASES.values())),
}


def find(name: str) -> Parser:
    """One of `PARSERS`, or the user's function from a reply's text to its action.

    Args:
      name: A key of `PARSERS`, or "module:function".

    Returns:
      The parser. A user's raises InputError when it fails on a reply, or gives no string.

    Raises:
      InputError: If there is no such function.
    """
    if name in PARSERS:
        return PARSERS[name]
    function = _users_function(name)

    def read(reply: str, tool_names: Collection[str]) -> str:
        try:
            action = function(reply)
        except Exception as error:  # It is the user's own code.
            raise InputError(f"readout.parser failed on {reply[:200]!r}: {error!r}") from error
        if not isinstance(action, str):
            raise InputError(f"readout.parser gave {action!r} for {reply[:200]!r}, not an action.")
        return action

    return Parser(read)


def source_hash(name: str) -> str | None:
    """The SHA-256 of the file that holds a user's parser, for the plan. None for one of ours.

    Raises:
      InputError: If the function cannot be found, or was not defined in a file.
    """
    if ":" not in name:
        return None
    function = _users_function(name)
    try:
        source = inspect.getsource(inspect.getmodule(function) or function)
    except (OSError, TypeError) as error:
        raise InputError("The parser must be defined in a Python file, to be hashed.") from error
    return hashlib.sha256(source.encode()).hexdigest()


def own_function(name: str, key: str) -> Callable[[Any], Any]:
    """Imports a user's function, looking in the working folder first.

    Args:
      name: As "module:function".
      key: The setting that named it, for messages.

    Raises:
      InputError: If there is no such function.
    """
    module, _, attribute = name.partition(":")
    sys.path.insert(0, here := os.getcwd())  # The `sakiko` command leaves it out.
    try:
        function = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"{key} must be module:function, not {name!r} ({error}).") from error
    finally:
        sys.path.remove(here)
    if not callable(function):
        raise InputError(f"{key} must name a function, which {name!r} is not.")
    return function


def _users_function(name: str) -> Callable[[str], str]:
    return own_function(name, "readout.parser, unless it is one of ours,")
