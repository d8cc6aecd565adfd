"""One form that every supported sparse autoencoder maps onto. D is the width, M the latents."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

_matmul = functools.partial(jnp.matmul, precision="highest")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Autoencoder:
    """A sparse autoencoder, as a pytree. ReLU, JumpReLU and TopK ones are all of this form:

        z = (x - centre) @ w_enc + b_enc
        latents = z where it is above zero, above `threshold` and among the top `k`; else 0
        reconstruction = latents @ w_dec + b_dec

    Attributes:
      centre: Subtracted from the input first, `[D]`.
      w_enc: The encoder's weight, `[D, M]`.
      b_enc: The encoder's bias, `[M]`.
      threshold: What each latent must exceed, `[M]`. It is zero for ReLU and TopK.
      w_dec: The decoder's weight, `[M, D]`: each row is one latent's direction.
      b_dec: The decoder's bias, `[D]`.
      k: The most latents that an input keeps; 0 for no limit. It is static.

    >>> zeros, identity = jnp.zeros(3), jnp.eye(3)
    >>> top_one = Autoencoder(zeros, identity, zeros, zeros, identity, zeros, k=1)
    >>> top_one.encode(jnp.array([2.0, -7.0, 5.0])).tolist()
    [0.0, 0.0, 5.0]
    """

    centre: Float[Any, " D"]
    w_enc: Float[Any, "D M"]
    b_enc: Float[Any, " M"]
    threshold: Float[Any, " M"]
    w_dec: Float[Any, "M D"]
    b_dec: Float[Any, " D"]
    k: int = dataclasses.field(default=0, metadata={"static": True})

    @jax.jit
    def encode(self, x: Float[ArrayLike, "... D"]) -> Float[Array, "... M"]:
        """The latents `[..., M]` of activations `x`, `[..., D]`. None is negative."""
        z = _matmul(jnp.asarray(x, jnp.float32) - self.centre, self.w_enc) + self.b_enc
        latents = jnp.where(z > jnp.maximum(self.threshold, 0), z, 0)
        if not self.k:
            return latents
        values, indices = jax.lax.top_k(latents, self.k)
        return jnp.put_along_axis(jnp.zeros_like(latents), indices, values, -1, inplace=False)

    @jax.jit
    def decode(self, latents: Float[ArrayLike, "... M"]) -> Float[Array, "... D"]:
        """The activations `[..., D]` that `latents`, `[..., M]`, stand for."""
        return _matmul(latents, self.w_dec) + self.b_dec
