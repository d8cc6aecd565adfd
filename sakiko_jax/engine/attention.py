"""Attention from one block of a tree's nodes to their ancestors, a chunk of keys at a time.

Axis letters: C capacity, T queries, S keys in a chunk, K key heads, Q = T times query heads per
key head, H head size.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from sakiko_jax.engine.packing import Nodes
from sakiko_jax.models.decoder import MASKED
from sakiko_jax.models.layers import matmul, soft_cap
from sakiko_jax.models.spec import BlockSpec

KeysValues = tuple[Float[Array, "C K H"], Float[Array, "C K H"]]
Chunk = tuple[Float[Array, "K S H"], ...]  # Keys, then values.

REPLY_CHUNK = 32  # A reply's cache is read this many keys at a time, as far as it is filled.


class View(NamedTuple):
    """What one block of queries may look at."""

    nodes: Nodes
    queries: Int[Array, " T"]  # Each sees this node and its ancestors.
    depth: Int[Array, " T"]
    keys: Int[Array, "chunks S"]
    chunks: Int[Array, ""]


Attention = Callable[
    [BlockSpec, View, KeysValues, Float[Array, "T N H"], Float[Array, " N"]], Float[Array, "T N H"]
]
"""From the queries, and each head's sink logit."""


class Partial(NamedTuple):
    """A softmax over some of the keys, to which more can be added."""

    peak: Float[Array, "K Q 1"]
    total: Float[Array, "K Q 1"]  # Of exp(logit - peak).
    mixed: Float[Array, "K Q H"]  # The values, under those weights.


def attend(
    spec: BlockSpec,
    view: View,
    keys_values: KeysValues,
    queries: Float[Array, "T N H"],
    sinks: Float[Array, " N"],
) -> Float[Array, "T N H"]:
    q, peak = _grouped(spec, queries), _sink_logits(spec, sinks, len(queries))
    start = Partial(peak, jnp.ones_like(peak), jnp.zeros_like(q))
    return _ungrouped(_attend(spec, view, keys_values, q, start), len(queries))


def attend_by_head(
    spec: BlockSpec,
    view: View,
    keys_values: KeysValues,
    queries: Float[Array, "T N H"],
    sinks: Float[Array, " N"],
) -> Float[Array, "T N H"]:
    """`attend` in bfloat16, with no gradient. A CPU widens a batch of such matmuls, but not one."""

    def one_head(head: Int[Array, ""], q: Float[Array, "1 Q H"], peak: Array) -> Array:
        def chunk(c: Array) -> Chunk:
            rows = (x.at[view.keys[c], head].get(mode="clip") for x in keys_values)
            return tuple(x[None].astype(jnp.bfloat16) for x in rows)

        start = Partial(peak, jnp.ones_like(peak), jnp.zeros_like(q))
        return _online_softmax(spec, view, chunk, q.astype(jnp.bfloat16), start)[0]

    q, peak = _grouped(spec, queries), _sink_logits(spec, sinks, len(queries))
    heads = jnp.arange(spec.kv_heads), q[:, None], peak[:, None]
    return _ungrouped(jax.lax.map(lambda head: one_head(*head), heads)[:, 0], len(queries))


def attend_with_reply(
    spec: BlockSpec,
    views: View,
    keys_values: KeysValues,
    reply: tuple[Float[Array, "R K L H"], Float[Array, "R K L H"]],
    steps: Int[Array, " R"],
    queries: Float[Array, "R N H"],
    sinks: Float[Array, " N"],
) -> Float[Array, "R N H"]:
    """For decoding: each of R rows sees its prompt, and its own reply up to its step.

    `views` has a first axis of blocks of rows, so that a block visits only its own prompts' keys.
    """
    (rows, _, size), blocks = queries.shape, len(views.chunks)
    by_row = queries.reshape(rows, spec.kv_heads, -1, size)
    sink = jnp.broadcast_to(sinks.reshape(spec.kv_heads, -1, 1), (*by_row.shape[:-1], 1))
    length = min(REPLY_CHUNK, reply[0].shape[2])

    def over_reply(c: Array, so_far: Partial) -> Partial:
        k, v = (jax.lax.dynamic_slice_in_dim(x, c * length, length, axis=2) for x in reply)
        logits = soft_cap(matmul("rkgh,rklh->rkgl", by_row.astype(k.dtype), k), spec.attention_cap)
        distance = steps[:, None, None, None] - c * length - jnp.arange(length)
        seen = (distance >= 0) & (distance < (spec.window or reply[0].shape[2]))
        return _extended(so_far, jnp.where(seen, logits, MASKED), v)

    nothing = Partial(sink, jnp.ones_like(sink), jnp.zeros_like(by_row))
    own = jax.lax.fori_loop(0, steps.max() // length + 1, over_reply, nothing)

    def in_blocks(x: Float[Array, "R K G H"]) -> Float[Array, "blocks K Q H"]:
        x = x.reshape(blocks, -1, spec.heads, x.shape[-1])
        return jax.vmap(functools.partial(_grouped, spec))(x)

    def over_prompt(block: tuple) -> Float[Array, "T N H"]:
        listed, q, start = block
        view = View(views.nodes, *listed)
        chunk = functools.partial(_chunk, view, keys_values)
        return _ungrouped(_online_softmax(spec, view, chunk, q, start)[0], rows // blocks)

    blocked = views[1:], in_blocks(by_row), jax.tree.map(in_blocks, own)
    return jax.lax.map(over_prompt, blocked).reshape(queries.shape)


def _grouped(spec: BlockSpec, queries: Float[Array, "T N H"]) -> Float[Array, "K Q H"]:
    return queries.transpose(1, 0, 2).reshape(spec.kv_heads, -1, queries.shape[-1])


def _ungrouped(mixed: Float[Array, "K Q H"], tokens: int) -> Float[Array, "T N H"]:
    return mixed.reshape(-1, tokens, mixed.shape[-1]).transpose(1, 0, 2)


def _sink_logits(spec: BlockSpec, sinks: Float[Array, " N"], tokens: int) -> Float[Array, "K Q 1"]:
    return jnp.repeat(sinks, tokens).reshape(spec.kv_heads, -1, 1)


def _chunk(view: View, keys_values: KeysValues, c: Array) -> Chunk:
    return tuple(x.at[view.keys[c]].get(mode="clip").transpose(1, 0, 2) for x in keys_values)


def _logits(
    spec: BlockSpec, view: View, c: Array, q: Float[Array, "K Q H"], k: Float[Array, "K S H"]
) -> Float[Array, "K Q S"]:
    logits = soft_cap(matmul("kqh,ksh->kqs", q.astype(k.dtype), k), spec.attention_cap)
    seen = jnp.tile(visible(spec, view, view.keys[c]), (spec.heads // spec.kv_heads, 1))
    return jnp.where(seen, logits, MASKED)


def visible(spec: BlockSpec, view: View, keys: Int[Array, " S"]) -> Bool[Array, "T S"]:
    queries = view.queries[:, None]
    seen = (keys <= queries) & (queries < view.nodes.end[keys])
    if spec.window:
        seen &= view.depth[:, None] - view.nodes.depth[keys] < spec.window
    return seen


def _extended(
    so_far: Partial, logits: Float[Array, "... Q S"], values: Float[Array, "... S H"]
) -> Partial:
    peak = jnp.maximum(so_far.peak, logits.max(axis=-1, keepdims=True))
    weights, decay = jnp.exp(logits - peak), jnp.exp(so_far.peak - peak)
    total = so_far.total * decay + weights.sum(axis=-1, keepdims=True)
    fresh = matmul("...qs,...sh->...qh", weights.astype(values.dtype), values)
    return Partial(peak, total, so_far.mixed * decay + fresh)


def _online_softmax(
    spec: BlockSpec,
    view: View,
    chunk: Callable[[Array], Chunk],
    q: Float[Array, "K Q H"],
    start: Partial,
) -> tuple[Float[Array, "K Q H"], Float[Array, "K Q 1"]]:
    """The output, and the log of the softmax's denominator."""

    def step(c: Array, so_far: Partial) -> Partial:
        k, v = chunk(c)
        return _extended(so_far, _logits(spec, view, c, q, k), v)

    peak, total, mixed = jax.lax.fori_loop(0, view.chunks, step, start)
    return mixed / total, peak + jnp.log(total)


# The number of chunks is data, and JAX cannot differentiate such a loop in reverse by itself.
@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend(
    spec: BlockSpec, view: View, keys_values: KeysValues, q: Float[Array, "K Q H"], start: Partial
) -> Float[Array, "K Q H"]:
    return _forward(spec, view, keys_values, q, start)[0]


def _forward(
    spec: BlockSpec, view: View, keys_values: KeysValues, q: Float[Array, "K Q H"], start: Partial
) -> tuple[Array, tuple]:
    chunk = functools.partial(_chunk, view, keys_values)
    mixed, log_total = _online_softmax(spec, view, chunk, q, start)
    return mixed, (view, keys_values, q, mixed, log_total)


def _backward(spec: BlockSpec, saved: tuple, d_mixed: Float[Array, "K Q H"]) -> tuple:
    view, keys_values, q, mixed, log_total = saved
    mean_pull = jnp.sum(d_mixed * mixed, axis=-1, keepdims=True)

    def share(q: Array, keys_values: KeysValues, c: Array) -> Float[Array, ""]:
        """With the denominator held still, its gradient is this chunk's part of the softmax's."""
        k, v = _chunk(view, keys_values, c)
        weights = jnp.exp(_logits(spec, view, c, q, k) - log_total)
        return jnp.sum(weights * (matmul("kqh,ksh->kqs", d_mixed, v) - mean_pull))

    def step(c: Array, sums: tuple) -> tuple:
        return jax.tree.map(jnp.add, sums, jax.grad(share, (0, 1))(q, keys_values, c))

    zeros = jax.tree.map(jnp.zeros_like, (q, keys_values))
    d_q, d_keys_values = jax.lax.fori_loop(0, view.chunks, step, zeros)
    return None, d_keys_values, d_q, None


_attend.defvjp(_forward, _backward)
