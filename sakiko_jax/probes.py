"""Linear probes: logistic and softmax regression on activations, fitted in float64.

The objective and its settings are those of scikit-learn's `LogisticRegression`, on features that
are standardised first.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from sakiko_jax.errors import InputError
from sakiko_jax.stats.precision import float64

__all__ = ["Probe", "fit_logistic", "fit_softmax"]

_MAX_LBFGS_STEPS, _MAX_FISTA_STEPS = 2000, 20_000
_GRADIENT_TOLERANCE = 1e-8

_Params = tuple[Float[Array, "D *classes"], Float[Array, "*classes"]]  # The weight and the bias.
_Features = Float[Array, "rows D"]
_Targets = Float[Array, "rows *classes"]  # Ones and zeros; one-hot for a softmax.


class Probe(NamedTuple):
    """A linear classifier, whose logits are `features @ weight + bias`.

    It takes raw features: the standardisation used in fitting is folded into both arrays.

    Attributes:
      weight: `[D]` from `fit_logistic`, or `[D, classes]` from `fit_softmax`.
      bias: A scalar, or `[classes]`.
    """

    weight: Float[np.ndarray, "D *classes"]
    bias: Float[np.ndarray, "*classes"]

    @float64()
    def probability(self, features: Float[ArrayLike, "... D"]) -> Float[np.ndarray, "..."]:
        """The sigmoid of the logits or, if there is a class axis, their softmax.

        Args:
          features: `[..., D]`.

        Returns:
          The positive class's probability, `[...]`, or each class's, `[..., classes]`.

        >>> Probe(np.array([1.0, -1.0]), np.array(0.0)).probability([[2, 2]]).tolist()
        [0.5]
        """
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
    """Fits logistic regression with an elastic-net penalty.

    Each feature is scaled to mean 0 and variance 1. With `r = l1_ratio`, it then minimises

        c * sum(cross_entropy(x @ w + b, labels)) + (1 - r) * sum(w**2) / 2 + r * sum(abs(w))

    by L-BFGS if `r` is 0, and otherwise by FISTA, which gives exact zeros.

    Args:
      features: `[rows, D]`.
      labels: Whether each row is positive, `[rows]`.
      c: The inverse of the penalty's strength, above 0.
      l1_ratio: From 0, which is ridge, to 1, which is lasso.

    Returns:
      A probe of the raw features, with a weight `[D]` and a scalar bias.

    Raises:
      InputError: If the labels are all the same, or `c` or `l1_ratio` is out of range.

    >>> probe = fit_logistic([[0], [1], [3], [4]], [False, False, True, True])
    >>> probe.probability([[0], [2], [4]]).round(1).tolist()
    [0.2, 0.5, 0.8]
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
    """Fits softmax regression, with the scaling, penalty and solvers of `fit_logistic`.

    Args:
      features: `[rows, D]`.
      labels: Each row's class, numbered from zero, `[rows]`.
      c: The inverse of the penalty's strength, above 0.
      l1_ratio: From 0, which is ridge, to 1, which is lasso.

    Returns:
      A probe of the raw features, with a weight `[D, classes]` and a bias `[classes]`.

    Raises:
      InputError: If there are fewer than two classes, a label is negative, a class has no rows, or
        `c` or `l1_ratio` is out of range.

    >>> fit_softmax(np.eye(3), [2, 0, 1]).probability(np.eye(3)).argmax(axis=-1).tolist()
    [2, 0, 1]
    """
    y = np.asarray(labels, int)
    if y.min() < 0 or y.max() < 1 or not np.bincount(y).all():
        raise InputError("A probe needs rows of every class, numbered from zero, and two or more.")
    return _fit(features, np.eye(y.max() + 1)[y], c, l1_ratio)


@float64()
def _fit(
    features: Float[ArrayLike, "rows D"],
    y: Float[np.ndarray, "rows *classes"],
    c: float,
    l1_ratio: float,
) -> Probe:
    x = np.asarray(features, float)
    if x.ndim != 2 or y.shape[:1] != x.shape[:1]:
        raise InputError(
            f"A probe needs features [rows, D] and labels [rows], not {x.shape} and {y.shape}."
        )
    if not (c > 0 and 0 <= l1_ratio <= 1):
        raise InputError(f"c must be above 0 and l1_ratio from 0 to 1, not {c} and {l1_ratio}.")
    mean = x.mean(axis=0)
    scale = np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1.0)
    standardised = (x - mean) / scale
    # The solvers take the mean loss over rows, so the penalties are divided by their number.
    ridge, lasso = np.array([1 - l1_ratio, l1_ratio]) / (c * len(y))
    params = _fista(standardised, y, ridge, lasso) if l1_ratio else _lbfgs(standardised, y, ridge)
    weight, bias = jax.device_get(params)
    raw_weight = np.ascontiguousarray((weight.T / scale).T)
    return Probe(raw_weight, np.asarray(bias - mean @ raw_weight))


def _smooth_loss(params: _Params, x: _Features, y: _Targets, ridge: float) -> Float[Array, ""]:
    """The objective without its lasso term."""
    weight, bias = params
    loss = optax.softmax_cross_entropy if y.ndim == 2 else optax.sigmoid_binary_cross_entropy
    return loss(x @ weight + bias, y).mean() + ridge * jnp.sum(weight**2) / 2


def _zero_params(x: _Features, y: _Targets) -> _Params:
    return jnp.zeros(x.shape[1:] + y.shape[1:]), jnp.zeros(y.shape[1:])


@jax.jit
def _lbfgs(x: _Features, y: _Targets, ridge: float) -> _Params:
    loss = functools.partial(_smooth_loss, x=x, y=y, ridge=ridge)
    solver, value_and_grad = optax.lbfgs(), optax.value_and_grad_from_state(loss)

    def step(carry: tuple[_Params, optax.OptState]) -> tuple[_Params, optax.OptState]:
        params, state = carry
        value, grad = value_and_grad(params, state=state)
        updates, state = solver.update(
            grad, state, params, value=value, grad=grad, value_fn=lambda p: loss(p)
        )
        return optax.apply_updates(params, updates), state

    def unfinished(carry: tuple[_Params, optax.OptState]) -> Bool[Array, ""]:
        _, state = carry
        steps, grad = optax.tree.get(state, "count"), optax.tree.get(state, "grad")
        steep = optax.tree.norm(grad) > _GRADIENT_TOLERANCE
        return (steps == 0) | ((steps < _MAX_LBFGS_STEPS) & steep)

    start = _zero_params(x, y)
    params, _ = jax.lax.while_loop(unfinished, step, (start, solver.init(start)))
    return params


class _FistaState(NamedTuple):
    params: _Params
    extrapolated: _Params  # Beyond `params` by the momentum. The next gradient is taken here.
    since_restart: Int[Any, ""]
    steps: Int[Any, ""]
    residual: Float[Any, ""]  # The last step's length over its size; zero at the optimum.


@jax.jit
def _fista(x: _Features, y: _Targets, ridge: float, lasso: float) -> _Params:
    """FISTA with restarts, since a lasso has no gradient at the zeros that it is meant to find."""
    largest_curvature = jnp.maximum(jnp.linalg.norm(x, 2) ** 2 / len(x), 1) / 2 + ridge
    step_size = 1 / largest_curvature

    def step(state: _FistaState) -> _FistaState:
        grad = jax.grad(_smooth_loss)(state.extrapolated, x, y, ridge)
        weight, bias = optax.tree.add_scale(state.extrapolated, -step_size, grad)
        params = jnp.sign(weight) * jnp.maximum(jnp.abs(weight) - step_size * lasso, 0), bias
        velocity = optax.tree.sub(params, state.params)
        descent = optax.tree.sub(params, state.extrapolated)
        overshot = optax.tree.vdot(velocity, descent) < 0
        since_restart = jnp.where(overshot, 0, state.since_restart + 1)
        momentum = since_restart / (since_restart + 3)
        return _FistaState(
            params,
            extrapolated=optax.tree.add_scale(params, momentum, velocity),
            since_restart=since_restart,
            steps=state.steps + 1,
            residual=optax.tree.norm(descent) / step_size,
        )

    def unfinished(state: _FistaState) -> Bool[Array, ""]:
        return (state.steps < _MAX_FISTA_STEPS) & (state.residual > 10 * _GRADIENT_TOLERANCE)

    start = _FistaState(_zero_params(x, y), _zero_params(x, y), 0, 0, jnp.inf)
    return jax.lax.while_loop(unfinished, step, start).params
