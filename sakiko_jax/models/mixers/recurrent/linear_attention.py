"""Linear attention with decay, a chunk at a time, where the chunk may branch.

Each head holds a matrix. Along any line of tokens,

    matrix = exp(log_decay) * matrix + outer(key, value)
    output = query @ matrix

The delta rule writes `rate * (value - key @ decayed matrix)` in place of the value. Unrolled over a
chunk, both are attention among its tokens, plus what is left of the matrix from before it. Taking
"ancestor" for "earlier token" makes that hold for branches too.

Axis letters: T and S tokens, G key heads, J value heads for each, K key size, V value size.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from sakiko_jax.models.layers import matmul
from sakiko_jax.models.mixers.contexts import Chunk


class Inputs(NamedTuple):
    """What a chunk's tokens bring.

    Attributes:
      queries: `[T, G, K]`.
      keys: `[T, G, K]`.
      values: `[T, G, J, V]`.
      log_decay: `[T, G, J]`, at most zero.
      rate: The delta rule's, `[T, G, J]`. None writes the values as they are.
    """

    queries: Float[Array, "T G K"]
    keys: Float[Array, "T G K"]
    values: Float[Array, "T G J V"]
    log_decay: Float[Array, "T G J"]
    rate: Float[Array, "T G J"] | None = None


def advance(
    matrix: Float[Array, "G K J V"], inputs: Inputs, chunk: Chunk
) -> tuple[Float[Array, "T G J V"], Float[Array, "G K J V"]]:
    """Takes the heads' matrices through a chunk.

    Args:
      matrix: Before the chunk, `[G, K, J, V]`.
      inputs: Of its tokens.
      chunk: How they descend from each other.

    Returns:
      Each token's output `[T, G, J, V]`, and the matrices after the chunk's exit.
    """
    queries, keys, values, log_decay, rate = inputs
    total = matmul("gjs,ts->gjt", jnp.moveaxis(log_decay, 0, 2), chunk.ancestry.astype(jnp.float32))
    gaps = total[..., :, None] - total[..., None, :]
    between, since_start = jnp.exp(jnp.where(chunk.ancestry, gaps, -jnp.inf)), jnp.exp(total)

    def from_before(readers: Float[Array, "T G K"]) -> Float[Array, "G J T V"]:
        read = matmul("tgk,gkx->gtx", readers, matrix.reshape(*matrix.shape[:2], -1))
        return since_start[..., None] * read.reshape(*read.shape[:2], *values.shape[2:]).swapaxes(
            1, 2
        )

    def overlaps(readers: Float[Array, "T G K"]) -> Float[Array, "G J T S"]:
        return between * matmul("tgk,sgk->gts", readers, keys)[:, None]

    written = jnp.moveaxis(values, 0, 2)
    if rate is not None:
        rate = jnp.moveaxis(rate, 0, 2)[..., None]
        written = _solve(rate * overlaps(keys), rate * (written - from_before(keys)))
    outputs = from_before(queries) + matmul("gjts,gjsv->gjtv", overlaps(queries), written)
    fading, lasting = since_start[:, :, chunk.exit], between[:, :, chunk.exit, :, None] * written
    if len(keys) == 1:  # Unlike a matmul, this fuses with the sum, and needs no second matrix.
        added = keys[0, :, :, None, None] * lasting[:, None, :, 0]
    else:
        added = matmul("sgk,gjsv->gkjv", keys, lasting)
    return jnp.moveaxis(outputs, 2, 0), fading[:, None, :, None] * matrix + added


def _solve(lower: Float[Array, "... T T"], b: Float[Array, "... T V"]) -> Float[Array, "... T V"]:
    """Solves `x + tril(lower, -1) @ x = b`, with matmuls alone.

    The inverse of a triangular matrix follows from those of the two halves of its diagonal, so each
    round doubles the size of the blocks that have been inverted.
    """
    index, size = jnp.arange(lower.shape[-1]), 1
    inverse = jnp.eye(len(index))
    while size < len(index):
        block = index // size
        corner = jnp.where((block[:, None] == block + 1) & (block % 2 == 0), lower, 0)
        inverse -= corner if size == 1 else _times(inverse, _times(corner, inverse))
        size *= 2
    return _times(inverse, b) if size > 1 else b


def _times(a: Float[Array, "... T S"], b: Float[Array, "... S V"]) -> Float[Array, "... T V"]:
    return matmul("...ts,...sv->...tv", a, b)
