"""The one exception that means "fix your input"."""

import importlib
from typing import Any

__all__ = ["InputError"]


class InputError(ValueError):
    """Bad input: a file, config or argument that the user can put right.

    The message names the cause, and the file and row where there is one. The command line prints
    it with no traceback, and exits with 2.

    >>> import sakiko_jax as sj
    >>> try:
    ...     sj.parse_calls([1, 2, 3])
    ... except sj.InputError as error:
    ...     print(error)
    parse_calls takes text. Decode the token ids first.
    """


def import_optional(module: str, extra: str) -> Any:
    """Imports a dependency that only some uses need.

    Args:
      module: Its name, as `import` takes it.
      extra: The extra of this package that installs it.

    Returns:
      The module.

    Raises:
      InputError: If it is not installed. The message says what to install.
    """
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"This needs {module}: install sakiko_jax[{extra}].") from error


def expect(is_right: bool, wanted: str, given: object) -> None:
    """Raises InputError for an argument of the wrong kind.

    Args:
      is_right: Whether it is of the right kind.
      wanted: What that is, in words.
      given: The argument.

    >>> expect(False, "an Edit", [1.0])
    Traceback (most recent call last):
    sakiko_jax.errors.InputError: Expected an Edit, not list.
    """
    if not is_right:
        raise InputError(f"Expected {wanted}, not {type(given).__name__}.")
