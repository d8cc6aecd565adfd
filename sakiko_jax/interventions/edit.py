"""`Edit`, which says what to do to a model's activations and where, and the hook that does it."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from sakiko_jax.errors import InputError, expect
from sakiko_jax.interventions import with_several_arrays as several
from sakiko_jax.interventions.along_a_direction import ablate, add, clamp

if TYPE_CHECKING:
    from jaxtyping import Array, ArrayLike, Bool, Float, Int

SITES = ("resid_pre", "attn_out", "mlp_out", "resid_post")
"""Where an edit can act: a block's input, its attention's or MLP's output, or its output."""

HEADS = "attn_heads"  # The heads' outputs side by side, before the output projection.
POSITION_RULES = ("all", "prompt", "reply")


_OPS: dict[str, Callable[..., Array]] = {
    "add": add,
    "clamp": clamp,
    "ablate": lambda h, v, _: ablate(h, v),
    "low_rank": several.low_rank,
    "rotate": several.rotate,
    "add_conditional": several.add_conditional,
}
ARRAYS_OF_OP: dict[Any, Any] = {
    "low_rank": several.LowRank,
    "rotate": several.Plane,
    "add_conditional": several.Conditional,
}
"""The named tuple that stands in a direction's place, for the ops that take one."""


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True, eq=False)
class Edit:
    """One operation at one site of one layer.

    It is a pytree whose leaves are the direction, the strength and any mask, so it passes through
    `jax.jit`, `jax.vmap` and `jax.grad`. If both the direction and the strength have an arm axis,
    arm i pairs direction i with strength i; `grid` crosses them instead.

    Attributes:
      op: "add", "clamp", "ablate", "low_rank", "rotate", "add_conditional", or a pure function
        `(h, direction, strength) -> h` that treats each token on its own.
      site: One of `SITES`, or "attn_heads" (see `in_head`).
      layer: The block, counted from zero.
      direction: `[D]`, or `[arms, D]`. For "low_rank", "rotate" and "add_conditional" it is a
        `LowRank`, a `Plane` or a `Conditional`, any of whose arrays may have an arm axis.
      strength: A scalar, or `[arms]`: the target for "clamp", the angle for "rotate", or alpha.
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
        expect(isinstance(self.experts, Iterable), "experts as a tuple of indices", self.experts)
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


def map_direction(function: Callable[[Any, int], Any], edit: Edit) -> Any:
    """Applies a function to an edit's direction, or to each of the arrays in its place.

    Args:
      function: Takes an array, and how many axes it has for one arm.
      edit: Whose direction is read.

    Returns:
      What it gives, in a named tuple of the same kind if the op takes one.

    Raises:
      InputError: If the direction is not of the kind that the op takes.
    """
    if kind := ARRAYS_OF_OP.get(edit.op):
        several.check_kind(edit.direction, kind)
        return kind._make(map(function, edit.direction, map(len, several.AXES[kind])))
    if type(edit.direction) in several.AXES:
        (op,) = (op for op, kind in ARRAYS_OF_OP.items() if isinstance(edit.direction, kind))
        raise InputError(f"A {type(edit.direction).__name__} goes with the op {op!r}.")
    return function(edit.direction, 1)


def direction_arrays(edit: Edit) -> list[Any]:
    """An edit's direction, or the arrays in its place, as a list."""
    return [*edit.direction] if edit.op in ARRAYS_OF_OP else [edit.direction]


Edits = Edit | Sequence[Edit] | None
"""One edit, several to apply in order, or none."""


def as_edits(edit: Edits) -> tuple[Edit, ...]:
    """Any form of `Edits` as a tuple, which is empty for None. Anything else is an InputError."""
    if edit is None or isinstance(edit, Edit):
        return () if edit is None else (edit,)
    edits = tuple(edit) if isinstance(edit, Iterable) else (edit,)
    if not all(isinstance(each, Edit) for each in edits):
        raise InputError(
            f"Expected an Edit, a list of them or None, not {type(edit).__name__}. For a vector v, "
            'write Edit("add", site, layer, v); for a Direction, call its `edits()`.'
        )
    return edits


def check_site(site: str) -> None:
    """Raises InputError unless `site` is one of `SITES`, or `HEADS`."""
    if not isinstance(site, str) or site not in (*SITES, HEADS):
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
    expect(isinstance(edit, Edit), "an Edit", edit)
    strengths = jnp.atleast_1d(jnp.asarray(edit.strength))
    by_arm = map_direction(lambda x, axes: jnp.array(x, ndmin=1 + axes), edit)
    lengths = {len(x) for x in jax.tree.leaves(by_arm)}
    if lengths - {1, count := max(lengths)}:
        raise InputError(f"The arrays' arm axes need one length, not {sorted(lengths)}.")

    def repeated(x: Array) -> Array:
        return jnp.repeat(jnp.broadcast_to(x, (count, *x.shape[1:])), len(strengths), axis=0)

    directions = jax.tree.map(repeated, by_arm)
    return dataclasses.replace(edit, direction=directions, strength=jnp.tile(strengths, count))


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
