"""Fills the decoder's parameters from a checkpoint's tensors."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from sakiko_jax.errors import InputError
from sakiko_jax.models import quantisation
from sakiko_jax.models.spec import Spec
from sakiko_jax.models.tensors import Tensors, is_outside_decoder

_HEAD = "lm_head.weight"
# A stored head is left over only when it is tied to the embedding.
_UNUSED = (_HEAD, "rotary_emb.inv_freq", *quantisation.ACTIVATION_SCALES)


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


TensorNames = dict[str, str | tuple[str, ...] | Callable[[Tensors, Parameter], np.ndarray]]
"""For each module of `decoder.Block`, its name in a checkpoint's block.

Of several names, the one that the checkpoint has is used. Modules that name the same tensor split
its rows, in this table's order. Where a name is not enough, the entry is a function that reads the
array. The names of "embedding" and "final_norm" are the decoder's, and not a block's.
"""


def read_weights(
    folder: Path, tensors: Tensors, spec: Spec, tensor_names: TensorNames, shapes: dict
) -> dict:
    """Reads a checkpoint onto the devices.

    A host holds one tensor at a time, and keeps only its own devices' parts of it.

    Args:
      folder: The checkpoint's, for messages.
      tensors: Its tensors.
      spec: Its architecture, before any adapter.
      tensor_names: The family's.
      shapes: From `mesh.weight_layout`.

    Returns:
      `Model.params`.

    Raises:
      InputError: If a tensor is missing, has the wrong shape, or is left over unexpectedly.
    """

    def first_stored(module: str, full_name: Callable[[str], str]) -> str:
        source = tensor_names[module]
        assert not callable(source)
        names = [full_name(name) for name in ([source] if isinstance(source, str) else source)]
        return next((name for name in names if name in tensors), names[0])

    embedding = first_stored("embedding", lambda name: tensors.ending_in(f"{name}.weight"))
    prefix = embedding.removesuffix(".weight").rpartition(".")[0]
    prefix += "." * bool(prefix)
    embedder_names = {
        "embedding": embedding,
        "final_norm": f"{prefix}{tensor_names['final_norm']}.weight",
        "head": tensors.ending_in(_HEAD),
    }
    if spec.tied_head:
        tensors.tie(embedder_names["head"], embedding)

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
        present = shapes["blocks"][layer]
        fused = [
            m for m, its_source in tensor_names.items() if its_source == source and m in present
        ]
        sizes = [present[other][kind].shape[0] for other in fused]
        name = first_stored(module, lambda name: f"{parameter.block}{name}.{kind}")
        start = sum(sizes[: fused.index(module)])
        whole = checked(name, tensors.read(name), (sum(sizes), *leaf.shape[1:]))
        return placed(whole[start : start + leaf.shape[0]], leaf)

    params = {
        "ends": jax.tree.map_with_path(read_embedder, shapes["ends"]),
        "blocks": jax.tree.map_with_path(read_block, shapes["blocks"]),
    }
    # A layer that borrows its keys and values may still store weights for making them.
    borrowers = (i for i, block in enumerate(spec.blocks) if block.borrows_at is not None)
    unused = [*_UNUSED, *(f"layers.{i}.self_attn.{kind}_" for i in borrowers for kind in "kv")]
    left = (name for name in tensors.unread if not is_outside_decoder(name))
    if unexpected := sorted(name for name in left if not any(x in name for x in unused)):
        raise InputError(
            f"{folder}: config.json has no use for the tensors {', '.join(unexpected[:5])}."
        )
    return params
