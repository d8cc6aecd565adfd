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
    """A pytree. A latent is kept if it is above zero, above its threshold and among the top `k`."""

    centre: Float[Any, " D"]  # Taken from the input first.
    w_enc: Float[Any, "D M"]
    b_enc: Float[Any, " M"]
    threshold: Float[Any, " M"]
    w_dec: Float[Any, "M D"]
    b_dec: Float[Any, " D"]
    k: int = dataclasses.field(default=0, metadata={"static": True})  # Zero keeps any number.

    @jax.jit
    def encode(self, x: Float[ArrayLike, "... D"]) -> Float[Array, "... M"]:
        raw = _matmul(jnp.asarray(x, jnp.float32) - self.centre, self.w_enc) + self.b_enc
        latents = jnp.where(raw > jnp.maximum(self.threshold, 0), raw, 0)
        if not self.k:
            return latents
        values, places = jax.lax.top_k(latents, self.k)
        return jnp.put_along_axis(jnp.zeros_like(latents), places, values, -1, inplace=False)

    @jax.jit
    def decode(self, latents: Float[ArrayLike, "... M"]) -> Float[Array, "... D"]:
        return _matmul(latents, self.w_dec) + self.b_dec
