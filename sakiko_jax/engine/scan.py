"""Advances a recurrent layer's memory through the chunks of a tree, forwards and backwards.

Axis letters: C a tree's capacity, T nodes in a chunk, M the mixer's output width.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from sakiko_jax.engine import chunking
from sakiko_jax.engine.chunking import Chunks
from sakiko_jax.engine.programs import take
from sakiko_jax.models.decoder import Block
from sakiko_jax.models.mixers.contexts import Chunk
from sakiko_jax.models.mixers.interface import Memory, Recurrence, State


class Scanned(NamedTuple):
    """What `forward` gives.

    Attributes:
      recalled: By each node, `[C, M]`.
      kept: The memories that the chunks keep, with a first axis of rows.
      starts: Each chunk's memory before it ran, if `backward` is to follow.
    """

    recalled: Float[Array, "C M"]
    kept: Memory
    starts: Memory


def forward(
    layer: Block,
    state: State,
    end: Int[Array, " C"],
    chunks: Chunks,
    start: Memory | None = None,
    keep_starts: bool = False,
) -> Scanned:
    """Runs the chunks in order. If `chunks.used` is a Python int, JAX can differentiate it.

    Args:
      layer: Bound to its weights.
      state: Of the whole tree, `[C, heads, size]`.
      end: As in `Nodes`.
      chunks: From `chunking.cut`.
      start: The memory before the roots. By default zeros.
      keep_starts: Whether `backward` is to follow.
    """

    def step(i: Array, carry: tuple) -> tuple:
        (recalled, slots, starts, (before, chunk)), index = carry, chunks.members[i]
        fresh, after = layer.advance(before, _of(state, index), chunk)
        slots, starts = _put(slots, chunks.target[i], after), starts and _put(starts, i, before)
        # If a turn of the loop read one slot before it wrote another, XLA would copy them all.
        # And it would work a chunk's ancestry out again for each head.
        following = _at(slots, take(chunks.source, i + 1)), _chunk(end, chunks, i + 1)
        return recalled.at[index].set(fresh, mode="drop"), slots, starts, following

    slots = _zeros(layer, chunking.slots(len(end), len(chunks.kept)))
    slots = slots if start is None else _put(slots, chunking.START, start)
    first = (
        jnp.zeros((len(end), layer.spec.mixer.output_width)),
        slots,
        _zeros(layer, len(chunks.members)) if keep_starts else (),
        (_at(slots, chunking.START), _chunk(end, chunks, jnp.int32(0))),
    )
    recalled, slots, starts, _ = jax.lax.fori_loop(0, chunks.used, step, first)
    return Scanned(recalled, _at(slots, chunks.kept), starts)


def backward(
    layer: Block,
    state: State,
    end: Int[Array, " C"],
    chunks: Chunks,
    starts: Memory,
    d_recalled: Float[Array, "C M"],
) -> State:
    """The cotangent of the state, from that of what the nodes recall.

    Args:
      layer: As in `forward`.
      state: As in `forward`.
      end: As in `forward`.
      chunks: As in `forward`.
      starts: From `forward`.
      d_recalled: `[C, M]`.
    """

    def step(done: Array, carry: tuple) -> tuple:
        (d_state, d_slots, d_after), i = carry, chunks.used - 1 - done
        index, chunk = chunks.members[i], _chunk(end, chunks, i)
        advance = functools.partial(layer.advance, chunk=chunk)
        _, vjp = jax.vjp(advance, _at(starts, i), _of(state, index))
        d_before, d_own = vjp((take(d_recalled, index), d_after))
        # What the slot held before this chunk wrote it has no part in what followed.
        d_slots = tuple(
            old.at[chunks.target[i]].set(0).at[chunks.source[i]].add(new)
            for old, new in zip(d_slots, d_before, strict=True)
        )
        return _put(d_state, index, d_own), d_slots, _at(d_slots, chunks.target[i - 1])

    d_slots = _zeros(layer, chunking.slots(len(end), len(chunks.kept)))
    first = tuple(map(jnp.zeros_like, state)), d_slots, _at(d_slots, chunking.START)
    return jax.lax.fori_loop(0, chunks.used, step, first)[0]


def ancestry(index: Int[Array, " T"], end: Int[Array, " T"]) -> Any:
    """`Chunk.ancestry`, for nodes numbered `index` whose descendants stop before `end`."""
    return (index <= index[:, None]) & (index[:, None] < end)


def _chunk(end: Int[Array, " C"], chunks: Chunks, i: Array) -> Chunk:
    return Chunk(ancestry(chunks.members[i], take(end, chunks.members[i])), chunks.exit[i])


def _zeros(layer: Block, count: int) -> Memory:
    assert isinstance(layer.spec.mixer, Recurrence)
    return tuple(jnp.zeros((count, *shape)) for shape in layer.spec.mixer.memory_shapes)


def _of(state: State, index: Int[Array, " T"]) -> State:
    return tuple(take(array, index) for array in state)


def _at(arrays: Memory, index: Any) -> Memory:
    return tuple(array[index] for array in arrays)


def _put(arrays: tuple, index: Any, values: tuple) -> tuple:
    return tuple(
        old.at[index].set(new, mode="drop") for old, new in zip(arrays, values, strict=True)
    )
