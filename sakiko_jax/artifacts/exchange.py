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
    """From a finished audit's folder, or a .safetensors, .gguf or .svec file.

    A .svec file does not record its site, so it needs `site`.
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
    """To a new .safetensors, .gguf (llama.cpp) or .pt (lm-evaluation-harness) file.

    The last two lose the gate. They need the model's config, by the direction's own model name
    or by `model`, to move the edit to a block's output.
    """
    target = Path(path).expanduser()
    if (kind := target.suffix.lower()) not in (".safetensors", ".gguf", ".pt"):
        raise InputError(f"{path} must end in .safetensors, .gguf or .pt.")
    if target.exists():
        raise InputError(f"{path} exists already.")
    if kind == ".safetensors":
        content = direction_file.to_bytes(direction)
    elif not (name := model or direction.model):
        raise InputError("This direction does not name its model, so give one.")
    else:
        folder = loading.locate(name)
        added = foreign.shifts(direction, loading.read_architecture(folder)[0])
        model_type = json.loads((folder / "config.json").read_bytes())["model_type"]
        content = (
            foreign.gguf_bytes(added, model_type)
            if kind == ".gguf"
            else foreign.lm_eval_bytes(added)
        )
        if direction.gate:
            warnings.warn(
                f"A {kind} file cannot hold the router, so the edit will apply to every request. "
                "The audit's verdict does not carry over.",
                stacklevel=2,
            )
    try:
        store.write(target, content)
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error}") from error
