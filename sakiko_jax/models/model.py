"""A loaded model, and its plain forward pass."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from sakiko_jax import interventions
from sakiko_jax.errors import InputError
from sakiko_jax.models.decoder import Block, Ends
from sakiko_jax.models.spec import BlockSpec, Spec


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["params"],
    meta_fields=["spec", "name", "folder"],
)
@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """A pytree whose leaves are the weights."""

    params: dict = dataclasses.field(repr=False)
    spec: Spec = dataclasses.field(repr=False)
    name: str
    folder: str

    @property
    def layers(self) -> int:
        return len(self.spec.blocks)

    @property
    def width(self) -> int:
        return self.spec.width

    @property
    def dtype(self) -> np.dtype:
        return self.params["ends"]["embedding"].dtype

    @property
    def tokenizer(self) -> Any:
        """The Hugging Face tokenizer, loaded on first use."""
        return load_tokenizer(self.folder)

    def block(self, layer: int) -> tuple[BlockSpec, dict]:
        return self.spec.blocks[layer], self.params["blocks"][layer]


@functools.cache
def load_tokenizer(folder: str) -> Any:
    from transformers import AutoTokenizer  # Seconds to import, and only text needs it.

    try:
        return AutoTokenizer.from_pretrained(folder)
    except (OSError, ValueError) as error:
        raise InputError(f"{folder} has no usable tokenizer: {error}") from error


def check_layer(layer: int, layers: int) -> None:
    if not isinstance(layer, int | np.integer) or not 0 <= layer < layers:
        raise InputError(f"Layer {layer} is out of range: the model has layers 0 to {layers - 1}.")


def forward(
    model: Model, tokens: Int[ArrayLike, "... T"], edit: interventions.Edits = None
) -> Float[Array, "... T V"]:
    """Logits from one ordinary causal pass. Pure: it works under `jit`, `vmap` and `grad`.

    Each edit holds one arm, and its positions are "all" or a mask that broadcasts to `tokens`.
    """
    edits = interventions.as_edits(edit)
    for one in edits:
        check_layer(one.layer, model.layers)
    ids = jnp.asarray(tokens)
    masks = {
        i: jnp.broadcast_to(jnp.asarray(one.positions), ids.shape)
        for i, one in enumerate(edits)
        if not isinstance(one.positions, str)
    }

    def sequence(row: Int[Array, " T"], row_masks: dict[int, Array]) -> Float[Array, "T V"]:
        row_edits = [
            dataclasses.replace(one, positions=row_masks.get(i, one.positions))
            for i, one in enumerate(edits)
        ]
        ends = Ends(model.spec).bind({"params": model.params["ends"]})
        h = ends.embed(row)
        for layer, spec in enumerate(model.spec.blocks):
            block = Block(spec).bind({"params": model.params["blocks"][layer]})
            h = block.plain(h, jnp.arange(len(row)), functools.partial(_hook, row_edits, layer))
        return ends.logits(h)

    batched = sequence
    for _ in range(ids.ndim - 1):
        batched = jax.vmap(batched)
    return batched(ids, masks)


def _hook(
    edits: interventions.Edits, layer: int, site: str, h: Float[Array, "T D"]
) -> Float[Array, "T D"]:
    return interventions.apply(edits, h, site, layer)
