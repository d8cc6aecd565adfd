"""The pieces that a block is built from.

Matmul operands take the weights' dtype; everything else stays in float32.
Axis letters: T tokens, D input features, F output features.
"""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

# The highest precision keeps float32 as float32 on a TPU, and costs nothing for narrower types.
matmul = functools.partial(
    jnp.einsum, precision=jax.lax.Precision.HIGHEST, preferred_element_type=jnp.float32
)


def unsharded(arrays: Any) -> Any:
    """A pytree of `arrays`, whole on each device of any mesh axis that is left to the compiler."""
    if not jax.sharding.get_abstract_mesh().auto_axes:
        return arrays
    return jax.lax.with_sharding_constraint(arrays, jax.sharding.PartitionSpec())


def _clamped(gate: Float[Array, "T F"], up: Float[Array, "T F"]) -> Float[Array, "T F"]:
    """gpt-oss's SwiGLU."""
    gate = jnp.minimum(gate, 7.0)
    return gate * jax.nn.sigmoid(1.702 * gate) * (jnp.clip(up, -7.0, 7.0) + 1)


GATED: dict[str, Callable[[Array, Array], Array]] = {
    "silu": lambda gate, up: jax.nn.silu(gate) * up,
    "gelu": lambda gate, up: jax.nn.gelu(gate, approximate=True) * up,
    "clamped": _clamped,
}
"""The ways in which an MLP combines its gate and up projections."""

UNGATED: dict[str, Callable[[Array], Array]] = {"relu2": lambda up: jax.nn.relu(up) ** 2}
"""The activations of an MLP that has no gate projection."""


def soft_cap(logits: Float[Array, "..."], cap: float | None) -> Float[Array, "..."]:
    """`cap * tanh(logits / cap)`, which stays within `cap` of zero. With no cap, the logits."""
    return cap * jnp.tanh(logits / cap) if cap else logits


Product = Callable[[Float[Array, "F D"], Float[Array, "T D"]], Float[Array, "T F"]]
"""`project`, or a function that gives the same values faster in some passes."""


def project(weight: Float[Array, "F D"], x: Float[Array, "T D"]) -> Float[Array, "T F"]:
    """`x @ weight.T` in float32, with `x` cast to the dtype of the `weight`."""
    return matmul("td,fd->tf", x.astype(weight.dtype), weight)


def project_few(weight: Float[Array, "F D"], x: Float[Array, "T D"]) -> Float[Array, "T F"]:
    """`project(weight, x)` for a small T, as in decoding."""

    def weight_first(weight: Array, x: Array) -> Array:
        # A CPU repacks a matmul's right operand, which for few tokens is best not the weights.
        # The barrier keeps XLA from swapping the operands back.
        return jax.lax.optimization_barrier(matmul("fd,td->ft", weight, x.astype(weight.dtype))).T

    return jax.lax.platform_dependent(weight, x, cpu=weight_first, default=project)


def project_frozen(weight: Float[Array, "F D"], x: Float[Array, "T D"]) -> Float[Array, "T F"]:
    """`project(weight, x)` for going backwards to `x` alone, with both products in bfloat16.

    Left to itself, JAX widens the weights to meet a float32 cotangent. That stands for float16,
    in which a cotangent could underflow.
    """
    if weight.dtype != jnp.bfloat16:
        return project(weight, x)
    return _project_narrow(weight, x.astype(jnp.float32))


_project_narrow = jax.custom_vjp(project)
_project_narrow.defvjp(
    lambda weight, x: (project(weight, x), weight),
    lambda weight, d_y: (None, matmul("tf,fd->td", d_y.astype(weight.dtype), weight)),
)


def linear(params: dict, x: Float[Array, "T D"], product: Product = project) -> Float[Array, "T F"]:
    """`project`, and then a bias if there is one.

    Args:
      params: "weight" `[F, D]`, and perhaps "bias" `[F]`.
      x: `[T, D]`.
      product: Stands in for `project`.

    Returns:
      `[T, F]` in float32.
    """
    return product(params["weight"], x) + params.get("bias", 0)


class Weights(nn.Module):
    """A weight and perhaps a bias, for the caller to use as it likes.

    Attributes:
      shape: Of the weight. The bias lacks its last axis.
      use_bias: Whether there is a bias.
    """

    shape: tuple[int, ...]
    use_bias: bool = False

    @nn.compact
    def arrays(self) -> dict[str, Array]:
        """The parameters: "weight" and perhaps "bias"."""
        shapes = {"weight": self.shape} | ({"bias": self.shape[:-1]} if self.use_bias else {})
        return {name: self.param(name, nn.initializers.zeros, s) for name, s in shapes.items()}

    def value(self) -> Array:
        """The weight alone."""
        return jnp.asarray(self.arrays()["weight"])


class Linear(Weights):
    """A dense layer whose weight is `[F, D]`, as PyTorch stores it.

    Attributes:
      product: As in `linear`.
    """

    product: Product = project

    def __call__(self, x: Float[Array, "T D"]) -> Float[Array, "T F"]:
        return linear(self.arrays(), x, self.product)


def unit_rms(x: Float[Array, "... D"], eps: float) -> Float[Array, "... D"]:
    """`x / sqrt(mean(x**2) + eps)`, over the last axis."""
    return x * jax.lax.rsqrt(jnp.mean(x * x, axis=-1, keepdims=True) + eps)


class RMSNorm(nn.Module):
    """`unit_rms(x, eps) * (weight + offset)`.

    Attributes:
      eps: Keeps the divisor above zero.
      offset: 1 for checkpoints that store each scale less one.
    """

    eps: float
    offset: float = 0.0

    @nn.compact
    def __call__(self, x: Float[Array, "... D"]) -> Float[Array, "... D"]:
        weight = self.param("weight", nn.initializers.ones, x.shape[-1:])
        return unit_rms(x, self.eps) * (weight + self.offset)
