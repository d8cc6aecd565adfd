"""Attention from one block of a tree's nodes to their ancestors, a chunk of keys at a time.

Axis letters: C capacity, T queries, S keys in a chunk, K key heads, Q = T times query heads per
key head, H head size.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from sakiko_jax.engine.packing import Nodes
from sakiko_jax.models.decoder import matmul, soft_cap
from sakiko_jax.models.spec import BlockSpec

# Finite, so that a chunk with no visible key gives weights that later chunks scale to zero.
_MASKED = -1e30

KeysValues = tuple[Float[Array, "C K H"], Float[Array, "C K H"]]


class View(NamedTuple):
    """What one block of queries may look at."""

    nodes: Nodes
    queries: Int[Array, " T"]
    keys: Int[Array, "chunks S"]
    chunks: Int[Array, ""]


def attend(
    spec: BlockSpec, view: View, keys_values: KeysValues, queries: Float[Array, "T N H"]
) -> Float[Array, "T N H"]:
    tokens, _, size = queries.shape
    grouped = queries.transpose(1, 0, 2).reshape(spec.kv_heads, -1, size)
    mixed = _attend(spec, view, keys_values, grouped)
    return mixed.reshape(-1, tokens, size).transpose(1, 0, 2)


def _chunk(view: View, keys_values: KeysValues, c: Array) -> tuple[Float[Array, "K S H"], ...]:
    return tuple(x.at[view.keys[c]].get(mode="clip").transpose(1, 0, 2) for x in keys_values)


def _logits(
    spec: BlockSpec, view: View, c: Array, q: Float[Array, "K Q H"], k: Float[Array, "K S H"]
) -> Float[Array, "K Q S"]:
    i, j = view.keys[c], jnp.tile(view.queries, spec.heads // spec.kv_heads)[:, None]
    visible = (i <= j) & (j < view.nodes.end[i])
    if spec.window:
        visible &= view.nodes.depth[j] - view.nodes.depth[i] < spec.window
    logits = soft_cap(matmul("kqh,ksh->kqs", q.astype(k.dtype), k), spec.attention_cap)
    return jnp.where(visible, logits, _MASKED)


def _online_softmax(
    spec: BlockSpec, view: View, keys_values: KeysValues, q: Float[Array, "K Q H"]
) -> tuple[Float[Array, "K Q H"], Float[Array, "K Q 1"]]:
    """The output, and the log of the softmax's denominator."""

    def step(c: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        peak, total, mixed = carry
        k, v = _chunk(view, keys_values, c)
        logits = _logits(spec, view, c, q, k)
        new_peak = jnp.maximum(peak, logits.max(axis=-1, keepdims=True))
        weights, decay = jnp.exp(logits - new_peak), jnp.exp(peak - new_peak)
        total = total * decay + weights.sum(axis=-1, keepdims=True)
        return new_peak, total, mixed * decay + matmul("kqs,ksh->kqh", weights.astype(v.dtype), v)

    zero = jnp.zeros_like(q[..., :1])
    start = zero + _MASKED, zero, jnp.zeros_like(q)
    peak, total, mixed = jax.lax.fori_loop(0, view.chunks, step, start)
    return mixed / total, peak + jnp.log(total)


# The number of chunks is data, and JAX cannot differentiate such a loop in reverse by itself.
@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend(
    spec: BlockSpec, view: View, keys_values: KeysValues, q: Float[Array, "K Q H"]
) -> Float[Array, "K Q H"]:
    return _online_softmax(spec, view, keys_values, q)[0]


def _forward(
    spec: BlockSpec, view: View, keys_values: KeysValues, q: Float[Array, "K Q H"]
) -> tuple[Array, tuple]:
    mixed, log_total = _online_softmax(spec, view, keys_values, q)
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
    return None, d_keys_values, d_q


_attend.defvjp(_forward, _backward)
