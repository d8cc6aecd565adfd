"""The user's home folder: paths within it, and where the per-user ledger and caches live."""

import os
from pathlib import Path


def user_path(path: str | os.PathLike) -> Path:
    """`path`, with a leading `~` expanded. A name such as Excel's `~$log.xlsx` stays as it is.

    >>> user_path("~$log.xlsx").name
    '~$log.xlsx'
    """
    return Path(os.path.expanduser(path))


def home() -> Path:
    """The folder that `SAKIKO_HOME` names, or else `~/.sakiko`. It may not exist yet."""
    return user_path(os.environ.get("SAKIKO_HOME") or "~/.sakiko")
