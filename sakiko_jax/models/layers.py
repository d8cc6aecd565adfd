"""The pieces that a block is built from.

Matmul operands take the weights' dtype; everything else stays in float32.
"""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from sakiko_jax.models.spec import BlockSpec

# The highest precision keeps float32 as float32 on a TPU, and costs nothing for narrower types.
matmul = functools.partial(
    jnp.einsum, precision=jax.lax.Precision.HIGHEST, preferred_element_type=jnp.float32
)


def _clamped(gate: Float[Array, "T F"], up: Float[Array, "T F"]) -> Float[Array, "T F"]:
    gate = jnp.minimum(gate, 7.0)
    return gate * jax.nn.sigmoid(1.702 * gate) * (jnp.clip(up, -7.0, 7.0) + 1)


GATED: dict[str, Callable[[Array, Array], Array]] = {
    "silu": lambda gate, up: jax.nn.silu(gate) * up,
    "gelu": lambda gate, up: jax.nn.gelu(gate, approximate=True) * up,
    "clamped": _clamped,
}


def soft_cap(logits: Float[Array, "..."], cap: float | None) -> Float[Array, "..."]:
    return cap * jnp.tanh(logits / cap) if cap else logits


def project(
    weight: Float[Array, "F D"], x: Float[Array, "T D"], few_tokens: bool = False
) -> Float[Array, "T F"]:
    """A CPU repacks a matmul's right operand, which for few tokens is best not the weights."""

    def weight_first(weight: Array, x: Array) -> Array:
        # The barrier keeps XLA from swapping the operands back.
        return jax.lax.optimization_barrier(matmul("fd,td->ft", weight, x)).T

    def usual(weight: Array, x: Array) -> Array:
        return matmul("td,fd->tf", x, weight)

    if not few_tokens:
        return usual(weight, x.astype(weight.dtype))
    return jax.lax.platform_dependent(
        weight, x.astype(weight.dtype), cpu=weight_first, default=usual
    )


def linear(params: dict, x: Float[Array, "T D"], few_tokens: bool = False) -> Float[Array, "T F"]:
    return project(params["weight"], x, few_tokens) + params.get("bias", 0)


class Weights(nn.Module):
    """A weight and perhaps a bias, handed over as they are."""

    shape: tuple[int, ...]
    use_bias: bool = False

    @nn.compact
    def arrays(self) -> dict[str, Array]:
        shapes = {"weight": self.shape} | ({"bias": self.shape[:-1]} if self.use_bias else {})
        return {name: self.param(name, nn.initializers.zeros, s) for name, s in shapes.items()}


class Linear(Weights):
    few_tokens: bool = False

    def __call__(self, x: Float[Array, "T D"]) -> Float[Array, "T F"]:
        return linear(self.arrays(), x, self.few_tokens)


def unit_rms(x: Float[Array, "... D"], eps: float) -> Float[Array, "... D"]:
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + eps)


class RMSNorm(nn.Module):
    spec: BlockSpec

    @nn.compact
    def __call__(self, x: Float[Array, "... D"]) -> Float[Array, "... D"]:
        weight = self.param("weight", nn.initializers.ones, x.shape[-1:])
        return unit_rms(x, self.spec.norm_eps) * (weight + self.spec.norm_offset)
