"""Attention over a prefix tree, a chunk of keys at a time.

An online softmax keeps a running maximum and sum, so no matrix of all queries by all keys is built,
and a block of queries visits only the keys that some of them can see.

Axis letters: C a tree's capacity, T queries, S keys in a chunk, N query heads, K key heads,
G = N / K, Q = G * T, H head size, R slots, U lanes, L room for a reply's tokens.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from sakiko_jax.models.layers import matmul, soft_cap
from sakiko_jax.models.mixers.attention.softmax import MASKED, Queries, Softmax
from sakiko_jax.models.mixers.contexts import Lanes, TreeView
from sakiko_jax.models.mixers.interface import State

_Chunk = tuple[Float[Array, "K S H"], ...]  # Keys, then values.


class _Running(NamedTuple):
    """A softmax over some of the keys, to which more can be added."""

    peak: Float[Array, "K Q 1"]  # The largest logit so far.
    total: Float[Array, "K Q 1"]  # The sum of exp(logit - peak).
    weighted: Float[Array, "K Q H"]  # The sum of the values under those weights.


def attend_tree(
    softmax: Softmax, queries: Queries, state: State, view: TreeView
) -> Float[Array, "T N H"]:
    """Attention from a block of a tree's nodes to their ancestors.

    It is differentiable in reverse, in the queries' vectors, the keys and the values.

    Args:
      softmax: Its options.
      queries: Of the block's T tokens.
      state: The whole tree's keys and values, each `[C, K, H]`.
      view: Which nodes each token may read.

    Returns:
      Each head's output, `[T, N, H]`.
    """
    q, sinks = _grouped(softmax, queries.vectors), _sink_logits(softmax, queries)
    outputs = _attend(softmax, view, state, q, _only_sinks(sinks, q))
    return _ungrouped(outputs, len(queries.vectors))


def attend_tree_by_head(
    softmax: Softmax, queries: Queries, state: State, view: TreeView
) -> Float[Array, "T N H"]:
    """`attend_tree` in bfloat16, one key head after another, with no gradient.

    A CPU widens a batch of bfloat16 matmuls to float32, but not a single one.

    Args:
      softmax: Its options.
      queries: Of the block's T tokens.
      state: The whole tree's keys and values, each `[C, K, H]`.
      view: Which nodes each token may read.

    Returns:
      Each head's output, `[T, N, H]`.
    """

    def one_head(head: Int[Array, ""], q: Float[Array, "1 Q H"], sinks: Array) -> Array:
        def read_chunk(chunk: Array) -> _Chunk:
            rows = (x.at[view.ancestors[chunk], head].get(mode="clip") for x in state)
            return tuple(x[None].astype(jnp.bfloat16) for x in rows)

        start = _only_sinks(sinks, q)
        return _online_softmax(softmax, view, read_chunk, q.astype(jnp.bfloat16), start)[0]

    q, sinks = _grouped(softmax, queries.vectors), _sink_logits(softmax, queries)
    heads = jnp.arange(softmax.kv_heads), q[:, None], sinks[:, None]
    return _ungrouped(jax.lax.map(lambda head: one_head(*head), heads)[:, 0], len(queries.vectors))


def attend_reply(
    softmax: Softmax,
    queries: Queries,
    prompt_state: State,
    reply_state: State,
    views: TreeView,
    lanes: Lanes,
) -> Float[Array, "U N H"]:
    """One step of decoding: each lane attends to its reply so far, and then to its prompt.

    Args:
      softmax: Its options.
      queries: Of one token in each of U lanes.
      prompt_state: The tree's keys and values, each `[C, K, H]`.
      reply_state: The slots' keys and values, each `[R, K, L, H]`.
      views: With a first axis of blocks of lanes, so that a block visits only its own prompts.
      lanes: Each lane's slot and step.

    Returns:
      Each head's output, `[U, N, H]`.
    """
    (count, _, size), blocks, (keys, values) = queries.vectors.shape, len(views.chunks), reply_state
    by_lane = queries.vectors.reshape(count, softmax.kv_heads, -1, size)
    # The queries go to the caches, because picking or slicing caches would copy them.
    by_slot, sinks = by_lane[lanes.of_slot], queries.sinks.reshape(softmax.kv_heads, -1, 1)
    logits = soft_cap(matmul("rkgh,rklh->rkgl", by_slot.astype(keys.dtype), keys), softmax.cap)
    visible = softmax.visible_in_reply(lanes.steps[lanes.of_slot], keys.shape[2])
    start = _only_sinks(jnp.broadcast_to(sinks, (*by_slot.shape[:-1], 1)), by_slot)
    after_replies = _extended(start, jnp.where(visible[:, None, None], logits, MASKED), values)

    def in_blocks(x: Float[Array, "U K G H"]) -> Float[Array, "blocks K Q H"]:
        x = x.reshape(blocks, -1, softmax.heads, x.shape[-1])
        return jax.vmap(functools.partial(_grouped, softmax))(x)

    def over_prompts(block: tuple) -> Float[Array, "T N H"]:
        view_fields, q, so_far = block
        view = TreeView(views.nodes, *view_fields)
        read_chunk = functools.partial(_read_chunk, view, prompt_state)
        return _ungrouped(_online_softmax(softmax, view, read_chunk, q, so_far)[0], count // blocks)

    so_far = jax.tree.map(lambda x: in_blocks(x[lanes.slot]), after_replies)
    outputs = jax.lax.map(over_prompts, (views[1:], in_blocks(by_lane), so_far))
    return outputs.reshape(queries.vectors.shape)


def _grouped(softmax: Softmax, vectors: Float[Array, "T N H"]) -> Float[Array, "K Q H"]:
    return vectors.transpose(1, 0, 2).reshape(softmax.kv_heads, -1, vectors.shape[-1])


def _ungrouped(outputs: Float[Array, "K Q H"], tokens: int) -> Float[Array, "T N H"]:
    return outputs.reshape(-1, tokens, outputs.shape[-1]).transpose(1, 0, 2)


def _sink_logits(softmax: Softmax, queries: Queries) -> Float[Array, "K Q 1"]:
    return jnp.repeat(queries.sinks, len(queries.vectors)).reshape(softmax.kv_heads, -1, 1)


def _only_sinks(sinks: Float[Array, "... 1"], q: Float[Array, "... H"]) -> _Running:
    return _Running(sinks, jnp.ones_like(sinks), jnp.zeros_like(q))


def _read_chunk(view: TreeView, state: State, chunk: Array) -> _Chunk:
    return tuple(x.at[view.ancestors[chunk]].get(mode="clip").transpose(1, 0, 2) for x in state)


def _logits(
    softmax: Softmax,
    view: TreeView,
    chunk: Array,
    q: Float[Array, "K Q H"],
    k: Float[Array, "K S H"],
) -> Float[Array, "K Q S"]:
    logits = soft_cap(matmul("kqh,ksh->kqs", q.astype(k.dtype), k), softmax.cap)
    visible = softmax.visible(view, view.ancestors[chunk])
    return jnp.where(jnp.tile(visible, (softmax.heads // softmax.kv_heads, 1)), logits, MASKED)


def _extended(
    so_far: _Running, logits: Float[Array, "... Q S"], values: Float[Array, "... S H"]
) -> _Running:
    peak = jnp.maximum(so_far.peak, logits.max(axis=-1, keepdims=True))
    weights, decay = jnp.exp(logits - peak), jnp.exp(so_far.peak - peak)
    total = so_far.total * decay + weights.sum(axis=-1, keepdims=True)
    weighted = matmul("...qs,...sh->...qh", weights.astype(values.dtype), values)
    return _Running(peak, total, so_far.weighted * decay + weighted)


def _online_softmax(
    softmax: Softmax,
    view: TreeView,
    read_chunk: Callable[[Array], _Chunk],
    q: Float[Array, "K Q H"],
    start: _Running,
) -> tuple[Float[Array, "K Q H"], Float[Array, "K Q 1"]]:
    """The output, and the log of the softmax's denominator."""

    def step(chunk: Array, so_far: _Running) -> _Running:
        k, v = read_chunk(chunk)
        return _extended(so_far, _logits(softmax, view, chunk, q, k), v)

    peak, total, weighted = jax.lax.fori_loop(0, view.chunks, step, start)
    return weighted / total, peak + jnp.log(total)


# The number of chunks is data, and JAX cannot differentiate such a loop in reverse by itself.
@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attend(
    softmax: Softmax, view: TreeView, state: State, q: Float[Array, "K Q H"], start: _Running
) -> Float[Array, "K Q H"]:
    return _forward(softmax, view, state, q, start)[0]


def _forward(
    softmax: Softmax, view: TreeView, state: State, q: Float[Array, "K Q H"], start: _Running
) -> tuple[Array, tuple]:
    read_chunk = functools.partial(_read_chunk, view, state)
    outputs, log_total = _online_softmax(softmax, view, read_chunk, q, start)
    return outputs, (view, state, q, outputs, log_total)


def _backward(softmax: Softmax, residuals: tuple, d_outputs: Float[Array, "K Q H"]) -> tuple:
    """A logit's cotangent is `weight * (d_output . value - d_output . output)`."""
    view, state, q, outputs, log_total = residuals
    along_outputs = jnp.sum(d_outputs * outputs, axis=-1, keepdims=True)

    def surrogate(q: Array, state: State, chunk: Array) -> Float[Array, ""]:
        """With the denominator held still, its gradient is this chunk's part of the softmax's."""
        k, v = _read_chunk(view, state, chunk)
        weights = jnp.exp(_logits(softmax, view, chunk, q, k) - log_total)
        return jnp.sum(weights * (matmul("kqh,ksh->kqs", d_outputs, v) - along_outputs))

    def step(chunk: Array, sums: tuple) -> tuple:
        return jax.tree.map(jnp.add, sums, jax.grad(surrogate, (0, 1))(q, state, chunk))

    d_q, d_state = jax.lax.fori_loop(0, view.chunks, step, jax.tree.map(jnp.zeros_like, (q, state)))
    return None, d_state, d_q, None


_attend.defvjp(_forward, _backward)
