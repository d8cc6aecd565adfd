"""Linear probes on activations."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Bool, Float

from sakiko_jax.errors import InputError
from sakiko_jax.stats.precision import float64

__all__ = ["Probe", "fit_logistic"]

_MAX_STEPS = 2000
_GRADIENT_TOLERANCE = 1e-8


class Probe(NamedTuple):
    """A logistic model of the raw features: the standardisation is folded in."""

    weight: Float[np.ndarray, " D"]
    bias: Float[np.ndarray, ""]

    @float64()
    def probability(self, features: Float[ArrayLike, "... D"]) -> Float[np.ndarray, "..."]:
        return np.asarray(jax.nn.sigmoid(jnp.asarray(features, float) @ self.weight + self.bias))


@float64()
def fit_logistic(
    features: Float[ArrayLike, "rows D"], labels: Bool[ArrayLike, " rows"], c: float = 1.0
) -> Probe:
    """L2 logistic regression on standardised features; `c` is as in scikit-learn."""
    x, y = np.asarray(features, float), np.asarray(labels, bool)
    chex.assert_shape(x, (len(y), None))
    if y.all() or not y.any():
        raise InputError("A probe needs both positive and negative rows.")
    mean, scale = x.mean(axis=0), np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1.0)
    weight, bias = jax.device_get(_minimise((x - mean) / scale, y.astype(float), c))
    return Probe(weight / scale, np.asarray(bias - mean @ (weight / scale)))


@jax.jit
def _minimise(x: Float[Array, "rows D"], y: Float[Array, " rows"], c: float) -> tuple[Array, Array]:
    def loss(params: tuple[Array, Array]) -> Float[Array, ""]:
        weight, bias = params
        misfit = optax.sigmoid_binary_cross_entropy(x @ weight + bias, y).mean()
        return misfit + weight @ weight / (2 * c * len(y))

    solver, value_and_grad = optax.lbfgs(), optax.value_and_grad_from_state(loss)

    def step(carry: tuple) -> tuple:
        params, state = carry
        value, grad = value_and_grad(params, state=state)
        updates, state = solver.update(grad, state, params, value=value, grad=grad, value_fn=loss)
        return optax.apply_updates(params, updates), state

    def unfinished(carry: tuple) -> Bool[Array, ""]:
        steps, grad = (optax.tree.get(carry[1], name) for name in ("count", "grad"))
        return (steps == 0) | (steps < _MAX_STEPS) & (optax.tree.norm(grad) > _GRADIENT_TOLERANCE)

    start = jnp.zeros(x.shape[1]), jnp.zeros(())
    return jax.lax.while_loop(unfinished, step, (start, solver.init(start)))[0]
