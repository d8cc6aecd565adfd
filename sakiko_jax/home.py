"""The user's home folder: paths within it, and where the per-user ledger and caches live."""

import os
from pathlib import Path

from sakiko_jax.errors import expect


def user_path(path: str | os.PathLike) -> Path:
    """`path`, with a leading `~` expanded. A name such as Excel's `~$log.xlsx` stays as it is.

    >>> user_path("~$log.xlsx").name
    '~$log.xlsx'
    """
    return Path(expanded(path))


def expanded(path: str | os.PathLike) -> str:
    """As `user_path`, but as text. Raises InputError for anything that is no path."""
    expect(isinstance(path, str | os.PathLike), "the path of a file or folder", path)
    return os.path.expanduser(path)


def home() -> Path:
    """The folder that `SAKIKO_HOME` names, or else `~/.sakiko`. It may not exist yet."""
    return user_path(os.environ.get("SAKIKO_HOME") or "~/.sakiko")
