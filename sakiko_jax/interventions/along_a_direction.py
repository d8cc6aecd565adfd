"""The edits that need only a direction: add, clamp and ablate."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp

from sakiko_jax.errors import InputError, expect

if TYPE_CHECKING:
    from jaxtyping import Array, ArrayLike, Float


def add(
    h: Float[Array, "... D"], v: Float[ArrayLike, " D"], alpha: Float[ArrayLike, ""]
) -> Float[Array, "... D"]:
    """Shifts activations along a direction: `h + alpha * v`.

    Args:
      h: Activations, `[..., D]`.
      v: The direction, `[D]`. It is not normalised, so its length is part of the dose.
      alpha: The strength, a scalar.

    Returns:
      The shifted activations, `[..., D]`, computed in float32 and rounded once to `h`'s dtype.

    Raises:
      InputError: If `v` does not have the shape `[D]`.

    >>> add(jnp.array([3.0, 4.0]), jnp.array([0.0, 2.0]), -1.5).tolist()
    [3.0, 1.0]
    """
    shift = jnp.asarray(alpha, jnp.float32) * _direction_for(h, v)
    return (h.astype(jnp.float32) + shift).astype(h.dtype)


def clamp(
    h: Float[Array, "... D"], v: Float[ArrayLike, " D"], value: Float[ArrayLike, ""]
) -> Float[Array, "... D"]:
    """Sets the projection of activations on a direction, and leaves the rest of them alone.

    With `u = v / |v|`, this is `h + (value - h · u) u`.

    Args:
      h: Activations, `[..., D]`.
      v: The direction, `[D]`. Its length does not matter.
      value: What `h · u` becomes, a scalar.

    Returns:
      The clamped activations, `[..., D]`, computed in float32 and rounded once to `h`'s dtype.

    Raises:
      InputError: If `v` does not have the shape `[D]`, or is zero. Under a trace, where its value
        is unknown, a zero `v` gives NaN instead.

    >>> clamp(jnp.array([[3.0, 4.0], [1.0, -2.0]]), jnp.array([0.0, 2.0]), 5.0).tolist()
    [[3.0, 5.0], [1.0, 5.0]]
    """
    direction = _direction_for(h, v)
    norm = jnp.linalg.norm(direction)
    if not isinstance(norm, jax.core.Tracer) and norm == 0:
        raise InputError("The direction is zero, so nothing can be projected on it.")
    u = direction / norm
    h32 = h.astype(jnp.float32)
    # Not a matmul, which a TPU would round to bfloat16.
    projection = jnp.sum(h32 * u, axis=-1, keepdims=True)
    return (h32 + (jnp.asarray(value, jnp.float32) - projection) * u).astype(h.dtype)


def ablate(h: Float[Array, "... D"], v: Float[ArrayLike, " D"]) -> Float[Array, "... D"]:
    """Removes the component of activations along a direction: `h - (h · u) u`, with `u = v / |v|`.

    Args:
      h: Activations, `[..., D]`.
      v: The direction, `[D]`. Its length does not matter.

    Returns:
      `clamp(h, v, 0)`, `[..., D]`.

    Raises:
      InputError: As `clamp` does.

    >>> ablate(jnp.array([3.0, 4.0]), jnp.array([0.0, 2.0])).tolist()
    [3.0, 0.0]
    """
    return clamp(h, v, 0.0)


def width_of(h: Float[Array, "... D"]) -> int:
    """D, of the activations `h`. Anything but an array with that axis is an InputError."""
    expect(bool(getattr(h, "shape", ())), "activations as an array [..., D]", h)
    return h.shape[-1]


def _direction_for(h: Float[Array, "... D"], v: Float[ArrayLike, " D"]) -> Float[Array, " D"]:
    direction = jnp.asarray(v, jnp.float32)
    if direction.shape != (width_of(h),):
        raise InputError(
            f"The direction has shape {direction.shape}, but the activations need "
            f"({h.shape[-1]},). Use jax.vmap for several directions."
        )
    return direction
