"""Which descriptors of a failure stand out from permuted copies of themselves.

A *descriptor* is a true-or-false property of a row, and its *slice* the rows where it is true. A
*decoy* is a descriptor with its rows shuffled: as common as the real one, and unrelated to the
errors. The method is Janus (arXiv 2606.09046). Below, L is the number of descriptors.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm

from sakiko_jax.stats.precision import float64, frozen_stream

if TYPE_CHECKING:
    from jaxtyping import Array, ArrayLike, Float, Int


class Slices(NamedTuple):
    """The counts from which every descriptor's lift follows.

    Attributes:
      sizes: The rows in each descriptor's slice, [L].
      errors: The errors among them, [L]; or for k decoys of each, [k, L].
      total_rows: In the whole table.
      total_errors: Among those.
    """

    sizes: Int[np.ndarray, " L"]
    errors: Int[np.ndarray, "... L"]
    total_rows: int
    total_errors: int


@float64()
def lift(slices: Slices, standardised: bool = False) -> Float[np.ndarray, "... L"]:
    """The error rate where a descriptor is true, less the rate where it is false.

    Args:
      slices: The counts.
      standardised: Whether to divide by sqrt(1/m + 1/(n - m)) for a slice of m in n rows, so that
        chance lifts of rare and common descriptors have the same spread.

    Returns:
      The lifts, in the shape of `slices.errors`; NaN where a slice has no rows, or all of them.
    """
    return np.asarray(_lift(slices, standardised))


@functools.partial(jax.jit, static_argnums=1)
def _lift(slices: Slices, standardised: bool) -> Float[Array, "... L"]:
    m, errors, n, total = (jnp.asarray(x, float) for x in slices)
    # One division of exact integers, so that a slice and its complement tie exactly.
    pairs = m * (n - m)
    return (errors * n - m * total) / (jnp.sqrt(n * pairs) if standardised else pairs)


@float64()
def lift_interval(slices: Slices) -> Float[np.ndarray, "2 L"]:
    """Newcombe's 95% interval for each lift, built from the Wilson intervals of its two rates.

    Returns:
      The lower and the upper ends, [2, L].
    """
    return np.asarray(_lift_interval(slices))


@jax.jit
def _lift_interval(slices: Slices) -> Float[Array, "2 L"]:
    m, errors, n, total = (jnp.asarray(x, float) for x in slices)
    rows, z = jnp.stack([m, n - m]), norm.ppf(0.975)
    rate = jnp.stack([errors, total - errors]) / rows
    centre = (rate * rows + z**2 / 2) / (rows + z**2)
    half = z * jnp.sqrt(rate * (1 - rate) * rows + z**2 / 4) / (rows + z**2)
    down, up = rate - centre + half, centre + half - rate
    return rate[0] - rate[1] + jnp.stack([-jnp.hypot(down[0], up[1]), jnp.hypot(up[0], down[1])])


def holdout_p_values(
    slices: Slices, signs: Float[np.ndarray, " L"], inflation: Float[np.ndarray, " L"]
) -> Float[np.ndarray, " L"]:
    """Tests on unseen rows whether each lift has the sign that was predicted for it.

    Each gets Fisher's exact test on that side, doubled so that 0.05 matches a 95% interval. Holm's
    method then corrects for there being L of them: if all are luck, the chance that any value is
    under a level is at most that level, however the slices overlap.

    Args:
      slices: The counts on those rows.
      signs: Positive where the slice should fail more often than the other rows, [L].
      inflation: The factor by which groups widen each lift's noise, [L]. Where it is over 1, the
        p-value's normal score is divided by it, which is approximate.

    Returns:
      The corrected p-values, [L].

    >>> slices = Slices(np.array([10, 10]), np.array([9, 6]), total_rows=40, total_errors=16)
    >>> holdout_p_values(slices, np.ones(2), np.ones(2)).round(3).tolist()
    [0.001, 0.264]
    """
    import scipy.stats  # Late, since it is slow to import.

    sizes, errors, rows, total = slices
    by_chance = scipy.stats.hypergeom(rows, total, sizes)
    one_sided = np.where(signs > 0, by_chance.sf(errors - 1), by_chance.cdf(errors))
    p = 2 * scipy.stats.norm.sf(scipy.stats.norm.isf(one_sided) / inflation)
    order, corrected = np.argsort(p, kind="stable"), np.empty(len(p))
    corrected[order] = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(corrected, 1)


def draw_decoys(slices: Slices, count: int, seed: int = 0) -> Slices:
    """Draws decoys of each descriptor. A decoy's errors are hypergeometric, so no row is moved.

    Args:
      slices: Of the real descriptors. Every slice must have rows.
      count: How many decoys each gets.
      seed: Of the draws.

    Returns:
      The same slices with the decoys' `errors`, [count, L].
    """
    right = slices.total_rows - slices.total_errors
    # Drawn in order of size, so that the order of the descriptors does not matter.
    order = np.argsort(slices.sizes, kind="stable")
    errors = np.empty((count, len(order)), int)
    errors[:, order] = frozen_stream(seed).hypergeometric(
        slices.total_errors, right, slices.sizes[order], errors.shape
    )
    return slices._replace(errors=errors)


@float64()
def false_discovery_proportion(
    real: Float[ArrayLike, " L"], decoys: Float[ArrayLike, "k L"]
) -> Float[np.ndarray, " L"]:
    """The estimated share of false discoveries among the descriptors that reach a threshold t.

        FDP(t) = (decoys with |lift| ≥ t) / (k · real descriptors with |lift| ≥ t)

    Args:
      real: The descriptors' lifts, [L].
      decoys: Those of k decoys of each, [k, L].

    Returns:
      FDP(t) with each real descriptor's own |lift| as t, [L].
    """
    return np.asarray(_proportion(jnp.asarray(real, float), jnp.asarray(decoys, float)))


@jax.jit
def _proportion(real: Float[Array, " L"], decoys: Float[Array, "k L"]) -> Float[Array, " L"]:
    thresholds = jnp.sort(jnp.abs(real))
    # Lifts come from counts, so ties are common, and rounding must not break them.
    cleared = jnp.searchsorted(thresholds * (1 - 1e-12), jnp.abs(decoys).ravel(), side="right")
    tally = jnp.bincount(cleared, length=len(real) + 1)
    place = jnp.searchsorted(thresholds, jnp.abs(real), side="left")
    decoys_at_least = decoys.size - jnp.cumsum(tally)[place]
    return decoys_at_least / (len(decoys) * (len(real) - place.astype(int)))


def decoy_floor(
    real: Float[ArrayLike, " L"], decoys: Float[ArrayLike, "k L"], fdp: float = 0.10
) -> float | None:
    """The threshold that a descriptor's |lift| must reach to count as a discovery.

    Args:
      real: The descriptors' lifts, [L].
      decoys: Those of k decoys of each, [k, L].
      fdp: The `false_discovery_proportion` to allow.

    Returns:
      The lowest real |lift| at which that proportion is at most `fdp`; None if there is none.
    """
    passing = np.abs(np.asarray(real))[false_discovery_proportion(real, decoys) <= fdp]
    return float(passing.min()) if len(passing) else None
