"""Where the per-user ledger and caches live."""

import os
from pathlib import Path


def home() -> Path:
    """The folder that `SAKIKO_HOME` names, or else `~/.sakiko`. It may not exist yet."""
    return Path(os.environ.get("SAKIKO_HOME") or "~/.sakiko").expanduser()
