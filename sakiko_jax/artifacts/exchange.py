"""Loading and saving directions, in the format that a file's ending names."""

import json
import os
import warnings
from pathlib import Path

import safetensors

from sakiko_jax.artifacts import direction_file, foreign
from sakiko_jax.artifacts.direction import Direction
from sakiko_jax.data.text import existing_file
from sakiko_jax.errors import InputError
from sakiko_jax.models import loading
from sakiko_jax.runs import store


def load_direction(path: str | os.PathLike, site: str | None = None) -> Direction:
    """Reads a steering direction.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "vector.svec")
    ...     _ = path.write_text('{"directions": {"3": [0.5, -1.0]}}')
    ...     direction = load_direction(path, site="resid_pre")
    >>> direction.site, direction.vectors
    ('resid_pre', {3: array([ 0.5, -1. ], dtype=float32)})

    Args:
      path: The folder of a finished audit or dial; a .safetensors file from `save_direction`; a
        .gguf control vector of llama.cpp; or a .svec file of IBM's activation-steering library.
      site: Where the vectors are added. A .svec file needs it, since it does not record one. Any
        other file's own site is checked against it.

    Returns:
      The direction. Only this package's own files hold a gate, a budget and a verdict.

    Raises:
      InputError: If the file is missing, damaged, of another kind, or for another site.
    """
    given = Path(path).expanduser()
    if given.is_dir() and not (given / direction_file.NAME).exists():
        raise InputError(
            f"{path} has no {direction_file.NAME}: only a dial has one, or an audit of the paper's "
            "preset that ran its test and is no cross-fit. A fix from `sakiko repair` has several "
            "gates and vectors, and is no single direction."
        )
    file = existing_file(given / direction_file.NAME if given.is_dir() else given)
    readers = {
        ".safetensors": direction_file.read,
        ".gguf": foreign.read_gguf,
        ".svec": lambda file: foreign.read_svec(file, site),
    }
    if file.suffix.lower() not in readers:
        raise InputError(f"{path} must end in one of {', '.join(readers)}.")
    try:
        direction = readers[file.suffix.lower()](file)
    except InputError as error:
        raise InputError(f"{file}: {str(error).rstrip('.')}.") from error
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        safetensors.SafetensorError,
    ) as error:
        raise InputError(f"{file} is not a whole {file.suffix} direction ({error!r}).") from error
    if site not in (None, direction.site):
        raise InputError(f"{file} is for the site {direction.site}, not {site}.")
    return direction


def save_direction(
    direction: Direction, path: str | os.PathLike, model: str | os.PathLike | None = None
) -> None:
    """Writes a steering direction to a new file, in the format that the file's ending names.

    >>> import pathlib, tempfile
    >>> import numpy as np
    >>> direction = Direction({3: np.array([0.6, 0.8])}, "mlp_out", budget=2.0)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "vector.safetensors")
    ...     save_direction(direction, path)
    ...     load_direction(path).budget
    2.0

    Args:
      direction: What to save.
      path: Ends in .safetensors, which keeps everything; or in .gguf (llama.cpp) or .pt
        (lm-evaluation-harness), which keep only a shift of each block's output. If those lose a
        gate, there is a warning.
      model: For .gguf and .pt, the hub name or folder of the model, whose config says how to move
        the edit to a block's output. By default it is `direction.model`.

    Raises:
      InputError: If the file exists or cannot be written, the ending is unknown, no model is named
        where one is needed, or the format cannot hold the edit.
    """
    target = Path(path).expanduser()
    if (ending := target.suffix.lower()) not in (".safetensors", ".gguf", ".pt"):
        raise InputError(f"{path} must end in .safetensors, .gguf or .pt.")
    if target.exists():
        raise InputError(f"{path} exists already.")
    if ending == ".safetensors":
        content = direction_file.to_bytes(direction)
    else:
        content = _foreign_bytes(direction, ending, model or direction.model)
        if direction.gate:
            warnings.warn(
                f"A {ending} file cannot hold the router, so the edit will apply to every request. "
                "The audit's verdict does not carry over.",
                stacklevel=2,
            )
    try:
        store.write(target, content)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error}") from error


def _foreign_bytes(direction: Direction, ending: str, model: str | os.PathLike) -> bytes:
    if not model:
        raise InputError("This direction does not name its model, so give one.")
    folder = loading.locate(model)
    spec, _ = loading.read_architecture(folder)
    shifts = foreign.output_shifts(direction, spec)
    if ending == ".pt":
        return foreign.lm_eval_bytes(shifts)
    model_type = json.loads((folder / "config.json").read_bytes())["model_type"]
    return foreign.gguf_bytes(shifts, model_type)
