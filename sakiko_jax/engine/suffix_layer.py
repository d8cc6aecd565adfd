"""One decoder layer over suffixes, forwards and backwards.

A row's suffix is its tokens from the first edited one on. What comes before, its prefix, is the
same under every edit, so the prefix's keys and values are given and not computed. Axis letters:
R rows, T tokens of a suffix, P tokens of a prefix, G query heads per key head.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from sakiko_jax.engine.attention import KeysValues
from sakiko_jax.engine.layer import row_hook, take
from sakiko_jax.engine.programs import kernel, over_arms
from sakiko_jax.interventions import Edit
from sakiko_jax.models.decoder import MASKED, Block
from sakiko_jax.models.layers import matmul, soft_cap
from sakiko_jax.models.rope import Positions
from sakiko_jax.models.spec import BlockSpec

Stream = Float[Array, "R*T stream"]
Streams = Float[Array, "arms R*T stream"]
Prefixes = tuple[Float[Array, "R P K H"], Float[Array, "R P K H"]]
Masks = tuple[Bool[Array, "R T"], ...]


class Span(NamedTuple):
    """Some nodes of a tree for each row. Padding has an `end` of zero, so nothing sees it."""

    node: Int[Any, "R length"]
    end: Int[Any, "R length"]
    depth: Int[Any, "R length"]


class Spans(NamedTuple):
    prefix: Span
    suffix: Span
    long: Bool[Any, "R T"]  # Whether each token of the suffix uses LongRoPE's long table.


@kernel(by_arm="values")
def gather(values: Any, nodes: Int[Array, "..."]) -> Any:
    """Of arrays `[arms, C, ...]`, these nodes."""
    return jax.tree.map(lambda x: jax.vmap(take, (0, None))(x, nodes), values)


@kernel(by_arm="h prefixes edits")
def forward(
    spec: BlockSpec,
    params: dict,
    h: Streams,
    prefixes: Prefixes,
    spans: Spans,
    edits: tuple[Edit, ...],
    masks: Masks,
) -> Streams:
    """The layer's output. `edits` all name layer 0, and have an arm for each row."""

    def one_arm(h: Stream, prefixes: Prefixes, edits: tuple[Edit, ...]) -> Stream:
        return _layer(spec, params, h, prefixes, spans, edits, masks)

    return over_arms(one_arm, h, prefixes, edits)


@kernel(by_arm="h prefixes edits d_out", static="spec lowest")
def backward(
    spec: BlockSpec,
    params: dict,
    h: Streams,
    prefixes: Prefixes,
    spans: Spans,
    edits: tuple[Edit, ...],
    masks: Masks,
    d_out: Streams,
    lowest: bool,
) -> tuple[Streams | None, tuple[Edit, ...]]:
    """Pulls `d_out` back to each row's edits and, unless no edit lies lower, to the input."""

    def one_arm(h: Stream, prefixes: Prefixes, edits: tuple[Edit, ...], d_out: Stream) -> tuple:
        _, pull = jax.vjp(lambda x, e: _layer(spec, params, x, prefixes, spans, e, masks), h, edits)
        d_h, d_edits = pull(d_out)
        return None if lowest else d_h, d_edits

    return over_arms(one_arm, h, prefixes, edits, d_out)


def _layer(
    spec: BlockSpec,
    params: dict,
    h: Stream,
    prefixes: Prefixes,
    spans: Spans,
    edits: tuple[Edit, ...],
    masks: Masks,
) -> Stream:
    block, hook = Block(spec).bind({"params": params}), row_hook(edits, masks)
    positions = Positions(spans.suffix.depth.ravel(), spans.long.ravel())
    keys, values = (
        x.reshape(*spans.long.shape, *x.shape[1:]).astype(prefixes[0].dtype)
        for x in block.keys_values(h, positions, hook)
    )

    def attend(queries: Float[Array, "R*T N H"], sinks: Array) -> Float[Array, "R*T N H"]:
        grouped = queries.reshape(*keys.shape[:3], -1, spec.head_dim).astype(keys.dtype)
        parts = [(spans.prefix, prefixes), (spans.suffix, (keys, values))]
        return _attention(spec, grouped, spans.suffix, parts, sinks).reshape(queries.shape)

    return block(h, positions, hook, attend)


def _attention(
    spec: BlockSpec,
    queries: Float[Array, "R T K G H"],
    asking: Span,
    parts: list[tuple[Span, KeysValues]],
    sinks: Float[Array, " N"],
) -> Float[Array, "R T K G H"]:
    """One softmax over all parts. They stay apart, since arms share the prefix's keys alone."""

    def logits_for(span: Span, keys: Float[Array, "R S K H"]) -> Float[Array, "R K T G S"]:
        node, depth = (x[:, None, :, None, None] for x in (asking.node, asking.depth))
        key = Span(*(x[:, None, None, None] for x in span))
        seen = (key.node <= node) & (node < key.end)
        if spec.window:
            seen &= depth - key.depth < spec.window
        logits = soft_cap(matmul("rtkgh,rskh->rktgs", queries, keys), spec.attention_cap)
        return jnp.where(seen, logits, MASKED)

    logits = [logits_for(span, keys) for span, (keys, _) in parts]
    peak = sink = sinks.reshape(spec.kv_heads, 1, -1, 1)
    for part in logits:
        peak = jax.lax.stop_gradient(jnp.maximum(peak, part.max(axis=-1, keepdims=True)))
    total, mixed = jnp.exp(sink - peak), jnp.zeros(())
    for part, (_, (_, values)) in zip(logits, parts, strict=True):
        weights = jnp.exp(part - peak)
        total += weights.sum(axis=-1, keepdims=True)
        mixed += matmul("rktgs,rskh->rktgh", weights.astype(values.dtype), values)
    return (mixed / total).swapaxes(1, 2)
