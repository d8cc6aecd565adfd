"""Where decisions went. Actions are integers from zero."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sakiko_jax.errors import InputError
from sakiko_jax.stats.precision import float64

if TYPE_CHECKING:
    from jaxtyping import Array, ArrayLike, Bool, Int


class Counts(NamedTuple):
    """One channel's errors by destination, then the harm and repair over all rows."""

    channel_errors: int
    retained: int
    arrived: int
    other_wrong: int
    correct: int
    exposed: int
    broken: int
    fixed: int

    @property
    def exits(self) -> int:
        return self.arrived + self.other_wrong

    @property
    def lead(self) -> int:
        """The numerator of target gain."""
        return self.arrived - self.other_wrong

    @property
    def net_gain(self) -> int:
        return self.fixed - self.broken


class Transitions(NamedTuple):
    error_to_correct: int
    error_to_same_error: int
    error_to_other_error: int
    correct_to_error: int
    correct_to_correct: int


def count(
    gold: Int[ArrayLike, " rows"],
    baseline: Int[ArrayLike, " rows"],
    prediction: Int[ArrayLike, " rows"],
    channel: tuple[int, int],
    fired: Bool[ArrayLike, " rows"] | None = None,
) -> Counts:
    """Counts for the channel (gold, source). Without `fired`, every row is exposed.

    >>> count([0, 0, 0, 1], [1, 1, 1, 1], [0, 2, 1, 1], channel=(0, 1))[:4]
    (3, 1, 1, 1)
    """
    whole = np.zeros(np.shape(gold), int)
    return Counts(*count_by(whole, 1, gold, baseline, prediction, channel, fired)[0].tolist())


@float64()
def count_by(
    part: Int[ArrayLike, " rows"],
    parts: int,
    gold: Int[ArrayLike, " rows"],
    baseline: Int[ArrayLike, " rows"],
    prediction: Int[ArrayLike, " rows"],
    channel: tuple[int, int],
    fired: Bool[ArrayLike, " rows"] | None = None,
) -> Int[np.ndarray, "parts 8"]:
    """The fields of `Counts` for each part of the rows, such as each arm or group."""
    if channel[0] == channel[1]:
        raise InputError("A channel's gold action and source must differ.")
    touched = np.ones(np.shape(gold), bool) if fired is None else fired
    columns = _aligned(part, gold, baseline, prediction, touched)
    return np.asarray(_count_by(parts, channel, *columns))


@functools.partial(jax.jit, static_argnums=0)
def _count_by(parts: int, channel: tuple[int, int], *columns: Array) -> Int[Array, "parts 8"]:
    part, gold, baseline, prediction, fired = columns
    error = (gold == channel[0]) & (baseline == channel[1])
    was_right, is_right, moved = baseline == gold, prediction == gold, prediction != baseline
    flags = [
        *(error, error & ~moved, error & is_right, error & moved & ~is_right),
        # A decision that moved was touched, whatever `fired` says.
        *(was_right, was_right & (fired.astype(bool) | moved), was_right & moved),
        ~was_right & is_right,
    ]
    return jax.ops.segment_sum(jnp.stack(flags, axis=1).astype(jnp.int32), part, parts)


@float64()
def transitions(
    gold: Int[ArrayLike, " rows"],
    baseline: Int[ArrayLike, " rows"],
    prediction: Int[ArrayLike, " rows"],
) -> Transitions:
    """Every row's fate, whatever its channel."""
    return Transitions(*_transitions(*_aligned(gold, baseline, prediction)).tolist())


@jax.jit
def _transitions(gold: Array, baseline: Array, prediction: Array) -> Int[Array, " 5"]:
    was_right, is_right, moved = baseline == gold, prediction == gold, prediction != baseline
    of_errors = jnp.stack([is_right, ~moved, moved & ~is_right]) & ~was_right
    return jnp.concatenate([of_errors, jnp.stack([moved, ~moved]) & was_right]).sum(axis=1)


@float64()
def confusion(
    gold: Int[ArrayLike, " rows"], prediction: Int[ArrayLike, " rows"], actions: int
) -> Int[np.ndarray, "actions actions"]:
    """Rows are gold actions, columns predicted ones."""
    return np.asarray(_confusion(actions, *_aligned(gold, prediction)))


@functools.partial(jax.jit, static_argnums=0)
def _confusion(actions: int, gold: Array, prediction: Array) -> Int[Array, "actions actions"]:
    return jnp.zeros((actions, actions), int).at[gold, prediction].add(1)


def _aligned(*columns: ArrayLike) -> list[np.ndarray]:
    arrays = [np.asarray(column) for column in columns]
    if len({array.shape for array in arrays}) > 1 or arrays[0].ndim != 1:
        raise InputError(f"Need vectors of one length, not shapes {[a.shape for a in arrays]}.")
    if any(array.size and array.dtype.kind not in "iub" for array in arrays):
        raise InputError("Actions must be integer codes.")
    return [array.astype(np.int32) for array in arrays]
