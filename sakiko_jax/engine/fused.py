"""Attention through cuDNN's fused kernel, which never writes the logits out."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sakiko_jax.engine.attention import KeysValues, View, visible
from sakiko_jax.models.spec import BlockSpec


def attend(
    spec: BlockSpec,
    view: View,
    keys_values: KeysValues,
    queries: Float[Array, "T N H"],
    sinks: Float[Array, " N"],
) -> Float[Array, "T N H"]:
    """As `attention.attend`, for a block with no sinks or cap. It has no gradient."""

    def over(chunks: int) -> Float[Array, "T N H"]:
        index = view.keys[:chunks].ravel()
        k, v = (x.at[index].get(mode="clip") for x in keys_values)
        mask = visible(spec, view, index)[None]
        q = queries.astype(k.dtype)
        return jax.nn.dot_product_attention(q, k, v, mask=mask, scale=1.0, implementation="cudnn")

    # The kernel's shapes are fixed, so take the shortest of a few that holds every key.
    lengths = [1 << n for n in range(len(view.keys).bit_length())]
    branch = jnp.searchsorted(np.array(lengths), view.chunks)
    return jax.lax.switch(branch, [functools.partial(over, n) for n in lengths]).astype(jnp.float32)
