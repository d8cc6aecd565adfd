"""Activation edits as pure functions. Needs JAX and nothing else.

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
    from jaxtyping import Array, ArrayLike, Float, Int

__all__ = ["SITES", "Edit", "ablate", "add", "apply", "clamp", "grid", "in_head"]

SITES = ("resid_pre", "attn_out", "mlp_out", "resid_post")
HEADS = "attn_heads"  # The heads' outputs side by side, before the output projection.
POSITION_RULES = ("all", "prompt", "reply")


def add(
    h: Float[Array, "... D"], v: Float[ArrayLike, " D"], alpha: Float[ArrayLike, ""]
) -> Float[Array, "... D"]:
    """`h + alpha * v`, computed in float32 and returned in `h`'s dtype."""
    shift = jnp.asarray(alpha, jnp.float32) * _direction_for(h, v)
    return (h.astype(jnp.float32) + shift).astype(h.dtype)


def clamp(
    h: Float[Array, "... D"], v: Float[ArrayLike, " D"], value: Float[ArrayLike, ""]
) -> Float[Array, "... D"]:
    """Sets the projection of `h` on `v / |v|` to `value`.

    A zero `v` raises; under a trace, where its value is unknown, it gives NaN.
    """
    direction = _direction_for(h, v)
    norm = jnp.linalg.norm(direction)
    if not isinstance(norm, jax.core.Tracer) and norm == 0:
        raise InputError("The direction is zero, so nothing can be projected on it.")
    u = direction / norm
    wide = h.astype(jnp.float32)
    # Not a matmul, which a TPU would round to bfloat16.
    projection = jnp.sum(wide * u, axis=-1, keepdims=True)
    return (wide + (jnp.asarray(value, jnp.float32) - projection) * u).astype(h.dtype)


def ablate(h: Float[Array, "... D"], v: Float[ArrayLike, " D"]) -> Float[Array, "... D"]:
    """Removes the component of `h` along `v`."""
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
    """One operation at one site of one layer. A pytree of direction, strength and mask.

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
        named = isinstance(self.positions, str)
        rule, mask = (self.positions, None) if named else (None, self.positions)
        static = self.op, self.site, self.layer, rule, tuple(self.experts)
        return (self.direction, self.strength, mask), static

    @classmethod
    def tree_unflatten(cls, static: tuple[Any, ...], leaves: tuple[Any, ...]) -> Edit:
        op, site, layer, rule, experts = static
        direction, strength, mask = leaves
        return cls(op, site, layer, direction, strength, rule or mask, experts)


Edits = Edit | Sequence[Edit] | None


def as_edits(edit: Edits) -> tuple[Edit, ...]:
    return (edit,) if isinstance(edit, Edit) else tuple(edit or ())


def check_site(site: str) -> None:
    if site not in (*SITES, HEADS):
        raise InputError(f"Unknown site {site!r}: use one of {', '.join(SITES)} or {HEADS}.")


def in_head(v: Float[ArrayLike, "*arms H"], head: int, heads: int) -> Float[Array, "*arms heads*H"]:
    """A direction for the site "attn_heads" with which add, clamp and ablate touch one head.

    >>> in_head(jnp.array([1.0, 2.0]), head=1, heads=3).tolist()
    [0.0, 0.0, 1.0, 2.0, 0.0, 0.0]
    """
    if not 0 <= head < heads:
        raise InputError(f"Head {head} is out of range: there are heads 0 to {heads - 1}.")
    *arms, size = jnp.shape(v)
    return jnp.pad(
        jnp.asarray(v), [(0, 0)] * len(arms) + [(head * size, (heads - 1 - head) * size)]
    )


def grid(edit: Edit) -> Edit:
    """Crosses an edit's directions with its strengths, which would otherwise be zipped.

    Scores of the result reshape to `[directions, strengths, ...]`.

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

    `layer` may be traced, as inside `jax.lax.scan`. Each edit holds one arm; `jax.vmap` the
    model for more. Positions are "all" or a mask that broadcasts to `h.shape[:-1]`.
    `routed` holds each token's experts, for edits that name some.
    """
    check_site(site)
    for one in as_edits(edit):
        if one.site != site or (isinstance(layer, int) and layer != one.layer):
            continue
        if jnp.ndim(one.strength):
            raise InputError("`apply` takes one strength at a time. Use jax.vmap for several.")
        op = one.op if callable(one.op) else _OPS[one.op]
        chosen = jnp.asarray(layer == one.layer) & _mask(one)
        if one.experts:
            if routed is None:
                raise InputError("The edit names experts, but no routing is known at this site.")
            chosen &= (routed[..., None] == jnp.array(one.experts)).any(axis=(-2, -1))
        h = jnp.where(chosen[..., None], op(h, one.direction, one.strength).astype(h.dtype), h)
    return h


def _mask(edit: Edit) -> Array:
    if not isinstance(edit.positions, str):
        return jnp.asarray(edit.positions, bool)
    if edit.positions != "all":
        raise InputError(
            f"positions={edit.positions!r} needs to know where the prompt ends, which a plain "
            "pass does not. Give a boolean mask instead."
        )
    return jnp.asarray(True)
