"""Attention that builds all its logits at once and masks them: for few queries or few keys.

Axis letters: T queries, S keys, R rows, N query heads, K key heads, G = N / K, H head size.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from sakiko_jax.models.layers import matmul, soft_cap
from sakiko_jax.models.mixers.attention.softmax import MASKED, Queries, Softmax
from sakiko_jax.models.mixers.contexts import Span, Spans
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
    peak = sink = queries.sinks.reshape(softmax.kv_heads, 1, -1, 1)
    for logits in by_part:
        peak = jax.lax.stop_gradient(jnp.maximum(peak, logits.max(axis=-1, keepdims=True)))
    total, weighted = jnp.exp(sink - peak), jnp.zeros(())
    for logits, (_, values) in zip(by_part, (prefix_state, suffix_state), strict=True):
        weights = jnp.exp(logits - peak)
        total += weights.sum(axis=-1, keepdims=True)
        weighted += matmul("rktgs,rskh->rktgh", weights.astype(values.dtype), values)
    return (weighted / total).swapaxes(1, 2).reshape(queries.vectors.shape)
