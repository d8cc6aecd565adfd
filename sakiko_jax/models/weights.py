"""Fills the decoder's parameters from safetensors files."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import safetensors
from jaxtyping import Array

from sakiko_jax.errors import InputError
from sakiko_jax.models.spec import Spec

_EMBEDDING, _HEAD = "embed_tokens.weight", "lm_head.weight"
# A stored head is left over only when it is tied to the embedding.
_IDLE = (
    _HEAD,
    "rotary_emb.inv_freq",
    "_tower.",
    "multi_modal_projector.",
    "embed_vision.",
    "embed_audio.",
)


def weight_files(folder: Path) -> list[Path]:
    index = folder / "model.safetensors.index.json"
    names = ["model.safetensors"]
    if index.exists():
        names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
    for name in names:
        if not (folder / name).exists():
            raise InputError(f"{folder} has no {name}. Only safetensors weights can be loaded.")
    return [folder / name for name in names]


class Tensors:
    """A checkpoint's tensors, and which of them have not been read."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files = {name: file for file in weight_files(folder) for name in _names_in(file)}
        self.unread = set(self._files)

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def ending_in(self, ending: str) -> str:
        """The name with whatever prefix it has here: multimodal checkpoints nest the decoder."""
        return min((name for name in self._files if name.endswith(ending)), default=ending)

    def read(self, name: str, *part: slice) -> np.ndarray:
        if name not in self:
            raise InputError(f"{self._folder}: the tensor {name} is missing.")
        self.unread.discard(name)
        # Opened for each tensor, so that the file's pages do not stay mapped beside the copy.
        with safetensors.safe_open(self._files[name], "numpy") as file:
            return file.get_slice(name)[part] if part else file.get_tensor(name)


class Wanted(NamedTuple):
    """One parameter of one block."""

    prefix: str  # Of all the decoder's tensors.
    layer: int
    kind: str  # "weight" or "bias"
    shape: tuple[int, ...]

    @property
    def block(self) -> str:
        return f"{self.prefix}layers.{self.layer}."


Modules = dict[str, str | Callable[[Tensors, Wanted], np.ndarray]]
"""Each of our modules' stored name; modules that name the same tensor split its rows.

Where a name is not enough, a function that finds the array.
"""


def read_weights(folder: Path, spec: Spec, modules: Modules, shapes: dict) -> dict:
    """The parameters, laid out as in `shapes`. Every stored tensor must be used or known as idle.

    A host holds one tensor at a time, and keeps only its own devices' parts of it.
    """
    tensors = Tensors(folder)
    prefix = tensors.ending_in(_EMBEDDING).removesuffix(_EMBEDDING)
    ends = {
        "embedding": prefix + _EMBEDDING,
        "final_norm": prefix + "norm.weight",
        "head": tensors.ending_in(_HEAD),
    }

    def checked(name: str, stored: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        if stored.shape != shape:
            raise InputError(f"{folder}: {name} has shape {stored.shape}, not {shape}.")
        return stored

    def placed(array: np.ndarray, leaf: jax.ShapeDtypeStruct) -> Array:
        return jax.make_array_from_callback(
            leaf.shape, leaf.sharding, lambda part: array[part].astype(leaf.dtype, order="C")
        )

    def read_end(path: tuple, leaf: jax.ShapeDtypeStruct) -> Array:
        name = ends[path[0].key]
        return placed(checked(name, tensors.read(name), leaf.shape), leaf)

    def read_block(path: tuple, leaf: jax.ShapeDtypeStruct) -> Array:
        layer, module, kind = path[0].idx, path[1].key, path[2].key
        wanted, source = Wanted(prefix, layer, kind, leaf.shape), modules[module]
        if callable(source):
            return placed(checked(wanted.block + module, source(tensors, wanted), leaf.shape), leaf)
        fused = [other for other, stored in modules.items() if stored == source]
        sizes = [shapes["blocks"][layer][other][kind].shape[0] for other in fused]
        name, start = f"{wanted.block}{source}.{kind}", sum(sizes[: fused.index(module)])
        whole = checked(name, tensors.read(name), (sum(sizes), *leaf.shape[1:]))
        return placed(whole[start : start + leaf.shape[0]], leaf)

    params = {
        "ends": jax.tree.map_with_path(read_end, shapes["ends"]),
        "blocks": jax.tree.map_with_path(read_block, shapes["blocks"]),
    }
    # A layer that borrows its keys and values may still store weights for making them.
    borrowers = (i for i, block in enumerate(spec.blocks) if block.borrows_at is not None)
    idle = [*_IDLE, *(f"layers.{i}.self_attn.{kind}_" for i in borrowers for kind in "kv")]
    if strays := sorted(name for name in tensors.unread if not any(x in name for x in idle)):
        raise InputError(
            f"{folder}: config.json has no use for the tensors {', '.join(strays[:5])}."
        )
    return params


def _names_in(path: Path) -> list[str]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return file.keys()
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is not a whole safetensors file: {error}") from error
