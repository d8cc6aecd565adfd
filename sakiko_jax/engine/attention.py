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
    view: View,
    keys_values: KeysValues,
    reply: tuple[Float[Array, "T L K H"], Float[Array, "T L K H"]],
    step: Int[Array, ""],
    queries: Float[Array, "T N H"],
    sinks: Float[Array, " N"],
) -> Float[Array, "T N H"]:
    """For decoding: each query also sees its own reply's keys, up to and including `step`."""
    (keys, values), (rows, _, size) = reply, queries.shape
    q, sink = _grouped(spec, queries), _sink_logits(spec, sinks, rows)
    by_row = q.reshape(spec.kv_heads, -1, rows, size).astype(keys.dtype)
    logits = soft_cap(matmul("kgth,tlkh->kgtl", by_row, keys), spec.attention_cap)
    distance = step - jnp.arange(keys.shape[1])
    logits = jnp.where((distance >= 0) & (distance < (spec.window or step + 1)), logits, MASKED)
    peak = jnp.maximum(logits.max(axis=-1).reshape(sink.shape), sink)
    weights = jnp.exp(logits - peak.reshape(*logits.shape[:-1], 1))
    start = Partial(
        peak,
        weights.sum(axis=-1).reshape(sink.shape) + jnp.exp(sink - peak),
        matmul("kgtl,tlkh->kgth", weights.astype(values.dtype), values).reshape(q.shape),
    )
    chunk = functools.partial(_chunk, view, keys_values)
    return _ungrouped(_online_softmax(spec, view, chunk, q, start)[0], rows)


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


def _online_softmax(
    spec: BlockSpec,
    view: View,
    chunk: Callable[[Array], Chunk],
    q: Float[Array, "K Q H"],
    start: Partial,
) -> tuple[Float[Array, "K Q H"], Float[Array, "K Q 1"]]:
    """The output, and the log of the softmax's denominator."""

    def step(c: Array, carry: Partial) -> Partial:
        peak, total, mixed = carry
        k, v = chunk(c)
        logits = _logits(spec, view, c, q, k)
        new_peak = jnp.maximum(peak, logits.max(axis=-1, keepdims=True))
        weights, decay = jnp.exp(logits - new_peak), jnp.exp(peak - new_peak)
        total = total * decay + weights.sum(axis=-1, keepdims=True)
        fresh = matmul("kqs,ksh->kqh", weights.astype(v.dtype), v)
        return Partial(new_peak, total, mixed * decay + fresh)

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
