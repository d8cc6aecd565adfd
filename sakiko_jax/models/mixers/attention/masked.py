"""Attention that builds all its logits at once and masks them: for few queries or few keys.

Axis letters: T queries, S keys, R rows or slots, U lanes, C a tree's capacity, L room for a reply's
tokens, N query heads, K key heads, G = N / K, H head size.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from sakiko_jax.models.layers import matmul, soft_cap
from sakiko_jax.models.mixers.attention.softmax import MASKED, Queries, Softmax
from sakiko_jax.models.mixers.contexts import Lanes, Span, Spans, TreeView
from sakiko_jax.models.mixers.interface import State
from sakiko_jax.models.rope import Positions


def attend_sequence(
    softmax: Softmax, queries: Queries, state: State, positions: Positions
) -> Float[Array, "T N H"]:
    """Ordinary causal attention over one sequence.

    Args:
      softmax: Its options.
      queries: Of the T tokens.
      state: Their keys and values, each `[T, K, H]`.
      positions: Of the tokens.

    Returns:
      Each head's output, `[T, N, H]`.
    """
    (keys, values), (tokens, _, size) = state, queries.vectors.shape
    distance = positions.depth[:, None] - positions.depth
    visible = (distance >= 0) & (distance < (softmax.window or tokens))
    grouped = queries.vectors.reshape(tokens, softmax.kv_heads, -1, size)
    logits = soft_cap(matmul("tkgh,skh->kgts", grouped, keys), softmax.cap)
    logits = jnp.where(visible, logits, MASKED)
    log_total = jnp.logaddexp(
        jax.nn.logsumexp(logits, -1), queries.sinks.reshape(softmax.kv_heads, -1, 1)
    )
    weights = jnp.exp(logits - log_total[..., None])
    return matmul("kgts,skh->tkgh", weights, values).reshape(queries.vectors.shape)


def attend_suffix(
    softmax: Softmax, queries: Queries, prefix_state: State, suffix_state: State, spans: Spans
) -> Float[Array, "R*T N H"]:
    """One softmax over each row's prefix and suffix.

    The two are not concatenated, because arms share the prefix's keys and not the suffix's.

    Args:
      softmax: Its options.
      queries: Of the R*T suffix tokens, row after row.
      prefix_state: Keys and values, each `[R, P, K, H]`.
      suffix_state: Keys and values, each `[R, T, K, H]`.
      spans: Where those tokens lie in their tree.

    Returns:
      Each head's output, `[R*T, N, H]`.
    """
    suffix_keys, size = suffix_state[0], queries.vectors.shape[-1]
    grouped = queries.vectors.reshape(*suffix_keys.shape[:3], -1, size).astype(suffix_keys.dtype)

    def logits_over(span: Span, keys: Float[Array, "R S K H"]) -> Float[Array, "R K T G S"]:
        node, depth = (x[:, None, :, None, None] for x in (spans.suffix.node, spans.suffix.depth))
        key = Span(*(x[:, None, None, None] for x in span))
        visible = (key.node <= node) & (node < key.end)
        if softmax.window:
            visible &= depth - key.depth < softmax.window
        logits = soft_cap(matmul("rtkgh,rskh->rktgs", grouped, keys), softmax.cap)
        return jnp.where(visible, logits, MASKED)

    by_part = logits_over(spans.prefix, prefix_state[0]), logits_over(spans.suffix, suffix_keys)
    values = prefix_state[1], suffix_state[1]
    sinks = queries.sinks.reshape(softmax.kv_heads, 1, -1, 1)
    outputs = _joint_softmax(sinks, by_part, values, ["rktgs,rskh->rktgh"] * 2)
    return outputs.swapaxes(1, 2).reshape(queries.vectors.shape)


def attend_reply(
    softmax: Softmax,
    queries: Queries,
    prompt_state: State,
    reply_state: State,
    views: TreeView,
    lanes: Lanes,
) -> Float[Array, "U N H"]:
    """As `chunked.attend_reply`, but over the whole tree, with no loop.

    A GPU reports to the host at each turn of a loop whose length is data, and that costs more than
    the keys that the loop would skip.

    Args:
      softmax: Its options.
      queries: Of one token in each of U lanes.
      prompt_state: The tree's keys and values, each `[C, K, H]`.
      reply_state: The slots' keys and values, each `[R, K, L, H]`.
      views: Which nodes each lane may read. Their lists of ancestors are not used.
      lanes: Each lane's slot and step.

    Returns:
      Each head's output, `[U, N, H]`.
    """
    (prompt_keys, prompt_values), (reply_keys, reply_values) = prompt_state, reply_state
    slots, kv_heads, room, size = reply_keys.shape
    grouped = queries.vectors[lanes.of_slot].reshape(slots, kv_heads, -1, size)
    grouped = grouped.astype(reply_keys.dtype)
    newest, depth = (x.ravel()[lanes.of_slot] for x in (views.newest, views.depth))
    view = views._replace(newest=newest, depth=depth)
    in_prompt = softmax.visible(view, jnp.arange(len(prompt_keys)))
    in_reply = softmax.visible_in_reply(lanes.steps[lanes.of_slot], room)
    by_part = [
        jnp.where(visible[:, None], soft_cap(matmul(axes, grouped, keys), softmax.cap), MASKED)
        for axes, keys, visible in (
            ("rkgh,ckh->krgc", prompt_keys, in_prompt),
            ("rkgh,rklh->krgl", reply_keys, in_reply),
        )
    ]
    sinks, values = queries.sinks.reshape(kv_heads, 1, -1, 1), (prompt_values, reply_values)
    outputs = _joint_softmax(sinks, by_part, values, ["krgc,ckh->krgh", "krgl,rklh->krgh"])
    return outputs.swapaxes(0, 1)[lanes.slot].reshape(queries.vectors.shape)


def _joint_softmax(
    sinks: Array, logits: Sequence[Array], values: Sequence[Array], axes: Sequence[str]
) -> Array:
    """One softmax over several sets of keys. `axes` says how each set's weights meet its values."""
    peak = sinks
    for part in logits:
        peak = jax.lax.stop_gradient(jnp.maximum(peak, part.max(axis=-1, keepdims=True)))
    total, weighted = jnp.exp(sinks - peak), jnp.zeros(())
    for part, its_values, its_axes in zip(logits, values, axes, strict=True):
        weights = jnp.exp(part - peak)
        total += weights.sum(axis=-1, keepdims=True)
        weighted += matmul(its_axes, weights.astype(its_values.dtype), its_values)
    return weighted / total
