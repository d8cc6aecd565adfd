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
from sakiko_jax.lfs import refuse_pointer
from sakiko_jax.models.spec import Spec

_EMBEDDING, _HEAD = "embed_tokens.weight", "lm_head.weight"
# The hub's cache holds links, and would link to the damaged file again if only the link were gone.
_FETCH_AGAIN = "Copy it again, or for a hub model run `hf download NAME --force-download`."
# A stored head is left over only when it is tied to the embedding.
_UNUSED = (
    _HEAD,
    "rotary_emb.inv_freq",
    "_tower.",
    "multi_modal_projector.",
    "embed_vision.",
    "embed_audio.",
)


def weight_files(folder: Path) -> dict[Path, list[str]]:
    """The safetensors files of the checkpoint in `folder`, each with the names of its tensors.

    Raises:
      InputError: If one is missing or cut short, or their index is. The message names the file.
    """
    index = folder / "model.safetensors.index.json"
    files = [folder / "model.safetensors"]
    if index.exists():
        try:
            names = set(json.loads(index.read_bytes())["weight_map"].values())
            files = [folder / name for name in sorted(names)]
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{index} is not a whole index ({error}). {_FETCH_AGAIN}") from error
    return {file: _names_in(file) for file in files}


class Tensors:
    """The tensors of the checkpoint in a folder, read on demand.

    Attributes:
      unread: The names of those that nothing has asked for yet.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._files = {name: file for file, names in weight_files(folder).items() for name in names}
        self.unread = set(self._files)

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def ending_in(self, ending: str) -> str:
        """The first name with this `ending`: multimodal checkpoints nest the decoder."""
        return min((name for name in self._files if name.endswith(ending)), default=ending)

    def read(self, name: str, *part: slice) -> np.ndarray:
        """The tensor `name`, or the slices `part` of it. Raises InputError if it is missing."""
        if name not in self:
            raise InputError(f"{self._folder}: the tensor {name} is missing.")
        self.unread.discard(name)
        # Opened for each tensor, so that the file's pages do not stay mapped beside the copy.
        with safetensors.safe_open(self._files[name], "numpy") as file:
            if (dtype := file.get_slice(name).get_dtype()).startswith(("F8", "F6_", "F4")):
                raise InputError(
                    f"{self._folder}: {name} is quantised to {dtype}, which is not supported. "
                    "Load the original checkpoint."
                )
            return file.get_slice(name)[part] if part else file.get_tensor(name)


class Parameter(NamedTuple):
    """One parameter of one block, which is to be read.

    Attributes:
      prefix: What the names of all the decoder's tensors start with, such as "model.".
      layer: Which block.
      kind: "weight" or "bias".
      shape: What the decoder expects.
    """

    prefix: str
    layer: int
    kind: str
    shape: tuple[int, ...]

    @property
    def block(self) -> str:
        """What the names of this block's tensors start with."""
        return f"{self.prefix}layers.{self.layer}."


TensorNames = dict[str, str | Callable[[Tensors, Parameter], np.ndarray]]
"""For each module of `decoder.Block`, its name in a checkpoint's block.

Modules that name the same tensor split its rows, in this table's order. Where a name is not enough,
the entry is a function that reads the array.
"""


def read_weights(folder: Path, spec: Spec, tensor_names: TensorNames, shapes: dict) -> dict:
    """Reads a checkpoint onto the devices.

    A host holds one tensor at a time, and keeps only its own devices' parts of it.

    Args:
      folder: Holds the safetensors files.
      spec: The model's architecture.
      tensor_names: The family's.
      shapes: From `mesh.weight_layout`.

    Returns:
      `Model.params`.

    Raises:
      InputError: If a tensor is missing, has the wrong shape, or is left over unexpectedly.
    """
    tensors = Tensors(folder)
    prefix = tensors.ending_in(_EMBEDDING).removesuffix(_EMBEDDING)
    embedder_names = {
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

    def read_embedder(path: tuple, leaf: jax.ShapeDtypeStruct) -> Array:
        name = embedder_names[path[0].key]
        return placed(checked(name, tensors.read(name), leaf.shape), leaf)

    def read_block(path: tuple, leaf: jax.ShapeDtypeStruct) -> Array:
        layer, module, kind = path[0].idx, path[1].key, path[2].key
        parameter, source = Parameter(prefix, layer, kind, leaf.shape), tensor_names[module]
        if callable(source):
            stored = source(tensors, parameter)
            return placed(checked(parameter.block + module, stored, leaf.shape), leaf)
        fused = [other for other, its_source in tensor_names.items() if its_source == source]
        sizes = [shapes["blocks"][layer][other][kind].shape[0] for other in fused]
        name, start = f"{parameter.block}{source}.{kind}", sum(sizes[: fused.index(module)])
        whole = checked(name, tensors.read(name), (sum(sizes), *leaf.shape[1:]))
        return placed(whole[start : start + leaf.shape[0]], leaf)

    params = {
        "ends": jax.tree.map_with_path(read_embedder, shapes["ends"]),
        "blocks": jax.tree.map_with_path(read_block, shapes["blocks"]),
    }
    # A layer that borrows its keys and values may still store weights for making them.
    borrowers = (i for i, block in enumerate(spec.blocks) if block.borrows_at is not None)
    unused = [*_UNUSED, *(f"layers.{i}.self_attn.{kind}_" for i in borrowers for kind in "kv")]
    if unexpected := sorted(name for name in tensors.unread if not any(x in name for x in unused)):
        raise InputError(
            f"{folder}: config.json has no use for the tensors {', '.join(unexpected[:5])}."
        )
    return params


def _names_in(path: Path) -> list[str]:
    if not path.is_file():
        raise InputError(
            f"{path.parent} has no {path.name}, and only safetensors weights can be loaded. "
            + _FETCH_AGAIN
        )
    refuse_pointer(path)
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return file.keys()
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(
            f"{path} is not a whole safetensors file: it has {path.stat().st_size:,} bytes "
            f"({error}). {_FETCH_AGAIN}"
        ) from error
