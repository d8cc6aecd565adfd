"""Checks what a caller passed to the engine, before any work, and puts it in one form."""

import dataclasses
from collections.abc import Iterable, Sequence, Sized
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Int

from sakiko_jax.engine.tree import Ids
from sakiko_jax.errors import InputError, expect
from sakiko_jax.interventions import Edit, Edits, LowRank, Plane, as_edits
from sakiko_jax.interventions.edit import ARRAYS_OF_OP, map_direction
from sakiko_jax.interventions.with_several_arrays import check_shapes
from sakiko_jax.models.model import check_edit, check_point
from sakiko_jax.models.spec import Spec

Prompts = Sequence[Sequence[int]]
"""Token ids for each row."""

Candidates = Sequence[Sequence[Sequence[int]]]
"""For each row, the token ids of each of its K possible replies."""

Point = tuple[str, int]
"""A site and a layer."""

MAX_EDITS = 1024
_LEAST_SINGULAR_VALUE = 1e-4  # Of unit rows. Nearer to parallel, float32 cannot tell them apart.


class Row(NamedTuple):
    """One prompt and its candidate replies, checked.

    Attributes:
      prompt: Token ids.
      candidates: Token ids for each; none when nothing is scored.
      edited: Whether each edit touches each prompt token. The last column stands for the reply.
    """

    prompt: Ids
    candidates: list[Ids]
    edited: Bool[np.ndarray, "edits prompt+1"]

    def before_edits(self) -> int:
        """How many tokens precede its first edited one: the length of its prefix."""
        return int(self.edited.any(axis=0).argmax())

    def before_last(self) -> int:
        """How many tokens precede its prompt's last, with which decoding begins."""
        return len(self.prompt) - 1


@dataclasses.dataclass(frozen=True)
class Arms:
    """A call's edits, checked, and all with one axis of arms.

    Attributes:
      edits: All of their arrays have that axis first. The rows hold their masks.
      count: How many arms.
      has_axis: Whether the caller's edits had an arm axis, which the result then has too.
      reply_only: Whether all edits start at the last prompt token, so that arms share the prompt.
    """

    edits: tuple[Edit, ...]
    count: int
    has_axis: bool
    reply_only: bool

    @property
    def lowest(self) -> int:
        """The lowest layer that is edited. All arms share the layers below it."""
        return min(edit.layer for edit in self.edits)

    def at(self, layer: int, arms: Int[np.ndarray, "..."]) -> tuple[list[int], tuple[Edit, ...]]:
        """The edits of one layer.

        Args:
          layer: Which.
          arms: Indices of arms, in any shape. The edits' arrays take it for their first axes.

        Returns:
          Their indices in `edits`, and the edits themselves. Those all name layer 0, so that the
          same edit at another layer compiles nothing new.
        """
        which = [i for i, edit in enumerate(self.edits) if edit.layer == layer]
        return which, tuple(
            jax.tree.map(lambda x: x[arms], dataclasses.replace(self.edits[i], layer=0))
            for i in which
        )


def check(
    spec: Spec, prompts: Prompts, candidates: Candidates | None, edit: Edits
) -> tuple[list[Row], Arms]:
    """`check_rows` and `check_arms` together.

    Args:
      spec: The model's architecture.
      prompts: Token ids for each row.
      candidates: K lists of token ids for each row, or None.
      edit: None, an `Edit`, or several.

    Raises:
      InputError: As those two do.
    """
    arms = check_arms(spec, as_edits(edit))
    return check_rows(spec, prompts, candidates, as_edits(edit)), arms


def check_rows(
    spec: Spec, prompts: Prompts, candidates: Candidates | None, edits: Sequence[Edit] = ()
) -> list[Row]:
    """Checks the rows of a call, and works out which tokens each edit touches.

    Args:
      spec: The model's architecture.
      prompts: Token ids for each row.
      candidates: K lists of token ids for each row, or None.
      edits: Only their positions are read.

    Raises:
      InputError: Naming the row, if tokens or a mask are empty, malformed or too long.
    """
    check_lists(prompts=prompts)
    if not len(prompts):
        raise InputError("There are no prompts.")
    if candidates is not None:
        _check_table(candidates, len(prompts))
    for edit in (edit for edit in edits if not isinstance(edit.positions, str)):
        wanted = 'positions as "all", "prompt", "reply", or a boolean mask for each row'
        expect(isinstance(edit.positions, Sized), wanted, edit.positions)
        if len(edit.positions) != len(prompts):
            raise InputError(f"There are {len(edit.positions)} masks for {len(prompts)} prompts.")
    return [
        _row(spec, i, prompt, [] if candidates is None else candidates[i], edits)
        for i, prompt in enumerate(prompts)
    ]


def check_lists(**by_name: object) -> None:
    """Raises InputError unless each argument could hold an item for each row."""
    for name, rows in by_name.items():
        wanted = f"the {name} as token ids, in a list with an item for each row"
        expect(isinstance(rows, Sized) and not isinstance(rows, str), wanted, rows)


def check_counts(**by_name: int) -> None:
    """Raises InputError unless each argument is a whole number above zero."""
    for name, count in by_name.items():
        if not isinstance(count, int | np.integer) or count < 1:
            raise InputError(f"{name} must be at least 1, and a whole number, not {count!r}.")


def check_temperature(temperature: float) -> None:
    """Raises InputError unless the `temperature` is a number, 0 or more."""
    expect(hasattr(temperature, "__float__"), "the temperature as a number", temperature)
    if not temperature >= 0:
        raise InputError(f"The temperature must be 0 or more, not {temperature}.")


def check_points(spec: Spec, points: Sequence[Point], last: int) -> list[Point]:
    """Checks where activations are to be read.

    Args:
      spec: The model's architecture.
      points: Each is a site and a layer.
      last: How many of each prompt's final tokens to average.

    Raises:
      InputError: If a point is malformed or does not exist, or `last` is no count above zero.
    """
    if not isinstance(last, int | np.integer) or last < 1:
        raise InputError(
            f"`last` must be a whole number, at least 1, not {last!r}. For the activation at each "
            "token, pass every_token=True."
        )
    listed = list(points) if isinstance(points, Iterable) else [points]
    for point in listed:
        if isinstance(point, str) or not isinstance(point, Sized) or len(point) != 2:
            raise InputError(
                f'The points must be a list such as [("resid_post", 3)], not {points!r}.'
            )
    for site, layer in listed:
        check_point(site, layer, spec)
    return [(site, layer) for site, layer in listed]


def _check_table(candidates: Candidates, rows: int) -> None:
    if len(candidates) != rows:
        raise InputError(f"There are {rows} prompts, but candidates for {len(candidates)} rows.")
    for i, options in enumerate(candidates):
        expect(isinstance(options, Sized), f"a list of candidates for row {i}", options)
        if len(options) != len(candidates[0]) or not len(options):
            raise InputError(
                f"Row {i} has {len(options)} candidates. Every row needs the same number, "
                "and at least one."
            )


def _row(spec: Spec, i: int, prompt: Sequence[int], options: Prompts, edits: Sequence[Edit]) -> Row:
    ids = _ids(prompt, spec.vocab, f"The prompt of row {i}")
    replies = [_ids(o, spec.vocab, f"Candidate {k} of row {i}") for k, o in enumerate(options)]
    if (length := len(ids) + max(map(len, replies), default=0)) > spec.max_length:
        raise InputError(f"Row {i} has {length} tokens; the model's limit is {spec.max_length}.")
    edited = np.array([_edited_tokens(edit, i, len(ids)) for edit in edits], bool)
    return Row(ids, replies, edited.reshape(len(edits), len(ids) + 1))


def _ids(tokens: Sequence[int], vocab: int, what: str) -> Ids:
    try:
        ids = np.asarray(tokens)
    except ValueError as error:  # Lists of different lengths.
        raise InputError(f"{what} is not a list of token ids.") from error
    if not ids.size:
        raise InputError(f"{what} is empty.")
    if ids.ndim != 1 or ids.dtype.kind not in "iu":
        raise InputError(f"{what} is not a list of token ids.")
    if ids.min() < 0 or ids.max() >= vocab:
        raise InputError(f"{what} has a token id outside the vocabulary, 0 to {vocab - 1}.")
    return ids.astype(np.int64)


def _edited_tokens(edit: Edit, row: int, length: int) -> Bool[np.ndarray, " prompt+1"]:
    if isinstance(edit.positions, str):
        position = np.arange(length + 1)
        # The last prompt token predicts the reply's first, so "reply" starts there.
        rules = {"all": position >= 0, "prompt": position < length, "reply": position >= length - 1}
        return rules[edit.positions]
    mask = np.asarray(edit.positions[row])
    if mask.shape != (length,) or not np.isin(mask, (0, 1)).all():
        raise InputError(f"The mask of row {row} needs {length} booleans, one per prompt token.")
    if not mask.any():
        raise InputError(f"The mask of row {row} is empty, so the edit would do nothing.")
    return np.append(mask.astype(bool), False)


def check_arms(spec: Spec, edits: Sequence[Edit], may_add_zero: bool = False) -> Arms:
    """Checks the edits of a call, and broadcasts them to one axis of arms.

    Args:
      spec: The model's architecture.
      edits: Perhaps none.
      may_add_zero: Whether the op "add" may have a direction of zero.

    Raises:
      InputError: If an edit does not fit the model or is not finite, or arm axes differ in length.
    """
    if len(edits) > MAX_EDITS:
        raise InputError(f"One call takes at most {MAX_EDITS} edits, not {len(edits)}.")
    for edit in edits:
        check_edit(edit, spec)
    in_float32 = [_in_float32(edit, spec.blocks[edit.layer].width_at(edit.site)) for edit in edits]
    sizes = {size for edit in in_float32 for size in _arm_axes(edit)}
    if len(sizes) > 1 or 0 in sizes:
        raise InputError(
            f"Arm axes are zipped, so they need one length above zero, not {sorted(sizes)}. "
            "Use `grid` to cross directions with strengths."
        )
    for edit in in_float32:
        _check_span(edit, may_add_zero)
    arms = sizes.pop() if sizes else None

    def by_arm(x: np.ndarray, axes: int) -> np.ndarray:
        return np.broadcast_to(x, (arms or 1, *x.shape[x.ndim - axes :]))

    zipped = [
        # The rows carry the masks from here on.
        dataclasses.replace(
            e, direction=map_direction(by_arm, e), strength=by_arm(e.strength, 0), positions="all"
        )
        for e in in_float32
    ]
    reply_only = all(isinstance(e.positions, str) and e.positions == "reply" for e in edits)
    return Arms(tuple(zipped), arms or 1, arms is not None, reply_only)


def _in_float32(edit: Edit, width: int) -> Edit:
    """The edit with NumPy arrays, which are finite and of the right shapes."""
    try:
        direction = map_direction(lambda x, _: np.asarray(x, np.float32), edit)
        edit = dataclasses.replace(
            edit, direction=direction, strength=np.asarray(edit.strength, np.float32)
        )
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"The direction and the strength must be numbers ({error}).") from error
    if kind := ARRAYS_OF_OP.get(edit.op):
        of_one_arm = map_direction(lambda x, axes: x.shape[x.ndim > axes :], edit)
        check_shapes(kind, [*of_one_arm], width)
    elif direction.ndim not in (1, 2) or direction.shape[-1] != width:
        raise InputError(
            f"The direction has shape {direction.shape}; the model's width at {edit.site} asks for "
            f"({width},) or (arms, {width})."
        )
    if edit.strength.ndim > 1:
        raise InputError(f"The strength has shape {edit.strength.shape}; give a number or (arms,).")
    if not all(np.isfinite(x).all() for x in jax.tree.leaves((direction, edit.strength))):
        raise InputError("The direction or strength holds NaN or infinity.")
    return edit


def _arm_axes(edit: Edit) -> list[int]:
    """The length of the arm axis of each array that has one."""
    shapes: Any = map_direction(lambda x, axes: x.shape[: x.ndim - axes], edit)
    return [*jax.tree.leaves(shapes), *edit.strength.shape]


def _check_span(edit: Edit, may_add_zero: bool) -> None:
    """Raises InputError if a direction is zero, or some that must span a subspace do not."""
    arrays = edit.direction
    if isinstance(arrays, LowRank | Plane):
        is_plane = isinstance(arrays, Plane)
        rows = np.stack(np.broadcast_arrays(*arrays), -2) if is_plane else arrays[0]
        lengths = np.linalg.norm(rows, axis=-1, keepdims=True)
        rank = np.linalg.matrix_rank(rows / np.where(lengths, lengths, 1), _LEAST_SINGULAR_VALUE)
        if np.any(rank < rows.shape[-2]):
            what = "two directions of a Plane" if is_plane else "rows of a LowRank's basis"
            raise InputError(f"The {what} must be linearly independent, and none may be zero.")
    may_be_zero = edit.op in ARRAYS_OF_OP or (may_add_zero and edit.op == "add")
    if not (may_be_zero or arrays.any(axis=-1).all()):
        raise InputError("A direction is zero. For an arm that changes nothing, add at strength 0.")
