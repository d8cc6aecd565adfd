"""Checks what a caller passed to the engine, before any work, and puts it in one form."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from sakiko_jax.engine.tree import Ids
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import Edit, Edits, as_edits
from sakiko_jax.models.model import check_edit
from sakiko_jax.models.spec import Spec

Prompts = Sequence[Sequence[int]]
"""Token ids for each row."""

Candidates = Sequence[Sequence[Sequence[int]]]
"""For each row, the token ids of each of its K possible replies."""

Point = tuple[str, int]
"""A site and a layer."""

MAX_EDITS = 1024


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
      edits: Each has a direction `[arms, D]` and a strength `[arms]`. The rows hold their masks.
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
            dataclasses.replace(e, layer=0, direction=e.direction[arms], strength=e.strength[arms])
            for e in (self.edits[i] for i in which)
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
    if not len(prompts):
        raise InputError("There are no prompts.")
    if candidates is not None:
        _check_table(candidates, len(prompts))
    for edit in edits:
        if not isinstance(edit.positions, str) and len(edit.positions) != len(prompts):
            raise InputError(f"There are {len(edit.positions)} masks for {len(prompts)} prompts.")
    return [
        _row(spec, i, prompt, [] if candidates is None else candidates[i], edits)
        for i, prompt in enumerate(prompts)
    ]


def _check_table(candidates: Candidates, rows: int) -> None:
    if len(candidates) != rows:
        raise InputError(f"There are {rows} prompts, but candidates for {len(candidates)} rows.")
    for i, options in enumerate(candidates):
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
    ids = np.asarray(tokens)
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
    pairs = [
        _direction_and_strength(edit, spec.blocks[edit.layer].width_at(edit.site)) for edit in edits
    ]
    for edit, (direction, _) in zip(edits, pairs, strict=True):
        if not (direction.any(axis=-1).all() or (may_add_zero and edit.op == "add")):
            raise InputError(
                "A direction is zero. For an arm that changes nothing, add at strength 0."
            )
    sizes = {size for v, strength in pairs for size in (*v.shape[:-1], *strength.shape)}
    if len(sizes) > 1 or 0 in sizes:
        raise InputError(
            f"Arm axes are zipped, so they need one length above zero, not {sorted(sizes)}. "
            "Use `grid` to cross directions with strengths."
        )
    arms = sizes.pop() if sizes else None
    zipped = [
        dataclasses.replace(
            edit,
            direction=np.broadcast_to(direction, (arms or 1, direction.shape[-1])),
            strength=np.broadcast_to(strength, (arms or 1,)),
            positions="all",  # The rows carry the masks from here on.
        )
        for edit, (direction, strength) in zip(edits, pairs, strict=True)
    ]
    reply_only = all(isinstance(e.positions, str) and e.positions == "reply" for e in edits)
    return Arms(tuple(zipped), arms or 1, arms is not None, reply_only)


def _direction_and_strength(edit: Edit, width: int) -> tuple[np.ndarray, np.ndarray]:
    direction = np.asarray(edit.direction, np.float32)
    strength = np.asarray(edit.strength, np.float32)
    if direction.ndim not in (1, 2) or direction.shape[-1] != width:
        raise InputError(
            f"The direction has shape {direction.shape}; the model's width at {edit.site} asks for "
            f"({width},) or (arms, {width})."
        )
    if strength.ndim > 1:
        raise InputError(f"The strength has shape {strength.shape}; give a number or (arms,).")
    if not (np.isfinite(direction).all() and np.isfinite(strength).all()):
        raise InputError("The direction or strength holds NaN or infinity.")
    return direction, strength
