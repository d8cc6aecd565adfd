"""Estimators of a steering direction, and null directions. Each returns unit vectors."""

import chex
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
    """`v / |v|`. A zero vector raises; under a trace, where its value is unknown, it gives NaN."""
    vectors = jnp.asarray(v, jnp.float32)
    norms = jnp.linalg.norm(vectors, axis=-1, keepdims=True)
    if not isinstance(norms, jax.core.Tracer) and not jnp.all(jnp.isfinite(norms) & (norms > 0)):
        raise InputError("A direction is zero or not finite, so it cannot be made unit.")
    return vectors / norms


def mean_gradient(gradients: Rows) -> Float[Array, " D"]:
    """The mean of the rows' unit gradients, so that each row has one vote."""
    return unit(unit(_matrix(gradients)).mean(axis=0))


def difference_of_means(references: Rows, errors: Rows) -> Float[Array, " D"]:
    return unit(_matrix(references).mean(axis=0) - _matrix(errors).mean(axis=0))


def principal_component(references: Rows, errors: Rows) -> Float[Array, " D"]:
    """The first component of both sets together, signed to point at the references."""
    pooled = jnp.concatenate([_matrix(references), _matrix(errors)])
    axis = jnp.linalg.svd(pooled - pooled.mean(axis=0), full_matrices=False)[2][0]
    return jnp.where(jnp.sum(axis * difference_of_means(references, errors)) < 0, -axis, axis)


def random(key: PRNGKeyArray, count: int, width: int) -> Float[Array, "count width"]:
    """Uniform on the sphere."""
    return unit(jax.random.normal(key, (count, width), jnp.float32))


def covariance_matched(key: PRNGKeyArray, count: int, activations: Rows) -> Float[Array, "count D"]:
    """Normal draws with the activations' covariance: a null in the space that the model uses."""
    rows = _matrix(activations)
    mix = jax.random.normal(key, (count, len(rows)), jnp.float32)
    return unit(jnp.matmul(mix, rows - rows.mean(axis=0), precision="highest"))


def _matrix(rows: Rows) -> Float[Array, "rows D"]:
    matrix = jnp.asarray(rows, jnp.float32)
    chex.assert_rank(matrix, 2)
    return matrix
