"""One decoder layer over a packed tree, forwards and backwards.

The layer's weights are an argument and the number of blocks is data, so one compiled program
serves every layer and every tree of a capacity.
"""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from sakiko_jax.engine import attention
from sakiko_jax.engine.attention import Attention, KeysValues, View
from sakiko_jax.engine.packing import Blocks, Nodes
from sakiko_jax.engine.programs import kernel, over_arms
from sakiko_jax.interventions import HEADS, Edit
from sakiko_jax.models.decoder import Block, Hook, editing
from sakiko_jax.models.spec import BlockSpec

Stream = Float[Array, "C stream"]
Streams = Float[Array, "arms C stream"]


class Work(NamedTuple):
    """The nodes that a layer takes in, and those whose output is needed."""

    nodes: Nodes
    inputs: Blocks
    outputs: Blocks


class Passed(NamedTuple):
    h: Streams
    tapped: dict[str, Streams]
    keys_values: Any  # `KeysValues` if they were asked for.


def take(buffer: Float[Array, "C ..."], index: Int[Array, "..."]) -> Float[Array, "..."]:
    return buffer.at[index].get(mode="fill", fill_value=0)


def _block_output(
    block: Block,
    work: Work,
    b: Array,
    x: Array,
    keys_values: KeysValues,
    hook: Hook,
    attend: Attention = attention.attend,
) -> Float[Array, "T D"]:
    index = work.outputs.members[b]
    positions = work.nodes.positions(index)
    seen = work.outputs.keys[b], work.outputs.key_chunks[b]
    view = View(work.nodes, index, positions.depth, *seen)
    return block(x, positions, hook, functools.partial(attend, block.spec, view, keys_values))


def masked_hook(edits: tuple[Edit, ...], masks: Iterable[Bool[Array, " T"]]) -> Hook:
    """Applies edits that name layer 0, each to the tokens of its mask."""
    local = [dataclasses.replace(e, positions=m) for e, m in zip(edits, masks, strict=True)]
    return editing(local, 0)


def row_hook(edits: tuple[Edit, ...], masks: tuple[Bool[Array, "R T"], ...]) -> Hook:
    """As `masked_hook`, for R rows of T tokens in a line. Each row has its own arm of each edit."""

    def hook(site: str, x: Float[Array, "R*T D"], *routed: Array | None) -> Float[Array, "R*T D"]:
        if not any(edit.site == site for edit in edits):
            return x
        by_row = jax.tree.map(lambda y: y.reshape(*masks[0].shape, -1), (x, *routed))
        one_row = jax.vmap(lambda edits, masks, given: masked_hook(edits, masks)(site, *given))
        return one_row(edits, masks, by_row).reshape(x.shape)

    return hook


def _editing(
    edits: tuple[Edit, ...], masks: tuple[Bool[Array, " C"], ...], index: Int[Array, " T"]
) -> Hook:
    return masked_hook(edits, (mask[index] for mask in masks))


@kernel(by_arm="h edits", static="spec taps keep keys_dtype attend in_turn")
def forward(
    spec: BlockSpec,
    params: dict,
    h: Streams,
    work: Work,
    edits: tuple[Edit, ...],
    masks: tuple[Bool[Array, " C"], ...],
    taps: tuple[str, ...],
    keep: bool,
    keys_dtype: np.dtype,
    attend: Attention,
    in_turn: bool,
) -> Passed:
    """The layer's output and its activations at the sites in `taps`. `edits` all name layer 0.

    Where the arms still share `h`, what precedes the edit runs once.
    """
    block = Block(spec).bind({"params": params})

    def one_arm(h: Stream, edits: tuple[Edit, ...]) -> Passed:
        keys_values = _keys_values(block, h, work, keys_dtype, edits, masks)

        def step(b: Array, buffers: tuple) -> tuple:
            index = work.outputs.members[b]
            edit, seen = _editing(edits, masks, index), {}

            def hook(site: str, x: Float[Array, "T D"], *routed: Array) -> Float[Array, "T D"]:
                seen[site] = edit(site, x, *routed)
                return seen[site]

            output = _block_output(block, work, b, take(h, index), keys_values, hook, attend)
            fresh = output, {site: seen[site] for site in taps}
            return jax.tree.map(lambda x, new: x.at[index].set(new, mode="drop"), buffers, fresh)

        tapped = {site: jnp.zeros((len(h), spec.width_at(site))) for site in taps}
        output, tapped = jax.lax.fori_loop(0, work.outputs.used, step, (jnp.zeros_like(h), tapped))
        return Passed(output, tapped, keys_values if keep else None)

    if in_turn and len(h) > 1:
        return jax.lax.map(lambda arm: one_arm(*arm), (h, edits))
    return over_arms(one_arm, h, edits)


def _keys_values(
    block: Block, h: Stream, work: Work, dtype: np.dtype, edits: tuple = (), masks: tuple = ()
) -> KeysValues:
    def step(b: Array, buffers: KeysValues) -> KeysValues:
        index = work.inputs.members[b]
        hook = _editing(edits, masks, index)
        fresh = block.keys_values(take(h, index), work.nodes.positions(index), hook)
        return jax.tree.map(
            lambda x, new: x.at[index].set(new.astype(x.dtype), mode="drop"), buffers, fresh
        )

    empty = jnp.zeros((len(h), block.spec.kv_heads, block.spec.head_dim), dtype)
    return jax.lax.fori_loop(0, work.inputs.used, step, (empty, empty))


@kernel(by_arm="h d_out")
def backward(
    spec: BlockSpec, params: dict, h: Streams, work: Work, d_out: Streams
) -> tuple[Streams, dict[str, Float[Array, "arms D"]]]:
    """Pulls `d_out` back to the layer's input, and to a vector added at each site."""
    block = Block(spec).bind({"params": params})
    return over_arms(functools.partial(_backward, block, work), h, d_out)


def _backward(
    block: Block, work: Work, h: Stream, d_out: Stream
) -> tuple[Stream, dict[str, Float[Array, " D"]]]:
    spec = block.spec
    # In float32 whatever the weights' dtype, because their gradients are sums of many parts.
    keys_values = _keys_values(block, h, work, np.dtype(np.float32))
    sites = HEADS, "attn_out", "mlp_out", "resid_post"
    no_shift = {site: jnp.zeros(spec.width_at(site)) for site in sites}

    def through_outputs(b: Array, carry: tuple) -> tuple:
        def output(x: Array, keys_values: KeysValues, shifts: dict[str, Array]) -> Array:
            return _block_output(
                block, work, b, x, keys_values, lambda site, y, *_: y + shifts.get(site, 0)
            )

        d_h, sums = carry
        index = work.outputs.members[b]
        _, pull = jax.vjp(output, take(h, index), keys_values, no_shift)
        d_x, *parts = pull(take(d_out, index))
        return d_h.at[index].set(d_x, mode="drop"), jax.tree.map(jnp.add, sums, parts)

    zeros = jax.tree.map(jnp.zeros_like, (h, [keys_values, no_shift]))
    d_h, (d_keys_values, d_shifts) = jax.lax.fori_loop(0, work.outputs.used, through_outputs, zeros)

    def through_keys_values(b: Array, d_h: Stream) -> Stream:
        index = work.inputs.members[b]
        _, pull = jax.vjp(
            lambda x: block.keys_values(x, work.nodes.positions(index), lambda _, y: y),
            take(h, index),
        )
        (d_x,) = pull(tuple(take(x, index) for x in d_keys_values))
        return d_h.at[index].add(d_x, mode="drop")

    d_h = jax.lax.fori_loop(0, work.inputs.used, through_keys_values, d_h)
    return d_h, d_shifts | {"resid_pre": d_h[:, : spec.width].sum(axis=0)}
