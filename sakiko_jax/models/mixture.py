"""Sends each token through its chosen experts only. k is the number of experts a token."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from sakiko_jax.models.spec import Experts

Expert = Callable[[Int[Array, ""], Float[Array, "tile D"]], Float[Array, "tile D"]]


def route(
    spec: Experts, logits: Float[Array, "T E"]
) -> tuple[Float[Array, "T k"], Int[Array, "T k"]]:
    weights, chosen = jax.lax.top_k(jax.nn.softmax(logits), spec.per_token)
    return weights / weights.sum(axis=-1, keepdims=True) if spec.renormalise else weights, chosen


def dispatch(
    spec: Experts, expert: Expert, x: Float[Array, "T D"], chosen: Int[Array, "T k"]
) -> Float[Array, "T k D"]:
    """Each token's output from each of its experts.

    Tokens are sorted by expert into tiles of half an average expert's load, so however they are
    routed, none is dropped and the padding costs at most half as much again.
    """
    wanted = chosen.ravel()
    tile = -(-len(wanted) // (2 * spec.count))
    tiles = (len(wanted) + spec.count * (tile - 1)) // tile
    picks = jax.nn.one_hot(wanted, spec.count, dtype=jnp.int32)
    own_tiles = -(-picks.sum(axis=0) // tile)
    ends = jnp.cumsum(own_tiles)
    rank = jnp.sum((jnp.cumsum(picks, axis=0) - 1) * picks, axis=1)
    slot = (ends - own_tiles)[wanted] * tile + rank
    inputs = jnp.zeros((tiles * tile, x.shape[1])).at[slot].set(x.repeat(spec.per_token, axis=0))
    owners = jnp.sum(jnp.arange(tiles)[:, None] >= ends[:-1], axis=1)
    # Checkpointed, or a gradient would keep a copy of an expert's weights for every tile.
    one_tile = jax.checkpoint(lambda pair: expert(*pair))
    outputs = jax.lax.map(one_tile, (owners, inputs.reshape(tiles, tile, -1)))
    return outputs.reshape(tiles * tile, -1)[slot].reshape(*chosen.shape, -1)
