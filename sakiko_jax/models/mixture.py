"""Sends each token through its chosen experts only.

It does not use `jax.lax.ragged_dot`, which in JAX 0.10 cannot be vmapped over arms that share their
weights, and on a CPU runs every token through every expert.

Axis letters: T tokens, D width, E experts, k experts a token.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from sakiko_jax.models.spec import Experts

Expert = Callable[[Int[Array, ""], Float[Array, "tile D"]], Float[Array, "tile D"]]

# The side of a TPU's matrix unit. A tile with fewer rows takes about as long there, or on a GPU,
# since it reads the same weights.
_ACCELERATOR_TILE = 128


def route(
    spec: Experts, logits: Float[Array, "T E"], bias: Float[Array, " E"] | float = 0.0
) -> tuple[Float[Array, "T k"], Int[Array, "T k"]]:
    """Each token's k largest weights, and their experts.

    Args:
      spec: The mixture's options.
      logits: The router's, `[T, E]`.
      bias: Added to the weights for choosing among them, and for nothing else.
    """
    every = jax.nn.sigmoid(logits) if spec.sigmoid_scale else jax.nn.softmax(logits)
    _, chosen = jax.lax.top_k(every + bias, spec.per_token)
    weights = jnp.take_along_axis(every, chosen, axis=-1)
    if spec.renormalise:
        weights /= weights.sum(axis=-1, keepdims=True) + 1e-20  # Sigmoids can all underflow.
    return weights * (spec.sigmoid_scale or 1), chosen


def dispatch(
    spec: Experts, expert: Expert, x: Float[Array, "T D"], chosen: Int[Array, "T k"]
) -> Float[Array, "T k D"]:
    """Runs each token through each of its experts.

    Tokens are sorted by expert into tiles, enough of them that no routing drops a token. On a CPU a
    tile is half an average expert's load, so the padding costs at most half as much again. On an
    accelerator the cost is that of reading an expert's weights for each tile, so tiles are larger.

    Args:
      spec: The mixture's sizes.
      expert: From an expert's index and some tokens `[tile, D]`, their outputs.
      x: The tokens, `[T, D]`.
      chosen: Each token's k different experts, `[T, k]`.

    Returns:
      `[T, k, D]`.
    """
    half_load = -(-chosen.size // (2 * spec.count))
    # A token's experts differ, so no expert gets more than all of the tokens.
    large = max(half_load, min(_ACCELERATOR_TILE, len(x)))
    return jax.lax.platform_dependent(
        x,
        chosen,
        cpu=functools.partial(_in_tiles, spec, expert, half_load),
        default=functools.partial(_in_tiles, spec, expert, large),
    )


def _in_tiles(
    spec: Experts, expert: Expert, tile: int, x: Float[Array, "T D"], chosen: Int[Array, "T k"]
) -> Float[Array, "T k D"]:
    assigned = chosen.ravel()
    with_most_padding = (len(assigned) + spec.count * (tile - 1)) // tile
    tiles = min(with_most_padding, len(assigned), spec.count * -(-len(x) // tile))
    one_hot = jax.nn.one_hot(assigned, spec.count, dtype=jnp.int32)
    tiles_per_expert = -(-one_hot.sum(axis=0) // tile)
    tile_ends = jnp.cumsum(tiles_per_expert)
    rank = jnp.sum((jnp.cumsum(one_hot, axis=0) - 1) * one_hot, axis=1)
    slot = (tile_ends - tiles_per_expert)[assigned] * tile + rank
    inputs = jnp.zeros((tiles * tile, x.shape[1])).at[slot].set(x.repeat(spec.per_token, axis=0))
    expert_of_tile = jnp.sum(jnp.arange(tiles)[:, None] >= tile_ends[:-1], axis=1)
    # Checkpointed, or a gradient would keep a copy of an expert's weights for every tile.
    one_tile = jax.checkpoint(lambda pair: expert(*pair))
    outputs = jax.lax.map(one_tile, (expert_of_tile, inputs.reshape(tiles, tile, -1)))
    return outputs.reshape(tiles * tile, -1)[slot].reshape(*chosen.shape, -1)
