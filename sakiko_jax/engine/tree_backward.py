"""One decoder layer over a packed tree, backwards.

Axis letters: C a tree's capacity, R rows, D a site's width.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from sakiko_jax.engine import scan
from sakiko_jax.engine.programs import mesh_program, over_arms, take
from sakiko_jax.engine.tree_layer import Stream, Streams, Work, block_output, tree_state
from sakiko_jax.interventions import HEADS
from sakiko_jax.models.decoder import Block
from sakiko_jax.models.layers import project_frozen
from sakiko_jax.models.mixers.contexts import TreeOptions
from sakiko_jax.models.mixers.interface import State
from sakiko_jax.models.spec import BlockSpec

_NODES_PER_ROW = 16  # Rows that are shorter than this leave part of a tree unused.


def most_rows(capacity: int) -> int:
    """R: how many rows `backward` keeps apart in a tree of this `capacity`."""
    return -(-capacity // _NODES_PER_ROW)


@mesh_program(by_arm="stream")
def copy_nodes(stream: Streams, originals: Int[Array, " C"]) -> Streams:
    """A tree's `stream`, laid out for another tree whose nodes copy these `originals`."""
    return jax.vmap(take, (0, None))(stream, originals)


@mesh_program(by_arm="stream d_output")
def backward(
    spec: BlockSpec,
    params: dict,
    stream: Streams,
    work: Work,
    owners: Int[Array, " C"],
    d_output: Streams,
) -> tuple[Streams, dict[str, Float[Array, "arms R D"]]]:
    """The unedited layer's vector-Jacobian product. It computes the forward pass again.

    Args:
      spec: The layer's architecture.
      params: Its weights.
      stream: Its input, `[arms, C, stream]`.
      work: The nodes to go back through.
      owners: Each node's row, `[C]`. Rows must share no node.
      d_output: The cotangent of its output, `[arms, C, stream]`.

    Returns:
      The cotangent of its input and, by site, that of a vector added at all of each row's nodes.
    """
    layer = Block(spec, project_frozen).bind({"params": params})
    return over_arms(functools.partial(_backward, layer, work, owners), stream, d_output)


def _backward(
    layer: Block, work: Work, owners: Int[Array, " C"], stream: Stream, d_output: Stream
) -> tuple[Stream, dict[str, Float[Array, "R D"]]]:
    spec, rows = layer.spec, most_rows(len(stream))
    # In float32 whatever the weights' dtype, because its cotangent is a sum of many parts.
    state = to_read = tree_state(layer, stream, work, np.dtype(np.float32))
    if work.chunks is not None:
        scanned = scan.forward(layer, state, work.nodes.end, work.chunks, keep_starts=True)
        to_read = (scanned.recalled,)
    sites = HEADS, "attn_out", "mlp_out", "resid_post"
    no_shifts = {site: jnp.zeros((rows, spec.width_at(site))) for site in sites}

    def through_outputs(block: Array, carry: tuple) -> tuple:
        def output(x: Array, state: State, shifts: dict[str, Array]) -> Array:
            def add_shift(site: str, activation: Array, *_: Array) -> Array:
                return activation + (take(shifts[site], owners[index]) if site in shifts else 0)

            return block_output(layer, work, block, x, state, add_shift, TreeOptions())

        d_stream, sums = carry
        index = work.outputs.members[block]
        _, vjp = jax.vjp(output, take(stream, index), to_read, no_shifts)
        d_x, *terms = vjp(take(d_output, index))
        return d_stream.at[index].set(d_x, mode="drop"), jax.tree.map(jnp.add, sums, terms)

    zeros = jax.tree.map(jnp.zeros_like, (stream, [to_read, no_shifts]))
    d_stream, (d_state, d_shifts) = jax.lax.fori_loop(0, work.outputs.used, through_outputs, zeros)
    if work.chunks is not None:
        d_state = scan.backward(layer, state, work.nodes.end, work.chunks, scanned.starts, *d_state)

    def through_states(block: Array, d_stream: Stream) -> Stream:
        index = work.inputs.members[block]
        _, vjp = jax.vjp(
            lambda x: layer.state(x, work.nodes.positions(index), lambda _, y: y),
            take(stream, index),
        )
        (d_x,) = vjp(tuple(take(array, index) for array in d_state))
        return d_stream.at[index].add(d_x, mode="drop")

    d_stream = jax.lax.fori_loop(0, work.inputs.used, through_states, d_stream)
    at_input = jax.ops.segment_sum(d_stream[:, : spec.width], owners, rows)
    return d_stream, d_shifts | {"resid_pre": at_input}
