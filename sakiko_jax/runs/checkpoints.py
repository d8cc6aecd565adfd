"""Named arrays in Orbax checkpoints.

Orbax commits by renaming, which a bucket cannot do. So it writes to a scratch folder, whose files
are then stored one by one, and last of all a list of them.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from etils import epath

from sakiko_jax.runs import files, store
from sakiko_jax.runs.hosts import on_first_host

Arrays = dict[str, np.ndarray]

_FILE_LIST = "files.json"


def exists(path: epath.Path) -> bool:
    """Whether the folder `path` holds a whole checkpoint. One cut short by a crash is not whole."""
    return store.exists(path / _FILE_LIST)


def parts(path: epath.Path) -> list[epath.Path]:
    """Every file of the checkpoint at `path`, for the ledger to hash."""
    names = files.read_json(path / _FILE_LIST)["files"]
    return [path / name for name in (*names, _FILE_LIST)]


@on_first_host
def save(path: epath.Path, arrays: Arrays) -> None:
    """Stores `arrays`, by name, as a checkpoint in the folder `path`."""
    with tempfile.TemporaryDirectory() as scratch, _checkpointer() as checkpointer:
        local = Path(scratch) / "state"
        checkpointer.save(local, arrays)
        (local / "commit_success.txt").write_bytes(b"")  # It would name the scratch folder.
        names = sorted(p.relative_to(local).as_posix() for p in local.rglob("*") if p.is_file())
        for name in names:
            store.write(path / name, (local / name).read_bytes())
    files.write_json(path / _FILE_LIST, {"files": names})


@on_first_host
def restore(path: epath.Path) -> Arrays:
    """The arrays that `save` stored at `path`, as NumPy arrays by name.

    Raises:
      InputError: If there is no whole checkpoint there.
    """
    with tempfile.TemporaryDirectory() as scratch, _checkpointer() as checkpointer:
        for name in files.read_json(path / _FILE_LIST)["files"]:
            if ".." not in Path(name).parts:  # A run folder may be someone else's.
                store.write(f"{scratch}/{name}", store.read(path / name))
        return {name: np.asarray(x) for name, x in checkpointer.restore(scratch).items()}


def restore_or_compute(path: epath.Path, compute: Callable[[], Arrays]) -> Arrays:
    """The checkpoint at `path`. If there is none, calls `compute` and saves its arrays there."""
    if exists(path):
        return restore(path)
    arrays = compute()
    save(path, arrays)
    return arrays


def _checkpointer() -> Any:
    """One that waits for no other host, since only the first saves and restores."""
    import orbax.checkpoint as ocp  # Slow to import, and `verify` never needs it.

    process = jax.process_index()
    single_host = ocp.options.MultiprocessingOptions(
        primary_host=process, active_processes={process}
    )
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=single_host)
    return ocp.Checkpointer(handler, multiprocessing_options=single_host)
