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
    """The binomial distribution function, P(X ≤ k) = I₁₋ₚ(n - k, k + 1). Call it under `float64`.

    Args:
      k: The most events, of any shape.
      n: The number of trials, of a shape that broadcasts with it.
      p: The chance of an event in each trial, likewise.

    Returns:
      The probabilities, in the broadcast shape.
    """
    k, n, p = (jnp.asarray(x, float) for x in (k, n, p))
    inside = betainc(jnp.maximum(n - k, 1), jnp.maximum(k + 1, 1), 1 - p)
    return jnp.where(k < 0, 0.0, jnp.where(k >= n, 1.0, inside))


@float64()
def clopper_pearson_upper(events: int, trials: int, confidence: float = 0.95) -> float | None:
    """Clopper and Pearson's exact one-sided upper bound on a rate.

    It is the rate p at which P(Binomial(trials, p) ≤ events) = 1 - confidence. Unlike a
    bootstrap's bound, it is above zero when there was no event.

    Args:
      events: How many trials were events.
      trials: How many independent trials there were.
      confidence: The least chance with which the bound holds.

    Returns:
      The bound; None with no trials.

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
    """McNemar's exact test of whether a change altered accuracy on the same rows.

    Under the null, a row that changes is as likely to be fixed as broken.

    Args:
      fixed: Rows that were wrong before and are right after.
      broken: Rows that were right before and are wrong after.

    Returns:
      The two-sided p-value, 2·P(Binomial(fixed + broken, 1/2) ≤ min(fixed, broken)), at most 1.

    >>> round(mcnemar(fixed=9, broken=1), 4)
    0.0215
    """
    return min(1.0, 2 * float(cdf(min(fixed, broken), fixed + broken, 0.5)))


@float64()
def fisher(events: int, trials: int, other_events: int, other_trials: int) -> float:
    """Fisher's exact test of whether two independent samples have the same rate.

    Args:
      events: In the first sample.
      trials: Its size.
      other_events: In the second sample.
      other_trials: Its size.

    Returns:
      The two-sided p-value: twice the hypergeometric tail that `events` lies in, at most 1.
    """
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
