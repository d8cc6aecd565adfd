"""Attention through cuDNN's fused kernel, which never writes the logits out."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sakiko_jax.models.mixers.attention.softmax import Queries, Softmax
from sakiko_jax.models.mixers.contexts import TreeView
from sakiko_jax.models.mixers.interface import State


def attend_tree(
    softmax: Softmax, queries: Queries, state: State, view: TreeView
) -> Float[Array, "T N H"]:
    """As `chunked.attend_tree`, but with no gradient.

    Args:
      softmax: Its options, with no cap.
      queries: Of one block of T tokens, with no sinks.
      state: The whole tree's keys and values, each `[C, K, H]`, in 16 bits.
      view: Which nodes each token may read.

    Returns:
      Each head's output, `[T, N, H]`.
    """

    def over_first(chunks: int) -> Float[Array, "T N H"]:
        index = view.ancestors[:chunks].ravel()
        k, v = (x.at[index].get(mode="clip") for x in state)
        mask = softmax.visible(view, index)[None]
        q = queries.vectors.astype(k.dtype)
        return jax.nn.dot_product_attention(q, k, v, mask=mask, scale=1.0, implementation="cudnn")

    # The kernel's shapes are fixed, so take the shortest of a few that holds every key.
    lengths = [1 << n for n in range(len(view.ancestors).bit_length())]
    shortest = jnp.searchsorted(np.array(lengths), view.chunks)
    branches = [functools.partial(over_first, length) for length in lengths]
    return jax.lax.switch(shortest, branches).astype(jnp.float32)
