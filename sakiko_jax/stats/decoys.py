"""Which descriptors of a failure stand out from permuted copies of themselves."""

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
    """For each descriptor, the rows where it is true and the errors among them; then the totals."""

    sizes: Int[np.ndarray, " L"]
    errors: Int[np.ndarray, "... L"]
    total_rows: int
    total_errors: int


@float64()
def lift(slices: Slices, standardised: bool = False) -> Float[np.ndarray, "... L"]:
    """The error rate where a descriptor is true, less the rate where it is false.

    Standardised, it is divided by sqrt(1/m + 1/(n - m)) for a slice of m in n rows. It is NaN
    where one side is empty.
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
    """Newcombe's 95% interval for a difference of rates, built from each side's Wilson interval."""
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


def draw_decoys(slices: Slices, count: int, seed: int = 0) -> Slices:
    """`count` permuted copies of each descriptor.

    A copy's error count is hypergeometric, so no row is moved. Every slice must have rows.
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
    """The estimated FDP if the threshold were each real descriptor's own |lift|."""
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
    """The lowest |lift| at which the estimated FDP is at most `fdp`; None if there is none."""
    passing = np.abs(np.asarray(real))[false_discovery_proportion(real, decoys) <= fdp]
    return float(passing.min()) if len(passing) else None
