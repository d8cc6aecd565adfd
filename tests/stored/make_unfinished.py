"""Writes runs that were stopped midway.

    python -m tests.stored.make_unfinished tests/stored/format-N-unfinished

Run it with the code of the release that the folders stand for. Each has the plan of a finished run
of `make`, and so must resume to that run's records.
"""

import contextlib
import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import sakiko_jax as sj
from sakiko_jax.runs import checkpoints
from sakiko_jax.runs.folder import RunFolder
from tests.stored import make


def stop_after(pieces, config, folder):
    """Runs until so many more checkpoints are saved, then stops as on Ctrl-C."""
    save, saved = checkpoints.save, []

    def counted(path, arrays):
        save(path, arrays)
        saved.append(path)
        if len(saved) == pieces:
            raise KeyboardInterrupt

    with mock.patch.object(checkpoints, "save", counted), contextlib.suppress(KeyboardInterrupt):
        sj.run(config, folder)
    assert not RunFolder(folder).ledger.find("finished")


if __name__ == "__main__":
    (root := Path(sys.argv[1])).mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["SAKIKO_HOME"] = scratch
        config, _ = make.runs(Path(scratch))["repair"]
        for name in ("seal", "test"):
            sj.run(config, root / name, development_only=True)
            # Nothing reads development's checkpoints after the seal, and they are large.
            for piece in (root / name).glob("checkpoints/*/"):
                shutil.rmtree(piece)
        stop_after(2, config, root / "test")  # The baseline, and one piece of the arms.
        config.execution.checkpoint_tokens = 500
        stop_after(2, config, root / "development")
        for folder in root.iterdir():
            make.tidy(folder)
