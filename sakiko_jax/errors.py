"""The one exception that means "fix your input"."""

__all__ = ["InputError"]


class InputError(ValueError):
    """Bad input. The message names the cause; the command line prints it and exits with 2."""
