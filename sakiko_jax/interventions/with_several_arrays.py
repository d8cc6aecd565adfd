"""The edits that need more than a direction: low-rank, rotation, and a conditional strength.

Each takes its arrays as one named tuple, which is a pytree. So it has the signature of `add`, and
goes through `jax.vmap`, `jax.grad` and an `Edit` in the same way.
"""

from __future__ import annotations

import numbers
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from sakiko_jax.errors import InputError, expect
from sakiko_jax.interventions.along_a_direction import width_of

if TYPE_CHECKING:
    from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

_LEAST_SINE = 1e-5  # Between a row and those before it. Below this, float32 gives only noise.


class LowRank(NamedTuple):
    """The arrays of `low_rank`, for a subspace of r dimensions.

    Attributes:
      basis: Independent rows that span the subspace, `[r, D]`.
      weight: `[r, D]`.
      bias: `[r]`.
    """

    basis: Any
    weight: Any
    bias: Any

    @classmethod
    def identity(cls, key: PRNGKeyArray, rank: int, width: int) -> LowRank:
        """A random subspace in which nothing is changed yet: the place to start training from.

        Args:
          key: A JAX random key.
          rank: r, from 1 to `width`.
          width: D, of the activations.

        Raises:
          InputError: If the key is a plain seed, or the rank is out of that range.
        """
        expect(isinstance(key, jax.Array), "a random key, such as jax.random.key(0)", key)
        for size in (rank, width):
            expect(isinstance(size, numbers.Integral), "a whole rank and width", size)
        if not 1 <= rank <= width:
            raise InputError(f"The rank must be from 1 to the width, {width}, not {rank}.")
        basis = _orthonormal(jax.random.normal(key, (rank, width), jnp.float32))
        return cls(basis, basis, jnp.zeros(rank, jnp.float32))


class Plane(NamedTuple):
    """The arrays of `rotate`: two directions that are not parallel. Their lengths do not matter.

    Attributes:
      start: `[D]`.
      toward: The way in which a positive angle turns `start`, `[D]`.
    """

    start: Any
    toward: Any


class Conditional(NamedTuple):
    """The arrays of `add_conditional`.

    Attributes:
      vector: What is added, `[D]`.
      weight: Of a logistic probe, which reads each token's activation, `[D]`.
      bias: Of that probe, a scalar.
    """

    vector: Any
    weight: Any
    bias: Any


Arrays = TypeVar("Arrays", LowRank, Plane, Conditional)

AXES: dict[type, tuple[str, ...]] = {
    LowRank: ("rD", "rD", "r"),
    Plane: ("D", "D"),
    Conditional: ("D", "D", ""),
}
"""For one arm, a letter for each axis of each field."""


def low_rank(
    h: Float[Array, "... D"], arrays: LowRank, alpha: Float[ArrayLike, ""] = 1.0
) -> Float[Array, "... D"]:
    """Replaces the part of activations that lies in a subspace with an affine function of them.

    This is LoReFT (arXiv 2404.03592), `h + alpha * Rᵀ (W h + b - R h)`. R is the `basis`, made
    orthonormal by Gram-Schmidt, so that an optimiser may move it freely.

    Args:
      h: Activations, `[..., D]`.
      arrays: The basis, W and b.
      alpha: How much of the replacement to make, a scalar. The paper's is 1.

    Returns:
      The edited activations, `[..., D]`, computed in float32 and rounded once to `h`'s dtype.

    Raises:
      InputError: If the arrays are not a `LowRank` of these shapes, `alpha` is no scalar, or the
        basis is not independent. Under a trace, where its values are unknown, that is not checked.

    Here the first coordinate becomes twice the second, plus one:

    >>> arrays = LowRank(basis=[[1.0, 0.0]], weight=[[0.0, 2.0]], bias=[1.0])
    >>> low_rank(jnp.array([3.0, 4.0]), arrays).tolist()
    [9.0, 4.0]
    """
    basis, weight, bias = checked(arrays, LowRank, width_of(h))
    h32, rows = h.astype(jnp.float32), _orthonormal(basis)
    change = _matmul(h32, (weight - rows).T) + bias
    return (h32 + _scalar(alpha) * _matmul(change, rows)).astype(h.dtype)


def rotate(
    h: Float[Array, "... D"], plane: Plane, angle: Float[ArrayLike, ""]
) -> Float[Array, "... D"]:
    """Turns activations within a plane. Their length, and the rest of them, stay as they are.

    With a and b the orthonormal axes of the plane, the coordinates `(h · a, h · b)` are rotated by
    the angle, as in Angular Steering (arXiv 2510.26243).

    Args:
      h: Activations, `[..., D]`.
      plane: Its `start` is a, and its `toward` gives the side of b.
      angle: In radians, a scalar.

    Returns:
      The rotated activations, `[..., D]`, computed in float32 and rounded once to `h`'s dtype.

    Raises:
      InputError: If the plane is not a `Plane` of two vectors `[D]`, the angle is no scalar, or the
        vectors are parallel. Under a trace, where their values are unknown, that is not checked.

    >>> plane = Plane(start=[1.0, 0.0, 0.0], toward=[0.0, 1.0, 0.0])
    >>> abs(rotate(jnp.array([2.0, 0.0, 5.0]), plane, jnp.pi / 2)).round(3).tolist()
    [0.0, 2.0, 5.0]
    """
    axes, h32 = _orthonormal(jnp.stack(checked(plane, Plane, width_of(h)))), h.astype(jnp.float32)
    cos, sin = (f(_scalar(angle)) for f in (jnp.cos, jnp.sin))
    turn_less_identity = jnp.array([[cos - 1, sin], [-sin, cos - 1]])
    change = _matmul(_matmul(h32, axes.T), turn_less_identity)
    return (h32 + _matmul(change, axes)).astype(h.dtype)


def add_conditional(
    h: Float[Array, "... D"], arrays: Conditional, alpha: Float[ArrayLike, ""] = 1.0
) -> Float[Array, "... D"]:
    """Adds a vector at a strength that each token's own activation sets.

    This is `h + alpha * sigmoid(h · weight + bias) * vector`. A long `weight` makes it a switch.

    Args:
      h: Activations, `[..., D]`.
      arrays: The vector and the probe.
      alpha: The strength where the probe is sure, a scalar.

    Returns:
      The shifted activations, `[..., D]`, computed in float32 and rounded once to `h`'s dtype.

    Raises:
      InputError: If the arrays are not a `Conditional` of these shapes, or `alpha` is no scalar.

    Only the token whose first coordinate is positive is moved:

    >>> arrays = Conditional(vector=[0.0, 1.0], weight=[50.0, 0.0], bias=0.0)
    >>> add_conditional(jnp.array([[1.0, 0.0], [-1.0, 0.0]]), arrays, 2.0).round().tolist()
    [[1.0, 2.0], [-1.0, 0.0]]
    """
    vector, weight, bias = checked(arrays, Conditional, width_of(h))
    h32 = h.astype(jnp.float32)
    share = jax.nn.sigmoid(jnp.sum(h32 * weight, axis=-1, keepdims=True) + bias)
    return (h32 + _scalar(alpha) * share * vector).astype(h.dtype)


def checked(arrays: Any, kind: type[Arrays], width: int) -> Arrays:
    """One arm's arrays in float32.

    Args:
      arrays: What the caller gave.
      kind: The named tuple that they should be.
      width: D, of the activations.

    Raises:
      InputError: If they are of another kind or shape.
    """
    check_kind(arrays, kind)
    converted = kind._make(jnp.asarray(x, jnp.float32) for x in arrays)
    check_shapes(kind, [x.shape for x in converted], width)
    return converted


def check_kind(arrays: Any, kind: type[Arrays]) -> None:
    """Raises InputError unless the `arrays` are of this `kind` of named tuple."""
    if not isinstance(arrays, kind):
        raise InputError(
            f"This edit takes {kind.__name__}({', '.join(kind._fields)}), and was given "
            f"{type(arrays).__name__}."
        )


def check_shapes(kind: type[Arrays], shapes: list[tuple[int, ...]], width: int) -> None:
    """Raises InputError unless one arm's arrays agree with `AXES`.

    Args:
      kind: The named tuple.
      shapes: Of its fields.
      width: D, of the activations.
    """
    sizes = {"D": width, "r": shapes[0][0] if len(shapes[0]) == 2 else 1}
    for name, axes, shape in zip(kind._fields, AXES[kind], shapes, strict=True):
        if shape != (wanted := tuple(sizes[axis] for axis in axes)):
            raise InputError(
                f"{kind.__name__}.{name} has shape {shape} for one arm, and needs {wanted}."
            )


def _scalar(strength: Float[ArrayLike, ""]) -> Float[Array, ""]:
    if (converted := jnp.asarray(strength, jnp.float32)).ndim:
        raise InputError(
            f"The strength has shape {converted.shape}, and must be a scalar. "
            "Use jax.vmap for several."
        )
    return converted


def _matmul(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision="highest")  # A TPU's default rounds to bfloat16.


def _orthonormal(rows: Float[Array, "r D"]) -> Float[Array, "r D"]:
    """By Gram-Schmidt, which unlike QR fixes the signs."""
    for i in range(len(rows)):
        rest = rows[i] - _matmul(_matmul(rows[:i], rows[i]), rows[:i])
        length = jnp.linalg.norm(rest)
        is_dependent = length <= _LEAST_SINE * jnp.linalg.norm(rows[i])
        if not isinstance(is_dependent, jax.core.Tracer) and is_dependent:
            raise InputError(
                "The directions of a Plane, or of a LowRank's basis, must be linearly independent. "
                f"Number {i + 1} is zero, or lies in the span of those before it."
            )
        rows = rows.at[i].set(rest / length)
    return rows
