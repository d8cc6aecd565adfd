"""Counts where an intervention sent a model's decisions.

Each row has three actions, coded as integers from zero: `gold` is the right one, `baseline` the
model's choice without the intervention, and `prediction` its choice with it. A *channel* is one
kind of error, (gold, source): the rows with that gold action where the baseline chose `source`.
"""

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
    """One channel's errors by destination, then the harm and repair over all rows.

    A channel is one kind of error: the rows with a given right action, *gold*, where the model
    without the intervention chose a given wrong one, the *source*. The licences judge these rates:

        target hit    arrived / exits
        target gain   (arrived - other_wrong) / channel_errors
        coverage      arrived / channel_errors
        collateral    broken / correct

    Attributes:
      channel_errors: The rows in the channel.
      retained: Those that stayed at the source.
      arrived: Those that reached gold.
      other_wrong: Those that went to another wrong action.
      correct: The rows, of any gold action, that were right without the intervention.
      exposed: Those of them that it fired on or changed.
      broken: Those of them that it made wrong.
      fixed: The errors of any channel that it made right.

    >>> counts = Counts(87, 35, 38, 14, correct=211, exposed=6, broken=1, fixed=40)
    >>> counts.exits, counts.lead, counts.net_gain
    (52, 24, 39)
    """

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
        """The channel's errors that left the source: `arrived + other_wrong`."""
        return self.arrived + self.other_wrong

    @property
    def lead(self) -> int:
        """The numerator of target gain: `arrived - other_wrong`."""
        return self.arrived - self.other_wrong

    @property
    def net_gain(self) -> int:
        """The change in the number of right rows: `fixed - broken`."""
        return self.fixed - self.broken


class Transitions(NamedTuple):
    """How many rows, of any channel, went each way. Every row is counted once.

    Attributes:
      error_to_correct: Fixed.
      error_to_same_error: Wrong, and unchanged.
      error_to_other_error: Moved from one wrong action to another.
      correct_to_error: Broken.
      correct_to_correct: Right, and unchanged.
    """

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
    """Counts where one channel's errors went, and what happened to the correct rows.

    Args:
      gold: Each row's right action, as an integer code, [rows].
      baseline: The model's action without the intervention, [rows].
      prediction: Its action with the intervention, [rows].
      channel: (gold, source): the errors to follow are the rows with that gold action and that
        baseline.
      fired: Whether the intervention was applied to each row, [rows]. By default, to all.

    Returns:
      The counts, as Python integers.

    Raises:
      InputError: If the arrays are not integer vectors of one length, or the channel's two actions
        are the same.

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
    """`count` for each part of the rows, such as each arm or dialogue, in one pass.

    Args:
      part: Each row's part, from 0 to `parts - 1`, [rows].
      parts: How many there are.
      gold: As for `count`, [rows].
      baseline: As for `count`, [rows].
      prediction: As for `count`, [rows].
      channel: As for `count`.
      fired: As for `count`, [rows].

    Returns:
      The fields of `Counts` in each part, [parts, 8]. `judge` and `certify` take it as `groups`.

    Raises:
      InputError: As `count` does.

    >>> count_by([0, 0, 1], 2, [0, 0, 1], [1, 1, 1], [0, 1, 0], channel=(0, 1)).tolist()
    [[2, 1, 1, 0, 0, 0, 0, 1], [0, 0, 0, 0, 1, 1, 1, 0]]
    """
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
    flags = {
        "channel_errors": error,
        "retained": error & ~moved,
        "arrived": error & is_right,
        "other_wrong": error & moved & ~is_right,
        "correct": was_right,
        # A decision that moved was touched, whatever `fired` says.
        "exposed": was_right & (fired.astype(bool) | moved),
        "broken": was_right & moved,
        "fixed": ~was_right & is_right,
    }
    by_row = jnp.stack([flags[field] for field in Counts._fields], axis=1)
    return jax.ops.segment_sum(by_row.astype(jnp.int32), part, parts)


@float64()
def transitions(
    gold: Int[ArrayLike, " rows"],
    baseline: Int[ArrayLike, " rows"],
    prediction: Int[ArrayLike, " rows"],
) -> Transitions:
    """Counts what became of every row, whatever its channel.

    Args:
      gold: Each row's right action, as an integer code, [rows].
      baseline: The model's action without the intervention, [rows].
      prediction: Its action with the intervention, [rows].

    Returns:
      Five counts, which add up to the rows.

    Raises:
      InputError: If the arrays are not integer vectors of one length.

    >>> transitions([0, 0, 0], [1, 1, 0], [0, 2, 0]).error_to_other_error
    1
    """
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
    """The confusion matrix.

    Args:
      gold: Each row's right action, from 0 to `actions - 1`, [rows].
      prediction: The action that was chosen, [rows].
      actions: How many there are.

    Returns:
      At [i, j], how many rows have gold action i and prediction j; [actions, actions].

    Raises:
      InputError: If the arrays are not integer vectors of one length.

    >>> confusion([0, 0, 1], [0, 1, 1], actions=2).tolist()
    [[1, 1], [0, 1]]
    """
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
