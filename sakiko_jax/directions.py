"""Estimators of a steering direction, and null directions. Each returns float32 unit vectors.

The estimators are those of the SAKIKO paper (arXiv 2609.36138). *Errors* are rows on which the
model makes the mistake that is to be repaired, and *references* are rows on which it takes the
action that those should have had. A *null* direction shows what an edit does by chance.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from sakiko_jax.errors import InputError

__all__ = [
    "covariance_matched",
    "difference_of_means",
    "mean_gradient",
    "principal_component",
    "random",
    "unit",
]

Rows = Float[ArrayLike, "rows D"]


def unit(v: Float[ArrayLike, "... D"]) -> Float[Array, "... D"]:
    """Scales vectors to length one: `v / |v|`.

    Args:
      v: One vector or many, `[..., D]`.

    Returns:
      The unit vectors, `[..., D]`.

    Raises:
      InputError: If a vector is zero or not finite. Under a trace, where its value is unknown, it
        gives NaN instead.

    >>> unit([[0, 2], [-5, 0]]).tolist()
    [[0.0, 1.0], [-1.0, 0.0]]
    """
    vectors = jnp.asarray(v, jnp.float32)
    norms = jnp.linalg.norm(vectors, axis=-1, keepdims=True)
    if not isinstance(norms, jax.core.Tracer) and not jnp.all(jnp.isfinite(norms) & (norms > 0)):
        raise InputError("A direction is zero or not finite, so it cannot be made unit.")
    return vectors / norms


def mean_gradient(gradients: Rows) -> Float[Array, " D"]:
    """The direction that most rows' gradients share: `unit(mean(g / |g|))`.

    Each gradient is made unit first, so that every row has one vote however steep it is.

    Args:
      gradients: Each row's gradient of the score that should rise, with respect to a vector added
        to its activations, `[rows, D]`.

    Returns:
      The direction, `[D]`.

    Raises:
      InputError: If a gradient is zero or not finite, or if they cancel.

    >>> mean_gradient([[100, 0], [-1, 0], [0, 3]]).round(3).tolist()
    [0.0, 1.0]
    """
    return unit(unit(_matrix(gradients)).mean(axis=0))


def difference_of_means(references: Rows, errors: Rows) -> Float[Array, " D"]:
    """The unit vector from the errors' mean activation to the references'.

    This is `unit(mean(references) - mean(errors))`. Its length is 1, and not the distance between
    the means, so to add it as CAA does, multiply it by that distance.

    Args:
      references: Activations of the rows to move towards, `[n, D]`.
      errors: Activations of the rows to move, `[m, D]`.

    Returns:
      The direction, `[D]`.

    Raises:
      InputError: If the means are equal or not finite.

    >>> difference_of_means([[2, 1]], [[2, 1], [2, 5]]).tolist()
    [0.0, -1.0]
    """
    return unit(_matrix(references).mean(axis=0) - _matrix(errors).mean(axis=0))


def principal_component(references: Rows, errors: Rows) -> Float[Array, " D"]:
    """The axis along which references and errors, taken together, vary most.

    This is the first right singular vector of the pooled and centred activations, with the sign
    that agrees with `difference_of_means`.

    Args:
      references: Activations of the rows to move towards, `[n, D]`.
      errors: Activations of the rows to move, `[m, D]`.

    Returns:
      The direction, `[D]`.

    Raises:
      InputError: If the two means are equal or not finite, which leaves the sign undefined.

    >>> round(float(principal_component([[-4, 1], [-4, -1]], [[4, 1], [4, -1]])[0]), 3)
    -1.0
    """
    pooled = jnp.concatenate([_matrix(references), _matrix(errors)])
    _, _, components = jnp.linalg.svd(pooled - pooled.mean(axis=0), full_matrices=False)
    axis = components[0]
    return jnp.where(jnp.sum(axis * difference_of_means(references, errors)) < 0, -axis, axis)


def random(key: PRNGKeyArray, count: int, width: int) -> Float[Array, "count width"]:
    """Null directions that are uniform on the sphere: `unit(z)`, with `z ~ N(0, I)`.

    Args:
      key: A JAX random key.
      count: How many to draw.
      width: The size of each.

    Returns:
      The directions, `[count, width]`.

    >>> random(jax.random.key(0), 3, 8).shape
    (3, 8)
    """
    return unit(jax.random.normal(key, (count, width), jnp.float32))


def covariance_matched(key: PRNGKeyArray, count: int, activations: Rows) -> Float[Array, "count D"]:
    """Null directions that lie in the space that the model uses.

    Each is `unit(z)`, with `z ~ N(0, cov(activations))`. It is drawn as a sum of the centred rows
    with normal weights, so no `[D, D]` matrix is ever formed.

    Args:
      key: A JAX random key.
      count: How many to draw.
      activations: Whose covariance is matched, `[rows, D]`.

    Returns:
      The directions, `[count, D]`.

    Raises:
      InputError: If the activations are all the same, or not finite.

    These activations vary along the first axis only, and so do the nulls:

    >>> abs(covariance_matched(jax.random.key(0), 2, [[1, 7], [3, 7]])).round(3).tolist()
    [[1.0, 0.0], [1.0, 0.0]]
    """
    rows = _matrix(activations)
    weights = jax.random.normal(key, (count, len(rows)), jnp.float32)
    return unit(jnp.matmul(weights, rows - rows.mean(axis=0), precision="highest"))


def _matrix(rows: Rows) -> Float[Array, "rows D"]:
    matrix = jnp.asarray(rows, jnp.float32)
    if matrix.ndim != 2 or not len(matrix):
        raise InputError(f"Expected one or more rows, [rows, D], not the shape {matrix.shape}.")
    return matrix
