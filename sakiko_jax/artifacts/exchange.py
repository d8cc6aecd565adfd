"""Loading and saving directions, in the format that a file's ending names."""

import dataclasses
import json
import os
import struct
import tokenize
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import safetensors

from sakiko_jax.artifacts import (
    direction_file,
    fix_file,
    foreign,
    gguf_file,
    numpy_file,
    torch_file,
)
from sakiko_jax.artifacts.direction import GATE_LOST, Direction
from sakiko_jax.artifacts.origin import verify_origin
from sakiko_jax.backends.interface import LanguageModel
from sakiko_jax.backends.ported import PortedModel
from sakiko_jax.data.text import existing_file
from sakiko_jax.errors import InputError
from sakiko_jax.home import user_path
from sakiko_jax.models import loading
from sakiko_jax.ranges import COUNT, list_of
from sakiko_jax.runs import store

_FOREIGN = (".gguf", ".svec", ".pt", ".pth", ".npy")


def load_direction(
    path: str | os.PathLike, site: str | None = None, layer: int | Iterable[int] | None = None
) -> Direction:
    """Reads a steering direction.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "vector.svec")
    ...     _ = path.write_text('{"directions": {"3": [0.5, -1.0]}}')
    ...     direction = load_direction(path)
    >>> direction.site, direction.vectors
    ('resid_pre', {3: array([ 0.5, -1. ], dtype=float32)})

    Args:
      path: The folder of a finished audit or dial; a .safetensors file from `save_direction`; a
        .gguf control vector of llama.cpp; a .svec file of IBM's activation-steering library; a
        .npy array; or a .pt file with tensors or lm-evaluation-harness's hooks, which needs
        PyTorch.
      site: Where the vectors are added. Bare arrays need it. A site that the file names is checked
        against it.
      layer: One layer or several, which a bare array needs too. A vector is added at each, and a
        matrix gives its rows of these numbers. From any other file, only these layers are kept.

    Returns:
      The direction. Only this package's own format holds a gate and a budget.

    Raises:
      InputError: If the file is missing, damaged, of another kind, or for another site, layer or
        operation, or if it is in a run folder that does not verify.
    """
    layers = [] if layer is None else [*layer] if isinstance(layer, Iterable) else [layer]
    list_of(COUNT, empty=layer is None).check("layer", layers)
    direction = read_direction(path, site, layers)
    if site not in (None, direction.site):
        raise InputError(f"{path} is for the site {direction.site}, not {site}.")
    if missing := [i for i in layers if i not in direction.vectors]:
        raise InputError(
            f"{path} has vectors for layers {sorted(direction.vectors)}, and not for {missing[0]}."
        )
    kept = {i: direction.vectors[i] for i in layers or direction.vectors}
    if len(kept) < len(direction.vectors):  # The verdict was about all of them.
        return dataclasses.replace(direction, vectors=kept, verdict="", caveat="")
    return direction


def read_direction(path: str | os.PathLike, site: str | None, layers: Sequence[int]) -> Direction:
    """As `load_direction`, but it takes the file as it is.

    Args:
      path: As there.
      site: Used only if the file does not name its own.
      layers: Likewise.
    """
    given = user_path(path)
    verify_origin(given)
    if _holds(given, fix_file.NAME, "sakiko_fix"):
        raise InputError(
            f"{path} holds a fix from `sakiko repair`, which is no single direction: .gguf, .pt "
            "and a direction's .safetensors cannot hold its gates. Use `sakiko export SOURCE "
            "FOLDER --to transformers`, or `load_fix`."
        )
    if given.is_dir() and not (given / direction_file.NAME).exists():
        raise InputError(
            f"{path} has no {direction_file.NAME}: only a dial has one, or an audit of the paper's "
            "preset that ran its test and is no cross-fit. A fix from `sakiko repair` is no "
            "single direction, and a direction's formats cannot hold its gates: export it with "
            "--to transformers."
        )
    file = existing_file(given / direction_file.NAME if given.is_dir() else given)
    readers = {
        ".safetensors": direction_file.read,
        ".gguf": gguf_file.read,
        ".svec": lambda file: foreign.read_svec(file, site),
        ".npy": lambda file: numpy_file.read(file, site, layers),
        **dict.fromkeys((".pt", ".pth"), lambda file: torch_file.read(file, site, layers)),
    }
    if file.suffix.lower() not in readers:
        raise InputError(f"{path} must end in one of {', '.join(readers)}.")
    try:
        return readers[file.suffix.lower()](file)
    except InputError as error:
        raise InputError(f"{file}: {str(error).rstrip('.')}.") from error
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        OverflowError,
        RuntimeError,
        EOFError,
        AssertionError,
        struct.error,
        SyntaxError,  # This and the next are NumPy's, of a damaged header.
        tokenize.TokenError,
        OSError,
        safetensors.SafetensorError,
    ) as error:
        raise InputError(f"{file} is not a whole {file.suffix} direction ({error!r}).") from error


def note_other_family(direction: Direction, model: LanguageModel) -> None:
    """Warns if the `direction` came from a file that names another architecture than `model`'s."""
    if isinstance(model, PortedModel):
        _note_other_family(direction, _config_of(model.checkpoint.folder)["model_type"])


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
        (lm-evaluation-harness), which keep only a shift of each block's output. If the gate that
        was tested is not in the file, both the file and a warning say so. A .npy file keeps only
        what is added: `[D]` for one layer, or `[layers, D]` with zeros for those that have none.
      model: For .gguf and .pt, the hub name or folder of the model, whose config says how to move
        the edit to a block's output. By default it is `direction.model`.

    Raises:
      InputError: If it is no `Direction`, the file exists or cannot be written, the ending is
        unknown, no model is named where one is needed, or the format cannot hold the edit.
    """
    if not isinstance(direction, Direction):
        raise InputError(
            f"Expected a Direction, with its site and layer, not {type(direction).__name__}. "
            'For a vector v, write Direction({layer: v}, "resid_post").'
        )
    target = user_path(path)
    if (ending := target.suffix.lower()) not in (".safetensors", ".gguf", ".pt", ".npy"):
        raise InputError(f"{path} must end in .safetensors, .gguf, .pt or .npy.")
    if target.exists():
        raise InputError(f"{path} exists already.")
    if ending == ".safetensors":
        content = direction_file.to_bytes(direction)
    else:
        if direction.gate:
            direction = dataclasses.replace(direction, gate=None, caveat=GATE_LOST)
        content = _foreign_bytes(direction, ending, model or direction.model)
    try:
        store.write(target, content)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error}") from error
    if direction.caveat:
        verdict = f" That verdict was {direction.verdict}." if direction.verdict else ""
        warnings.warn(f"{path}: {direction.caveat}{verdict}", stacklevel=2)


def holds_direction(path: str | os.PathLike) -> bool:
    """Whether `path` is a direction's file, in any format, or a run folder that has one."""
    given = user_path(path)
    is_foreign = given.is_file() and given.suffix.lower() in _FOREIGN
    return is_foreign or _holds(given, direction_file.NAME, "sakiko_direction")


def _holds(given: Path, name: str, metadata_key: str) -> bool:
    """Whether a folder has a file of this `name`, or a safetensors file has this key."""
    if given.is_dir():
        return (given / name).exists()
    if not given.is_file():
        return False
    try:
        with safetensors.safe_open(given, "numpy") as file:
            return metadata_key in (file.metadata() or {})
    except (OSError, safetensors.SafetensorError):  # Its own reader will say what is wrong.
        return False


def _foreign_bytes(direction: Direction, ending: str, model: str | os.PathLike) -> bytes:
    if ending == ".npy":
        return numpy_file.to_bytes(direction)
    if not model:
        raise InputError("This direction does not name its model, so give one.")
    checkpoint = loading.find(model)
    spec, _ = loading.read_architecture(checkpoint)
    shifts = foreign.output_shifts(direction, spec)
    notes = {name: text for name in ("verdict", "caveat") if (text := getattr(direction, name))}
    config = _config_of(checkpoint.folder)
    _note_other_family(direction, config["model_type"])
    if ending == ".pt":
        blocks = "language_model.layers" if "text_config" in config else "layers"
        return torch_file.to_bytes(shifts, blocks, notes)
    return gguf_file.to_bytes(shifts, config["model_type"], notes)


def _config_of(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "config.json").read_bytes())


def _note_other_family(direction: Direction, model_type: str) -> None:
    if direction.family and not gguf_file.names_family(direction.family, model_type):
        warnings.warn(
            f"The direction's file was made for a {direction.family} model, and this is a "
            f"{model_type} one. A vector means nothing in another model, even of the same width.",
            stacklevel=3,
        )
