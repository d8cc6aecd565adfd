"""What a bootstrap of `Counts` would give with infinitely many draws.

A bound lies beyond a threshold when few enough draws fall on the other side of it. That share of
draws has a closed form, so the planner can judge thousands of tests without resampling any.
"""

from __future__ import annotations

import functools
from fractions import Fraction
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from sakiko_jax.stats.binomial import cdf
from sakiko_jax.stats.destinations import Counts
from sakiko_jax.stats.precision import float64

if TYPE_CHECKING:
    from jaxtyping import Array, Float

_NODES = 64  # Of the integral in `_chance_of_low_hit`.


@float64()
def chance_of_low_harm(counts: Counts, ceiling: float) -> Float[np.ndarray, " tests"]:
    """The chance that a draw of the correct rows has a share of broken ones of at most `ceiling`.

    Args:
      counts: With an array [tests] in each field.
      ceiling: From 0 to 1.

    Returns:
      P(Binomial(correct, broken / correct) ≤ ceiling·correct) in each test, [tests].
    """
    exact = Fraction(str(ceiling)).limit_denominator(10**6)
    most_broken = counts.correct * exact.numerator // exact.denominator
    harm = counts.broken / np.maximum(counts.correct, 1)
    return np.asarray(cdf(most_broken, counts.correct, harm))


@float64()
def chance_of_low_hit(counts: Counts, floor: float) -> Float[np.ndarray, " tests"]:
    """The chance that a draw of the errors has no exits, or a target hit of at most `floor`.

    With `floor` = a / b, give each drawn error a step: b - a if it arrived, -a if it went to
    another wrong action, and 0 if it stayed. The hit is low when the steps sum to at most zero,
    and that chance comes from inverting the sum's characteristic function.

    Args:
      counts: With an array [tests] in each field.
      floor: From 0 to 1. It is taken to the nearest fraction with b of at most 100.

    Returns:
      The chance in each test, [tests].
    """
    return np.asarray(_chances_of_low_hit(counts, floor))


@functools.partial(jax.jit, static_argnums=1)
def _chances_of_low_hit(counts: Counts, floor: float) -> Float[Array, " tests"]:
    return jax.vmap(functools.partial(_chance_of_low_hit, floor=floor))(counts)


def _chance_of_low_hit(counts: Counts, floor: float) -> Float[Array, ""]:
    exact = Fraction(str(floor)).limit_denominator(100)
    steps = jnp.array([0, exact.denominator - exact.numerator, -exact.numerator])
    errors = jnp.maximum(counts.channel_errors, 1)
    chances = jnp.array([errors - counts.exits, counts.arrived, counts.other_wrong]) / errors
    mean = errors * chances @ steps
    spread = jnp.sqrt(jnp.maximum(errors * chances @ steps**2 - mean**2 / errors, 0))
    # The midpoint rule is exact but for sums more than 2 pi / width away from zero.
    width = jnp.minimum(jnp.pi / _NODES, 2 * jnp.pi / (12 * spread))
    t = width * (jnp.arange(_NODES) + 0.5)
    of_one_step = jnp.exp(1j * t[:, None] * steps) @ chances
    wave = of_one_step ** errors.astype(float) * jnp.exp(-0.5j * t)
    chance = 0.5 - width * jnp.sum(wave.imag / jnp.sin(t / 2)) / (2 * jnp.pi)
    return jnp.where(jnp.abs(mean) >= 5 * spread, mean <= 0, chance)
