"""Named arrays in Orbax checkpoints.

Orbax commits by renaming, which a bucket cannot do. So it writes to a scratch folder, whose files
are then stored one by one, and last of all a list of them with their hashes.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from etils import epath

from sakiko_jax.errors import InputError
from sakiko_jax.runs import files, store
from sakiko_jax.runs.hosts import on_first_host

Arrays = dict[str, np.ndarray]

_FILE_LIST = "files.json"
_SPARE_BYTES = 2**19  # For Orbax's own records.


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
    store.remove(path)  # What a crash left has other names, and would stay for good.
    with tempfile.TemporaryDirectory() as scratch, _checkpointer() as checkpointer:
        _check_room(Path(scratch), arrays)
        checkpointer.save(local := Path(scratch) / "state", arrays)
        (local / "commit_success.txt").write_bytes(b"")  # It would name the scratch folder.
        names = sorted(p.relative_to(local).as_posix() for p in local.rglob("*") if p.is_file())
        for name in names:
            store.write(path / name, (local / name).read_bytes())
        hashes = {name: files.file_digest(local / name) for name in names}
    files.write_json(path / _FILE_LIST, {"name": path.name, "files": names, "hashes": hashes})


def read(path: epath.Path) -> dict[str, bytes]:
    """The files of the checkpoint at `path`, by name.

    Raises:
      InputError: If one is missing or was changed. An earlier release kept no hashes to check.
    """
    listed = files.read_json(path / _FILE_LIST)
    if "files" not in listed or listed.get("name", path.name) != path.name:
        raise InputError(f"{path / _FILE_LIST} is not the list of this checkpoint.")
    return {
        name: files.read_hashed(path / name, listed.get("hashes", {}).get(name))
        for name in listed["files"]
        if ".." not in Path(name).parts  # A run folder may be someone else's.
    }


@on_first_host
def restore(path: epath.Path) -> Arrays:
    """The arrays that `save` stored at `path`, as NumPy arrays by name.

    Raises:
      InputError: If there is no whole checkpoint there.
    """
    with tempfile.TemporaryDirectory() as scratch, _checkpointer() as checkpointer:
        for name, content in read(path).items():
            store.write(f"{scratch}/{name}", content)
        try:
            return {name: np.asarray(x) for name, x in checkpointer.restore(scratch).items()}
        except Exception as error:  # Orbax raises plain Exception, among others.
            raise InputError(
                f"{path} cannot be read ({str(error)[:200]}). If it is among a run's checkpoints, "
                "remove it and run again."
            ) from error


def restore_or_compute(path: epath.Path, compute: Callable[[], Arrays]) -> Arrays:
    """The checkpoint at `path`. If there is none, calls `compute` and saves its arrays there."""
    if exists(path):
        return restore(path)
    arrays = compute()
    save(path, arrays)
    return arrays


def _check_room(folder: Path, arrays: Arrays) -> None:
    """Raises OSError if `arrays` do not fit. On a full disk, Orbax's threads print tracebacks."""
    size = sum(np.asarray(array).nbytes for array in arrays.values())
    trial = folder / "room"
    try:
        trial.write_bytes(bytes(size + size // 20 + _SPARE_BYTES))
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(folder)) from error
    trial.unlink()


def _checkpointer() -> Any:
    """One that waits for no other host, since only the first saves and restores."""
    import orbax.checkpoint as ocp  # Slow to import, and `verify` never needs it.

    process = jax.process_index()
    single_host = ocp.options.MultiprocessingOptions(
        primary_host=process, active_processes={process}
    )
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=single_host)
    return ocp.Checkpointer(handler, multiprocessing_options=single_host)
