"""Exact binomial bounds and tests."""

from __future__ import annotations

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jax.scipy.special import betainc, gammaln

from sakiko_jax.stats.precision import float64

if TYPE_CHECKING:
    from jaxtyping import Array, ArrayLike, Float


@jax.jit
def cdf(k: ArrayLike, n: ArrayLike, p: ArrayLike) -> Float[Array, "..."]:
    """P(at most k successes in n trials). Call it under `float64`."""
    k, n, p = (jnp.asarray(x, float) for x in (k, n, p))
    inside = betainc(jnp.maximum(n - k, 1), jnp.maximum(k + 1, 1), 1 - p)
    return jnp.where(k < 0, 0.0, jnp.where(k >= n, 1.0, inside))


@float64()
def clopper_pearson_upper(events: int, trials: int, confidence: float = 0.95) -> float | None:
    """The exact one-sided upper bound on a rate; None with no trials.

    >>> round(clopper_pearson_upper(0, 6), 3)
    0.393
    """
    return float(_upper(events, trials, confidence)) if trials else None


@jax.jit
def _upper(events: ArrayLike, trials: ArrayLike, confidence: ArrayLike) -> Float[Array, ""]:
    def halve(_: int, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bounds
        middle = (low + high) / 2
        plausible = cdf(events, trials, middle) > 1 - confidence
        return jnp.where(plausible, middle, low), jnp.where(plausible, high, middle)

    return jax.lax.fori_loop(0, 52, halve, (0.0, 1.0))[1]


@float64()
def mcnemar(fixed: int, broken: int) -> float:
    """The exact two-sided p-value for "fixing and breaking are equally likely"."""
    return min(1.0, 2 * float(cdf(min(fixed, broken), fixed + broken, 0.5)))


@float64()
def fisher(events: int, trials: int, other_events: int, other_trials: int) -> float:
    """The exact p-value for "two rates are equal": twice the smaller tail."""
    return min(1.0, 2 * float(_tail(events, trials, events + other_events, other_trials)))


@jax.jit
def _tail(k: Array, drawn: Array, marked: Array, left: Array) -> Float[Array, ""]:
    """The hypergeometric tail from `k` away from the mean."""

    def log_choose(n: Array, r: Array) -> Array:
        logged = gammaln(n + 1.0) - gammaln(r + 1.0) - gammaln(n - r + 1.0)
        return jnp.where((r >= 0) & (r <= n), logged, -jnp.inf)

    outwards = jnp.where(k * (drawn + left) >= marked * drawn, 1, -1)
    ks = k + outwards * jnp.arange(8192)  # Over ten standard deviations, at ten million rows.
    ways = log_choose(drawn, ks) + log_choose(left, marked - ks)
    return jnp.exp(ways - log_choose(drawn + left, marked)).sum()
