"""One decoder layer over suffixes, forwards and backwards.

A row's suffix is its tokens from the first edited one on. What comes before, its prefix, is the
same under every edit, so the prefix's state is given and not computed.
Axis letters: R rows, T tokens of a suffix, P tokens of a prefix, C a tree's capacity.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from sakiko_jax.engine import scan
from sakiko_jax.engine.chunking import Chunks
from sakiko_jax.engine.hooks import row_hook
from sakiko_jax.engine.programs import mesh_program, over_arms, take
from sakiko_jax.interventions import Edit
from sakiko_jax.models.decoder import Block
from sakiko_jax.models.layers import project_frozen
from sakiko_jax.models.mixers.contexts import Chunk, Span, Spans
from sakiko_jax.models.mixers.interface import Memory, Query, Recurrence, State
from sakiko_jax.models.rope import Positions
from sakiko_jax.models.spec import BlockSpec

Stream = Float[Array, "R*T stream"]
Streams = Float[Array, "arms R*T stream"]


class Work(NamedTuple):
    """Where a batch's tokens lie, and which of them a layer edits.

    Attributes:
      spans: Each row's prefix and suffix.
      masks: For each of the layer's edits, the suffix tokens that it touches.
      chunks: For a recurrent layer, each row's suffix in chunks. None if one chunk holds it.
    """

    spans: Spans
    masks: tuple[Bool[Array, "R T"], ...]
    chunks: Chunks | None = None


@mesh_program(by_arm="values")
def gather(values: Any, nodes: Int[Array, "..."]) -> Any:
    """From `values`, a pytree of arrays `[arms, C, ...]`, the entries of these `nodes`."""
    return jax.tree.map(lambda x: jax.vmap(take, (0, None))(x, nodes), values)


@mesh_program(by_arm="stream prefix_state edits")
def forward(
    spec: BlockSpec,
    params: dict,
    stream: Streams,
    prefix_state: State,
    edits: tuple[Edit, ...],
    work: Work,
) -> Streams:
    """Runs the layer on a batch of suffixes.

    Args:
      spec: The layer's architecture.
      params: Its weights.
      stream: Its input, `[arms, R*T, stream]`.
      prefix_state: Its state over the prefixes, `[1, R, P, heads, size]`, or the memory after
        each of them, `[1, R, ...]`.
      edits: Those of this layer, from `Arms.at`, with axes `[arms, R]`.
      work: Where the tokens lie, and which are edited.

    Returns:
      Its output, `[arms, R*T, stream]`.
    """

    def one_arm(stream: Stream, prefix_state: State, edits: tuple[Edit, ...]) -> Stream:
        return _output(spec, params, stream, prefix_state, edits, work)

    return over_arms(one_arm, stream, prefix_state, edits)


@mesh_program(by_arm="stream prefix_state edits d_output", static="spec is_lowest")
def backward(
    spec: BlockSpec,
    params: dict,
    stream: Streams,
    prefix_state: State,
    edits: tuple[Edit, ...],
    work: Work,
    d_output: Streams,
    is_lowest: bool,
) -> tuple[Streams | None, tuple[Edit, ...]]:
    """The vector-Jacobian product of `forward`, which it computes again.

    Args:
      spec: As in `forward`.
      params: As in `forward`.
      stream: As in `forward`.
      prefix_state: As in `forward`.
      edits: As in `forward`.
      work: As in `forward`.
      d_output: The cotangent of the output, `[arms, R*T, stream]`.
      is_lowest: Whether no edit lies lower, so that the input needs no cotangent.

    Returns:
      The input's cotangent or None, and edits whose arrays hold each row's gradients.
    """

    def one_arm(
        stream: Stream, prefix_state: State, edits: tuple[Edit, ...], d_output: Stream
    ) -> tuple:
        def output(stream: Stream, edits: tuple[Edit, ...]) -> Stream:
            return _output(spec, params, stream, prefix_state, edits, work)

        _, vjp = jax.vjp(output, stream, edits)
        d_stream, d_edits = vjp(d_output)
        return None if is_lowest else d_stream, d_edits

    return over_arms(one_arm, stream, prefix_state, edits, d_output)


def _output(
    spec: BlockSpec,
    params: dict,
    stream: Stream,
    prefix_state: State,
    edits: tuple[Edit, ...],
    work: Work,
) -> Stream:
    layer = Block(spec, project_frozen).bind({"params": params})
    hook = row_hook(edits, work.masks)
    spans = work.spans
    positions = Positions(spans.suffix.depth.ravel(), spans.is_long.ravel())
    state = tuple(
        array.reshape(*spans.is_long.shape, *array.shape[1:])
        for array in layer.state(stream, positions, hook)
    )

    def mix(query: Query) -> Float[Array, "R*T M"]:
        if isinstance(spec.mixer, Recurrence):
            of_row = functools.partial(_recalled, layer)
            recalled = jax.vmap(of_row)(prefix_state, state, spans.suffix, work.chunks)
            return spec.mixer.read(query, recalled.reshape(len(stream), -1))
        stored = tuple(array.astype(prefix_state[0].dtype) for array in state)
        return spec.mixer.mix_suffix(query, prefix_state, stored, spans)

    return layer(stream, positions, hook, mix)


def _recalled(
    layer: Block, memory: Memory, state: State, suffix: Span, chunks: Chunks | None
) -> Float[Array, "T M"]:
    """What the tokens of one row's suffix recall."""
    # Padding is numbered zero, and must not pass for a token's descendant.
    node = jnp.where(suffix.end > 0, suffix.node, jnp.iinfo(jnp.int32).max)
    if chunks is None:
        return layer.advance(memory, state, Chunk(scan.ancestry(node, suffix.end), jnp.int32(0)))[0]
    end = jnp.where(suffix.end > 0, jnp.searchsorted(node, suffix.end), 0)
    return scan.forward(
        layer, state, end, chunks._replace(used=len(chunks.members)), memory
    ).recalled
