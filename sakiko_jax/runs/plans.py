"""Reading a plan that was frozen before some of today's config keys existed.

A key's default never changes, and means what the code did before it had the key. So a plan that
lacks a key is the same plan as one that has it at its default.
"""

import json
from collections.abc import Callable
from typing import Any

from sakiko_jax.runs import files
from sakiko_jax.runs.differences import differences

# By study, a function that gives its default config as a plan records it. The studies lie above
# this package, so they enter themselves here.
DEFAULTS: dict[str, Callable[[], dict[str, Any]]] = {}


# Fields that some earlier plans lack. Such a plan did not fix them, so any value goes with it.
_LATER_FIELDS = ("rendering", "prompts", "end_tokens")


def changes(frozen: dict[str, Any], asked: dict[str, Any]) -> list[str]:
    """Each dotted key at which the plan that is `asked` for, as JSON, differs from the `frozen`."""
    # A run goes on under a later release's parser: see `RunFolder.follow_parser`.
    unfixed = {"parser_version", *(name for name in _LATER_FIELDS if name not in frozen)}
    old, new = (
        {name: value for name, value in with_defaults(plan).items() if name not in unfixed}
        for plan in (frozen, asked)
    )
    if "adapted" not in old.get("rendering", {}):  # The rows' tokens are compared in any case.
        new.get("rendering", {}).pop("adapted", None)
    return differences(old, new)


def only_tokens_differ(changed: list[str]) -> bool:
    """Whether what `changes` gave is all in how the same rows become tokens."""
    return all(key.startswith(("data.tokens", "shared_candidates", "prompts")) for key in changed)


def with_defaults(plan: dict[str, Any]) -> dict[str, Any]:
    """The plan, with every config key that it lacks at its default."""
    return plan | {"config": _filled(plan["config"], _defaults(plan))}


def as_read(plan: dict[str, Any]) -> dict[str, Any]:
    """The plan as a study reads it, which for most plans is `with_defaults`.

    The exception is a plan that fixes only the terms on which a log will be adjudicated. It holds
    nothing but a few sections of its config, and gains none of the others, which do not apply.
    """
    filled = with_defaults(plan)
    if list(plan) == ["config"]:
        return {"config": {name: filled["config"][name] for name in plan["config"]}}
    return filled


def unknown_keys(plan: dict[str, Any]) -> list[str]:
    """The plan's config keys that this release lacks. Keys are never removed, so they are newer."""
    return _unknown(plan["config"], _defaults(plan), "")


def _defaults(plan: dict[str, Any]) -> dict[str, Any]:
    defaults_of = DEFAULTS.get(plan["config"]["study"], dict)
    return json.loads(files.canonical(defaults_of()))  # Tuples become lists, as when stored.


def _filled(stored: Any, default: Any) -> Any:
    if not (isinstance(stored, dict) and isinstance(default, dict)):
        return stored
    kept = {name: _filled(value, default.get(name)) for name, value in stored.items()}
    return kept | {name: value for name, value in default.items() if name not in stored}


def _unknown(stored: Any, default: Any, prefix: str) -> list[str]:
    # An empty default is a table whose keys are the user's own.
    if not (isinstance(stored, dict) and isinstance(default, dict) and default):
        return []
    nested = (_unknown(stored.get(name), default[name], f"{prefix}{name}.") for name in default)
    unknown_here = [prefix + name for name in stored if name not in default]
    return unknown_here + [key for keys in nested for key in keys]
