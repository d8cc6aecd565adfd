"""Fills the decoder's parameters from safetensors files."""

import json
from collections.abc import Mapping
from pathlib import Path

import jax
import numpy as np
import safetensors
from jaxtyping import Array

from sakiko_jax.errors import InputError
from sakiko_jax.models.decoder import parameter_shapes
from sakiko_jax.models.spec import Spec

_HEAD = "lm_head.weight"
_ENDS = {"embedding": "model.embed_tokens.weight", "head": _HEAD, "final_norm": "model.norm.weight"}


def weight_files(folder: Path) -> list[Path]:
    index = folder / "model.safetensors.index.json"
    names = ["model.safetensors"]
    if index.exists():
        names = sorted(set(json.loads(index.read_bytes())["weight_map"].values()))
    for name in names:
        if not (folder / name).exists():
            raise InputError(f"{folder} has no {name}. Only safetensors weights can be loaded.")
    return [folder / name for name in names]


def read_weights(folder: Path, spec: Spec, modules: Mapping[str, str], dtype: np.dtype) -> dict:
    """The parameters, matrices in `dtype`. Every stored tensor must be used or known to be idle."""
    shapes = parameter_shapes(spec)
    holders = {name: file for file in weight_files(folder) for name in _names_in(file)}
    unused = set(holders)

    def read(name: str, shape: tuple[int, ...], start: int, rows: int) -> Array:
        if name not in holders:
            raise InputError(f"{folder}: the tensor {name} is missing.")
        unused.discard(name)
        # Opened for each tensor, so that the file's pages do not stay mapped beside the copy.
        with safetensors.safe_open(holders[name], "numpy") as file:
            stored = file.get_tensor(name)
        if stored.shape != (expected := (rows, *shape[1:])):
            raise InputError(f"{folder}: {name} has shape {stored.shape}, not {expected}.")
        part = stored[start : start + shape[0]]
        return jax.device_put(part.astype(dtype if part.ndim > 1 else np.float32))

    def read_end(path: tuple, leaf: jax.ShapeDtypeStruct) -> Array:
        return read(_ENDS[path[0].key], leaf.shape, 0, leaf.shape[0])

    def read_block(path: tuple, leaf: jax.ShapeDtypeStruct) -> Array:
        layer, module, kind = path[0].idx, path[1].key, path[2].key
        fused = [other for other, stored in modules.items() if stored == modules[module]]
        sizes = [shapes["blocks"][layer][other][kind].shape[0] for other in fused]
        name = f"model.layers.{layer}.{modules[module]}.{kind}"
        return read(name, leaf.shape, sum(sizes[: fused.index(module)]), sum(sizes))

    params = {
        "ends": jax.tree.map_with_path(read_end, shapes["ends"]),
        "blocks": jax.tree.map_with_path(read_block, shapes["blocks"]),
    }
    # A stored head is left over only when it is tied to the embedding.
    if strays := sorted(n for n in unused if n != _HEAD and not n.endswith("rotary_emb.inv_freq")):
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
