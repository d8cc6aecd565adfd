"""One decoder layer over a packed tree.

The layer's weights are an argument and the number of blocks is data, so one compiled program
serves every layer of a kind and every tree of a capacity.
Axis letters: C a tree's capacity, T nodes in a block, D a site's width.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from sakiko_jax.engine import scan
from sakiko_jax.engine.chunking import Chunks
from sakiko_jax.engine.hooks import masked_hook
from sakiko_jax.engine.packing import NodeBlocks
from sakiko_jax.engine.programs import mesh_program, over_arms, take
from sakiko_jax.interventions import Edit
from sakiko_jax.models.decoder import Block, Hook
from sakiko_jax.models.mixers.contexts import Nodes, TreeOptions, TreeView
from sakiko_jax.models.mixers.interface import Query, Recurrence, State
from sakiko_jax.models.spec import BlockSpec

Stream = Float[Array, "C stream"]
Streams = Float[Array, "arms C stream"]
Masks = tuple[Bool[Array, " C"], ...]


class Work(NamedTuple):
    """Which nodes of a tree a layer computes.

    Attributes:
      nodes: The whole tree.
      inputs: Those whose state is needed.
      outputs: Those whose output is needed.
      chunks: For a recurrent layer, the inputs again, in the order in which it takes them.
    """

    nodes: Nodes
    inputs: NodeBlocks
    outputs: NodeBlocks
    chunks: Chunks | None = None


class Settings(NamedTuple):
    """The static choices of `forward`. Each combination compiles a program.

    Attributes:
      state_dtype: In which the tree's state is stored.
      capture_sites: Where to record the activations, after any edit.
      keep_state: Whether to return the tree's state.
      mixer_options: The faster routes that the mixer may take.
      arms_in_turn: Whether arms run one after another, and not under `vmap`.
    """

    state_dtype: np.dtype
    capture_sites: tuple[str, ...] = ()
    keep_state: bool = False
    mixer_options: TreeOptions = TreeOptions()
    arms_in_turn: bool = False


class Result(NamedTuple):
    """What `forward` gives. Nodes that it did not compute hold zeros.

    Attributes:
      stream: The layer's output, `[arms, C, stream]`.
      activations: `[arms, C, D]` for each site that was to be captured.
      state: If it was to be kept, arrays `[arms, C, heads, size]`. A recurrent layer keeps each
        row's memory instead, `[arms, rows, ...]`.
    """

    stream: Streams
    activations: dict[str, Float[Array, "arms C D"]]
    state: State | None


@mesh_program(by_arm="stream edits", static="spec settings")
def forward(
    spec: BlockSpec,
    params: dict,
    stream: Streams,
    work: Work,
    edits: tuple[Edit, ...],
    masks: Masks,
    settings: Settings,
) -> Result:
    """Runs the layer: first every input's state, then the outputs, each a block at a time.

    Args:
      spec: The layer's architecture.
      params: Its weights.
      stream: Its input, `[arms, C, stream]`. If it has one arm, what precedes the edit runs once.
      work: The nodes to compute.
      edits: Those of this layer, from `Arms.at`.
      masks: For each edit, the nodes that it touches, `[C]`.
      settings: What else to return, and how to run.

    Returns:
      The output, and what the settings ask for.
    """
    layer, sites = Block(spec).bind({"params": params}), settings.capture_sites

    def one_arm(stream: Stream, edits: tuple[Edit, ...]) -> Result:
        state = kept = tree_state(layer, stream, work, settings.state_dtype, edits, masks)
        if work.chunks is not None:
            scanned = scan.forward(layer, state, work.nodes.end, work.chunks)
            state, kept = (scanned.recalled,), scanned.kept

        def step(block: Array, buffers: tuple) -> tuple:
            index = work.outputs.members[block]
            apply_edits, activations = masked_hook(edits, (mask[index] for mask in masks)), {}

            def hook(site: str, x: Float[Array, "T D"], *routed: Array) -> Float[Array, "T D"]:
                activations[site] = apply_edits(site, x, *routed)
                return activations[site]

            x = take(stream, index)
            output = block_output(layer, work, block, x, state, hook, settings.mixer_options)
            fresh = output, {site: activations[site] for site in sites}
            return jax.tree.map(
                lambda old, new: old.at[index].set(new, mode="drop"), buffers, fresh
            )

        empty = {site: jnp.zeros((len(stream), spec.width_at(site))) for site in sites}
        filled = jax.lax.fori_loop(0, work.outputs.used, step, (jnp.zeros_like(stream), empty))
        return Result(filled[0], filled[1], kept if settings.keep_state else None)

    if settings.arms_in_turn and len(stream) > 1:
        return jax.lax.map(lambda arm: one_arm(*arm), (stream, edits))
    return over_arms(one_arm, stream, edits)


def tree_state(
    layer: Block,
    stream: Stream,
    work: Work,
    dtype: np.dtype,
    edits: tuple[Edit, ...] = (),
    masks: Masks = (),
) -> State:
    """The layer's state over a tree, with zeros at the nodes that are not among the inputs.

    Args:
      layer: Bound to its weights.
      stream: Its input, `[C, stream]`.
      work: The nodes to compute.
      dtype: In which to store the state. A recurrence's is always float32.
      edits: Those of this layer, for one arm.
      masks: For each edit, the nodes that it touches, `[C]`.
    """

    def step(block: Array, buffers: State) -> State:
        index = work.inputs.members[block]
        hook = masked_hook(edits, (mask[index] for mask in masks))
        fresh = layer.state(take(stream, index), work.nodes.positions(index), hook)
        return jax.tree.map(
            lambda old, new: old.at[index].set(new.astype(old.dtype), mode="drop"), buffers, fresh
        )

    shapes = layer.spec.mixer.state_shapes
    stored = dtype if work.chunks is None else jnp.float32
    zeros = {shape: jnp.zeros((len(stream), *shape), stored) for shape in dict.fromkeys(shapes)}
    return jax.lax.fori_loop(0, work.inputs.used, step, tuple(zeros[shape] for shape in shapes))


def block_output(
    layer: Block,
    work: Work,
    block: Int[Array, ""],
    x: Float[Array, "T stream"],
    state: State,
    hook: Hook,
    options: TreeOptions,
) -> Float[Array, "T stream"]:
    """The layer's output at one block of nodes.

    Args:
      layer: Bound to its weights.
      work: The nodes to compute.
      block: Which block of `work.outputs`.
      x: The layer's input at those nodes, `[T, stream]`.
      state: From `tree_state` or, in a recurrent layer, only what each node recalls.
      hook: Called at every site.
      options: The faster routes that the mixer may take.
    """
    index = work.outputs.members[block]
    positions = work.nodes.positions(index)
    ancestors, chunks = work.outputs.ancestors[block], work.outputs.chunks[block]
    view = TreeView(work.nodes, index, positions.depth, ancestors, chunks)

    def mix(query: Query) -> Float[Array, "T M"]:
        if isinstance(mixer := layer.spec.mixer, Recurrence):
            return mixer.read(query, take(state[0], index))
        return mixer.mix_tree(query, state, view, options)

    return layer(x, positions, hook, mix)
