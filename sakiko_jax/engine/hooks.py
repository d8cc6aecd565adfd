"""Turns edits and their masks into the hooks that a decoder block calls.

The edits all name layer 0, as `Arms.at` gives them, so that one program serves every layer.
"""

import dataclasses
from collections.abc import Iterable

import jax
from jaxtyping import Array, Bool, Float

from sakiko_jax.interventions import Edit
from sakiko_jax.models.decoder import Hook, edit_hook


def masked_hook(edits: tuple[Edit, ...], masks: Iterable[Bool[Array, " T"]]) -> Hook:
    """A hook that applies each of the `edits`, of one arm, to the tokens that its mask picks."""
    pairs = zip(edits, masks, strict=True)
    return edit_hook([dataclasses.replace(edit, positions=mask) for edit, mask in pairs], 0)


def row_hook(edits: tuple[Edit, ...], masks: tuple[Bool[Array, "R T"], ...]) -> Hook:
    """As `masked_hook`, for R rows of T tokens in a line. Each row has its own arm of each edit."""

    def hook(site: str, x: Float[Array, "R*T D"], *routed: Array | None) -> Float[Array, "R*T D"]:
        if not any(edit.site == site for edit in edits):
            return x
        by_row = jax.tree.map(lambda y: y.reshape(*masks[0].shape, -1), (x, *routed))
        each_row = jax.vmap(lambda edits, masks, row: masked_hook(edits, masks)(site, *row))
        return each_row(edits, masks, by_row).reshape(x.shape)

    return hook
