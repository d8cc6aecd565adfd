"""The one exception that means "fix your input"."""

import importlib
from typing import Any

__all__ = ["InputError"]


class InputError(ValueError):
    """Bad input. The message names the cause; the command line prints it and exits with 2."""


def optional(module: str, extra: str) -> Any:
    """A module that only some uses need."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"This needs {module}: install sakiko_jax[{extra}].") from error
