"""Linear probes on activations."""

import functools
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from sakiko_jax.errors import InputError
from sakiko_jax.stats.precision import float64

__all__ = ["Probe", "fit_logistic", "fit_softmax"]

_MAX_STEPS, _MAX_PROXIMAL_STEPS = 2000, 20_000
_GRADIENT_TOLERANCE = 1e-8

Params = tuple[Array, Array]


class Probe(NamedTuple):
    """A linear model of the raw features: the standardisation is folded in."""

    weight: Float[np.ndarray, "D *classes"]
    bias: Float[np.ndarray, "*classes"]

    @float64()
    def probability(self, features: Float[ArrayLike, "... D"]) -> Float[np.ndarray, "..."]:
        """Of the positive class or, from `fit_softmax`, of each class."""
        logits = jnp.asarray(features, float) @ self.weight + self.bias
        return np.asarray(
            jax.nn.softmax(logits) if self.weight.ndim == 2 else jax.nn.sigmoid(logits)
        )


def fit_logistic(
    features: Float[ArrayLike, "rows D"],
    labels: Bool[ArrayLike, " rows"],
    c: float = 1.0,
    l1_ratio: float = 0.0,
) -> Probe:
    """Logistic regression on standardised features.

    `c` and `l1_ratio` are as in scikit-learn: a ratio of 0 is ridge, and 1 is lasso.
    """
    y = np.asarray(labels, bool)
    if y.all() or not y.any():
        raise InputError("A probe needs both positive and negative rows.")
    return _fit(features, y.astype(float), c, l1_ratio)


def fit_softmax(
    features: Float[ArrayLike, "rows D"],
    labels: Int[ArrayLike, " rows"],
    c: float = 1.0,
    l1_ratio: float = 0.0,
) -> Probe:
    """As `fit_logistic`, for classes numbered from zero."""
    y = np.asarray(labels, int)
    if y.min() < 0 or y.max() < 1 or not np.bincount(y).all():
        raise InputError("A probe needs rows of every class, numbered from zero, and two or more.")
    return _fit(features, np.eye(y.max() + 1)[y], c, l1_ratio)


@float64()
def _fit(features: Float[ArrayLike, "rows D"], y: np.ndarray, c: float, l1_ratio: float) -> Probe:
    x = np.asarray(features, float)
    chex.assert_shape(x, (len(y), None))
    if not (c > 0 and 0 <= l1_ratio <= 1):
        raise InputError(f"c must be above 0 and l1_ratio from 0 to 1, not {c} and {l1_ratio}.")
    mean, scale = x.mean(axis=0), np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1.0)
    penalties = np.array([1 - l1_ratio, l1_ratio]) / (c * len(y))
    minimise = _proximal if l1_ratio else _quasi_newton
    weight, bias = jax.device_get(minimise((x - mean) / scale, y, *penalties))
    weight = np.ascontiguousarray((weight.T / scale).T)
    return Probe(weight, np.asarray(bias - mean @ weight))


def _smooth_loss(params: Params, x: Array, y: Array, ridge: float) -> Float[Array, ""]:
    weight, bias = params
    misfit = optax.softmax_cross_entropy if y.ndim == 2 else optax.sigmoid_binary_cross_entropy
    return misfit(x @ weight + bias, y).mean() + ridge * jnp.sum(weight**2) / 2


def _zeros(x: Array, y: Array) -> Params:
    return jnp.zeros(x.shape[1:] + y.shape[1:]), jnp.zeros(y.shape[1:])


@jax.jit
def _quasi_newton(x: Float[Array, "rows D"], y: Array, ridge: float, _: float) -> Params:
    loss = functools.partial(_smooth_loss, x=x, y=y, ridge=ridge)
    solver, value_and_grad = optax.lbfgs(), optax.value_and_grad_from_state(loss)

    def step(carry: tuple) -> tuple:
        params, state = carry
        value, grad = value_and_grad(params, state=state)
        updates, state = solver.update(
            grad, state, params, value=value, grad=grad, value_fn=lambda p: loss(p)
        )
        return optax.apply_updates(params, updates), state

    def unfinished(carry: tuple) -> Bool[Array, ""]:
        steps, grad = (optax.tree.get(carry[1], name) for name in ("count", "grad"))
        return (steps == 0) | (steps < _MAX_STEPS) & (optax.tree.norm(grad) > _GRADIENT_TOLERANCE)

    start = _zeros(x, y)
    return jax.lax.while_loop(unfinished, step, (start, solver.init(start)))[0]


@jax.jit
def _proximal(x: Float[Array, "rows D"], y: Array, ridge: float, lasso: float) -> Params:
    """FISTA with restarts, since a lasso has no gradient at the zeros that it is meant to find."""
    rate = 1 / (jnp.maximum(jnp.linalg.norm(x, 2) ** 2 / len(x), 1) / 2 + ridge)

    def step(carry: tuple) -> tuple:
        params, ahead, run, count, _ = carry
        weight, bias = optax.tree.add_scale(
            ahead, -rate, jax.grad(_smooth_loss)(ahead, x, y, ridge)
        )
        new = jnp.sign(weight) * jnp.maximum(jnp.abs(weight) - rate * lasso, 0), bias
        moved, pushed = optax.tree.sub(new, params), optax.tree.sub(new, ahead)
        run = jnp.where(optax.tree.vdot(moved, pushed) < 0, 0, run + 1)
        return (
            new,
            optax.tree.add_scale(new, run / (run + 3), moved),
            run,
            count + 1,
            optax.tree.norm(pushed) / rate,
        )

    def unfinished(carry: tuple) -> Bool[Array, ""]:
        return (carry[3] < _MAX_PROXIMAL_STEPS) & (carry[4] > 10 * _GRADIENT_TOLERANCE)

    return jax.lax.while_loop(unfinished, step, (_zeros(x, y), _zeros(x, y), 0, 0, jnp.inf))[0]
