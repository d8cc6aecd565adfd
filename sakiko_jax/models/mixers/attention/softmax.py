"""What every way of computing attention's softmax takes."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from sakiko_jax.models.mixers.contexts import TreeView

MASKED = -1e30
"""The logit of a hidden key. It is finite, so that a softmax over no keys stays a number."""


class Queries(NamedTuple):
    """The queries of T tokens, for N heads of size H.

    Attributes:
      vectors: Already scaled, `[T, N, H]`.
      sinks: A logit that joins each head's softmax and has no value, `[N]`; `MASKED` for none.
    """

    vectors: Float[Array, "T N H"]
    sinks: Float[Array, " N"]


class Softmax(NamedTuple):
    """The static options of a softmax over keys.

    Attributes:
      heads: How many query heads.
      kv_heads: How many key and value heads.
      window: A token reads this many tokens, itself included. None is all.
      cap: Bounds the logits, as in `layers.soft_cap`.
    """

    heads: int
    kv_heads: int
    window: int | None
    cap: float | None

    def visible(self, view: TreeView, index: Int[Array, " S"]) -> Bool[Array, "T S"]:
        """Whether each token of the `view` attends to each of the nodes numbered `index`."""
        visible = view.may_read(index)
        if self.window:
            visible &= view.depth[:, None] - view.nodes.depth[index] < self.window
        return visible

    def visible_in_reply(self, steps: Int[Array, " R"], room: int) -> Bool[Array, "R room"]:
        """Whether tokens at these `steps` attend to each of a cache's `room` entries."""
        distance = steps[:, None] - jnp.arange(room)
        return (distance >= 0) & (distance < (self.window or room))
