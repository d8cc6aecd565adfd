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

_LIST = "files.json"


def exists(path: epath.Path) -> bool:
    return store.exists(path / _LIST)


def parts(path: epath.Path) -> list[epath.Path]:
    return [path / name for name in (*files.read_json(path / _LIST)["files"], _LIST)]


@on_first_host
def save(path: epath.Path, arrays: Arrays) -> None:
    with tempfile.TemporaryDirectory() as scratch, _checkpointer() as checkpointer:
        local = Path(scratch) / "state"
        checkpointer.save(local, arrays)
        (local / "commit_success.txt").write_bytes(b"")  # It would name the scratch folder.
        names = sorted(p.relative_to(local).as_posix() for p in local.rglob("*") if p.is_file())
        for name in names:
            store.write(path / name, (local / name).read_bytes())
    files.write_json(path / _LIST, {"files": names})


@on_first_host
def restore(path: epath.Path) -> Arrays:
    with tempfile.TemporaryDirectory() as scratch, _checkpointer() as checkpointer:
        for name in files.read_json(path / _LIST)["files"]:
            if ".." not in Path(name).parts:  # A run folder may be someone else's.
                store.write(f"{scratch}/{name}", store.read(path / name))
        return {name: np.asarray(x) for name, x in checkpointer.restore(scratch).items()}


def remembered(path: epath.Path, compute: Callable[[], Arrays]) -> Arrays:
    """`compute()`, done once."""
    if exists(path):
        return restore(path)
    arrays = compute()
    save(path, arrays)
    return arrays


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp  # Slow to import, and `verify` never needs it.

    me = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)
