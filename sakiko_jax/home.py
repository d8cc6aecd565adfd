"""Where the per-user ledger and caches live."""

import os
from pathlib import Path


def home() -> Path:
    return Path(os.environ.get("SAKIKO_HOME") or "~/.sakiko").expanduser()
