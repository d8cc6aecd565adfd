"""Named arrays in Orbax checkpoints."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from sakiko_jax.runs.files import FORMAT

Arrays = dict[str, np.ndarray]


def save(path: Path, arrays: Arrays) -> None:
    import orbax.checkpoint as ocp  # Slow to import, and `verify` never needs it.

    with ocp.Checkpointer(ocp.StandardCheckpointHandler()) as checkpointer:
        state = ocp.args.StandardSave(arrays, custom_metadata={"format": FORMAT})
        checkpointer.save(path.resolve(), args=state, force=True)


def restore(path: Path) -> Arrays:
    import orbax.checkpoint as ocp

    with ocp.Checkpointer(ocp.PyTreeCheckpointHandler()) as checkpointer:
        return {name: np.asarray(x) for name, x in checkpointer.restore(path.resolve()).items()}


def remembered(path: Path, compute: Callable[[], Arrays]) -> Arrays:
    """`compute()`, done once: Orbax renames a checkpoint into place only when it is whole."""
    if path.exists():
        return restore(path)
    arrays = compute()
    save(path, arrays)
    return arrays
