"""Activation edits as pure functions. Needs JAX and nothing else.

`add`, `clamp` and `ablate` change activations `h` along a direction `v`. An `Edit` says which of
them to use and where in a model, and `apply` is the hook that carries it out. An *arm* is one
version of an edit, a direction with a strength; an `Edit` can hold many on a leading axis.

>>> import jax.numpy as jnp
>>> h, v = jnp.array([3.0, 4.0]), jnp.array([0.0, 2.0])
>>> add(h, v, 0.5).tolist(), clamp(h, v, 1.0).tolist(), ablate(h, v).tolist()
([3.0, 5.0], [3.0, 1.0], [3.0, 0.0])
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from sakiko_jax.errors import InputError

if TYPE_CHECKING:
    from jaxtyping import Array, ArrayLike, Bool, Float, Int

__all__ = ["SITES", "Edit", "ablate", "add", "apply", "clamp", "grid", "in_head"]

SITES = ("resid_pre", "attn_out", "mlp_out", "resid_post")
"""Where an edit can act: a block's input, its attention's or MLP's output, or its output."""

HEADS = "attn_heads"  # The heads' outputs side by side, before the output projection.
POSITION_RULES = ("all", "prompt", "reply")


def add(
    h: Float[Array, "... D"], v: Float[ArrayLike, " D"], alpha: Float[ArrayLike, ""]
) -> Float[Array, "... D"]:
    """Shifts activations along a direction: `h + alpha * v`.

    Args:
      h: Activations, `[..., D]`.
      v: The direction, `[D]`. It is not normalised, so its length is part of the dose.
      alpha: The strength, a scalar.

    Returns:
      The shifted activations, `[..., D]`, computed in float32 and rounded once to `h`'s dtype.

    Raises:
      InputError: If `v` does not have the shape `[D]`.

    >>> add(jnp.array([3.0, 4.0]), jnp.array([0.0, 2.0]), -1.5).tolist()
    [3.0, 1.0]
    """
    shift = jnp.asarray(alpha, jnp.float32) * _direction_for(h, v)
    return (h.astype(jnp.float32) + shift).astype(h.dtype)


def clamp(
    h: Float[Array, "... D"], v: Float[ArrayLike, " D"], value: Float[ArrayLike, ""]
) -> Float[Array, "... D"]:
    """Sets the projection of activations on a direction, and leaves the rest of them alone.

    With `u = v / |v|`, this is `h + (value - h · u) u`.

    Args:
      h: Activations, `[..., D]`.
      v: The direction, `[D]`. Its length does not matter.
      value: What `h · u` becomes, a scalar.

    Returns:
      The clamped activations, `[..., D]`, computed in float32 and rounded once to `h`'s dtype.

    Raises:
      InputError: If `v` does not have the shape `[D]`, or is zero. Under a trace, where its value
        is unknown, a zero `v` gives NaN instead.

    >>> clamp(jnp.array([[3.0, 4.0], [1.0, -2.0]]), jnp.array([0.0, 2.0]), 5.0).tolist()
    [[3.0, 5.0], [1.0, 5.0]]
    """
    direction = _direction_for(h, v)
    norm = jnp.linalg.norm(direction)
    if not isinstance(norm, jax.core.Tracer) and norm == 0:
        raise InputError("The direction is zero, so nothing can be projected on it.")
    u = direction / norm
    h32 = h.astype(jnp.float32)
    # Not a matmul, which a TPU would round to bfloat16.
    projection = jnp.sum(h32 * u, axis=-1, keepdims=True)
    return (h32 + (jnp.asarray(value, jnp.float32) - projection) * u).astype(h.dtype)


def ablate(h: Float[Array, "... D"], v: Float[ArrayLike, " D"]) -> Float[Array, "... D"]:
    """Removes the component of activations along a direction: `h - (h · u) u`, with `u = v / |v|`.

    Args:
      h: Activations, `[..., D]`.
      v: The direction, `[D]`. Its length does not matter.

    Returns:
      `clamp(h, v, 0)`, `[..., D]`.

    Raises:
      InputError: As `clamp` does.

    >>> ablate(jnp.array([3.0, 4.0]), jnp.array([0.0, 2.0])).tolist()
    [3.0, 0.0]
    """
    return clamp(h, v, 0.0)


def _direction_for(h: Float[Array, "... D"], v: Float[ArrayLike, " D"]) -> Float[Array, " D"]:
    direction = jnp.asarray(v, jnp.float32)
    if direction.shape != h.shape[-1:]:
        raise InputError(
            f"The direction has shape {direction.shape}, but the activations need "
            f"({h.shape[-1]},). Use jax.vmap for several directions."
        )
    return direction


_OPS: dict[str, Callable[..., Array]] = {
    "add": add,
    "clamp": clamp,
    "ablate": lambda h, v, _: ablate(h, v),
}


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True, eq=False)
class Edit:
    """One operation at one site of one layer.

    It is a pytree whose leaves are the direction, the strength and any mask, so it passes through
    `jax.jit`, `jax.vmap` and `jax.grad`. If both the direction and the strength have an arm axis,
    arm i pairs direction i with strength i; `grid` crosses them instead.

    Attributes:
      op: "add", "clamp", "ablate", or a pure function `(h, direction, strength) -> h` that
        treats each token on its own.
      site: One of `SITES`, or "attn_heads" (see `in_head`).
      layer: The block, counted from zero.
      direction: `[D]`, or `[arms, D]`.
      strength: A scalar, or `[arms]`: alpha for "add", the target for "clamp".
      positions: "all", "prompt", "reply" (from the last prompt token on), or a boolean mask
        per row with one entry for each prompt token.
      experts: If any are named, only tokens that this layer routes to one of them are edited.

    Raises:
      InputError: If the op, the site or the rule for positions is unknown.

    >>> edit = Edit("add", "mlp_out", 3, jnp.array([1.0, 0.0]), strength=2.0)
    >>> jax.tree.map(lambda leaf: -leaf, edit).strength
    -2.0
    """

    op: str | Callable[..., Array]
    site: str
    layer: int
    direction: Any
    strength: Any = 1.0
    positions: Any = "all"
    experts: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if not callable(self.op) and self.op not in _OPS:
            raise InputError(f"Unknown op {self.op!r}: use {', '.join(_OPS)} or a function.")
        check_site(self.site)
        if isinstance(self.positions, str) and self.positions not in POSITION_RULES:
            raise InputError(
                f"Unknown positions {self.positions!r}: use {', '.join(POSITION_RULES)} or a mask."
            )

    def tree_flatten(self) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        """For JAX: the leaves (direction, strength and mask), and the fields that are static."""
        has_rule = isinstance(self.positions, str)
        rule, mask = (self.positions, None) if has_rule else (None, self.positions)
        static = self.op, self.site, self.layer, rule, tuple(self.experts)
        return (self.direction, self.strength, mask), static

    @classmethod
    def tree_unflatten(cls, static: tuple[Any, ...], leaves: tuple[Any, ...]) -> Edit:
        """For JAX: rebuilds an edit from the two parts that `tree_flatten` gives."""
        op, site, layer, rule, experts = static
        direction, strength, mask = leaves
        return cls(op, site, layer, direction, strength, rule or mask, experts)


Edits = Edit | Sequence[Edit] | None
"""One edit, several to apply in order, or none."""


def as_edits(edit: Edits) -> tuple[Edit, ...]:
    """Any form of `Edits` as a tuple, which is empty for None."""
    return (edit,) if isinstance(edit, Edit) else tuple(edit or ())


def check_site(site: str) -> None:
    """Raises InputError unless `site` is one of `SITES`, or `HEADS`."""
    if site not in (*SITES, HEADS):
        raise InputError(f"Unknown site {site!r}: use one of {', '.join(SITES)} or {HEADS}.")


def in_head(v: Float[ArrayLike, "*arms H"], head: int, heads: int) -> Float[Array, "*arms heads*H"]:
    """A direction for the site "attn_heads" with which add, clamp and ablate touch one head.

    Args:
      v: A direction in one head's output, `[H]` or `[arms, H]`.
      head: Which head, counted from zero.
      heads: How many query heads the layer has.

    Returns:
      `v` in that head's place and zeros elsewhere, `[heads * H]` or `[arms, heads * H]`.

    Raises:
      InputError: If there is no such head.

    >>> in_head(jnp.array([1.0, 2.0]), head=1, heads=3).tolist()
    [0.0, 0.0, 1.0, 2.0, 0.0, 0.0]
    """
    if not 0 <= head < heads:
        raise InputError(f"Head {head} is out of range: there are heads 0 to {heads - 1}.")
    *arm_axes, head_size = jnp.shape(v)
    before, after = head * head_size, (heads - 1 - head) * head_size
    return jnp.pad(jnp.asarray(v), [(0, 0)] * len(arm_axes) + [(before, after)])


def grid(edit: Edit) -> Edit:
    """Crosses an edit's directions with its strengths, which would otherwise be zipped.

    Args:
      edit: With directions `[directions, D]` or `[D]`, and strengths `[strengths]` or a scalar.

    Returns:
      The edit with one arm for each pair. Its scores reshape to `[directions, strengths, ...]`.

    >>> crossed = grid(Edit("add", "mlp_out", 0, jnp.eye(2), jnp.array([1.0, 2.0, 3.0])))
    >>> crossed.direction.shape, crossed.strength.tolist()
    ((6, 2), [1.0, 2.0, 3.0, 1.0, 2.0, 3.0])
    """
    directions = jnp.atleast_2d(jnp.asarray(edit.direction))
    strengths = jnp.atleast_1d(jnp.asarray(edit.strength))
    return dataclasses.replace(
        edit,
        direction=jnp.repeat(directions, len(strengths), axis=0),
        strength=jnp.tile(strengths, len(directions)),
    )


def apply(
    edit: Edits,
    h: Float[Array, "... D"],
    site: str,
    layer: int | Int[Array, ""],
    routed: Int[Array, "... k"] | None = None,
) -> Float[Array, "... D"]:
    """Applies, in order, the edits that name this site and layer: the hook for your own model.

    Args:
      edit: One edit, several or None. Each holds one arm; `jax.vmap` the model for more. Its
        positions are "all", or a mask that broadcasts to `h.shape[:-1]`.
      h: The activations at this site, `[..., D]`.
      site: Where in the block the hook stands.
      layer: The block, counted from zero. It may be traced, as inside `jax.lax.scan`.
      routed: The k experts that each token goes to, `[..., k]`, for edits that name experts.

    Returns:
      The edited activations, in `h`'s shape and dtype.

    Raises:
      InputError: If the site is unknown, or an edit for it has several arms, has the positions
        "prompt" or "reply", or names experts when `routed` is None.

    >>> edit, h = Edit("add", "mlp_out", 1, jnp.array([1.0, 0.0]), 2.0), jnp.zeros(2)
    >>> [apply(edit, h, "mlp_out", layer).tolist() for layer in range(2)]
    [[0.0, 0.0], [2.0, 0.0]]
    """
    check_site(site)
    for candidate in as_edits(edit):
        other_layer = isinstance(layer, int) and layer != candidate.layer
        if candidate.site == site and not other_layer:
            h = _apply_one(candidate, h, layer, routed)
    return h


def _apply_one(
    edit: Edit,
    h: Float[Array, "... D"],
    layer: int | Int[Array, ""],
    routed: Int[Array, "... k"] | None,
) -> Float[Array, "... D"]:
    if jnp.ndim(edit.strength):
        raise InputError("`apply` takes one strength at a time. Use jax.vmap for several.")
    op = edit.op if callable(edit.op) else _OPS[edit.op]
    # A traced layer cannot be compared in Python, so the comparison joins the mask.
    selected = jnp.asarray(layer == edit.layer) & _position_mask(edit)
    if edit.experts:
        if routed is None:
            raise InputError("The edit names experts, but no routing is known at this site.")
        selected &= (routed[..., None] == jnp.array(edit.experts)).any(axis=(-2, -1))
    return jnp.where(selected[..., None], op(h, edit.direction, edit.strength).astype(h.dtype), h)


def _position_mask(edit: Edit) -> Bool[Array, "..."]:
    if not isinstance(edit.positions, str):
        return jnp.asarray(edit.positions, bool)
    if edit.positions != "all":
        raise InputError(
            f"positions={edit.positions!r} needs to know where the prompt ends, which a plain "
            "pass does not. Give a boolean mask instead."
        )
    return jnp.asarray(True)
