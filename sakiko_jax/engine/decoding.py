"""The compiled parts of one decoding step, for a batch of lanes and a chunk of arms.

A slot holds one reply that is being written, and a lane computes one token: see `lanes`. The
prompts' state stays in the tree, so rows share their prefixes and, below the first edit of the
prompt, so do arms. Each slot has a cache for its own state, which starts at the last prompt token.
A recurrent layer has one memory for each row of the tree, and one for each slot.
Axis letters: R slots, U lanes, L room for a reply's tokens, C a tree's capacity, S nodes in a
chunk, V vocabulary.
"""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from sakiko_jax.engine.hooks import row_hook
from sakiko_jax.engine.programs import mesh_program, over_arms
from sakiko_jax.interventions import Edit
from sakiko_jax.models.decoder import Block, Embedder
from sakiko_jax.models.layers import project_few
from sakiko_jax.models.mixers.contexts import Chunk, Lanes, Nodes, TreeOptions, TreeView
from sakiko_jax.models.mixers.interface import Memory, Recurrence, State
from sakiko_jax.models.rope import Positions
from sakiko_jax.models.spec import BlockSpec, Spec

ReplyCache = tuple[Float[Array, "arms R heads L size"], ...]
"""One layer's state over each slot's reply so far. A recurrent layer's is `[arms, R, ...]`."""

_TOKEN_GROUP = 256  # A CPU finds the best group of so many tokens first, and then the token.


class LogitBias(NamedTuple):
    """An `amount` that is added to one `token`'s logit, when a reply's first token is chosen."""

    token: Int[Any, "*R"]
    amount: Float[Any, "*R"]


NO_BIAS = LogitBias(-1, 0.0)


class LanePrompts(NamedTuple):
    """Where each lane's prompt lies in the tree. Neighbouring lanes form blocks.

    Attributes:
      last: The node of the last prompt token.
      before_last: Its parent, or -1.
      ancestors: For each block, the nodes that its lanes read, in chunks.
      chunks: How many of each block's chunks hold anything.
    """

    last: Int[Any, " U"]
    before_last: Int[Any, " U"]
    ancestors: Int[Any, "blocks chunks S"]
    chunks: Int[Any, " blocks"]


@mesh_program(by_arm="prompt_state", static="spec shape")
def empty_cache(spec: BlockSpec, prompt_state: State, shape: tuple[int, int, int]) -> ReplyCache:
    """One layer's cache, full of zeros.

    Args:
      spec: The layer's architecture.
      prompt_state: The layer's, whose heads, sizes and dtype the cache takes.
      shape: Its arms, R and L.
    """
    arms, slots, room = shape
    if isinstance(spec.mixer, Recurrence):
        return tuple(jnp.zeros((arms, slots, *each)) for each in spec.mixer.memory_shapes)
    return tuple(
        jnp.zeros((arms, slots, array.shape[-2], room, array.shape[-1]), array.dtype)
        for array in prompt_state
    )


@mesh_program(by_arm="cache", static="room")
def with_room(cache: ReplyCache, room: int) -> ReplyCache:
    """The `cache`, cut or padded to hold `room` tokens in each slot."""
    padding = [(0, 0)] * 3 + [(0, max(0, room - cache[0].shape[3])), (0, 0)]
    return tuple(jnp.pad(array[:, :, :, :room], padding) for array in cache)


@mesh_program(by_arm="cache")
def keep_slots(cache: ReplyCache, slots: Int[Array, " fewer"]) -> ReplyCache:
    """The `cache` of these `slots` alone."""
    return tuple(array[:, slots] for array in cache)


@mesh_program(by_arm="tokens")
def embed(spec: Spec, params: dict, tokens: Int[Array, "arms U"]) -> Float[Array, "arms U stream"]:
    """The first layer's input.

    Args:
      spec: The model's architecture.
      params: The embedder's weights.
      tokens: Each lane's newest, `[arms, U]`.

    Returns:
      `[arms, U, stream]`.
    """
    return jax.vmap(Embedder(spec).bind({"params": params}).embed)(tokens)


@mesh_program(by_arm="stream sources")
def spread(
    stream: Float[Array, "1 shared stream"], sources: Int[Array, "arms U"]
) -> Float[Array, "arms U stream"]:
    """For each arm's lanes, the `stream` of the shared lanes that are their `sources`."""
    return stream[0][sources]


@mesh_program(
    by_arm="stream prompt_state prompts lanes edits", static="spec options", donated="cache"
)
def forward(
    spec: BlockSpec,
    params: dict,
    stream: Float[Array, "arms U stream"],
    prompt_state: State,
    cache: ReplyCache,
    nodes: Nodes,
    prompts: LanePrompts,
    lanes: Lanes,
    edits: tuple[Edit, ...],
    masks: tuple[Bool[Array, " U"], ...],
    options: TreeOptions,
) -> tuple[Float[Array, "arms U stream"], ReplyCache]:
    """Runs one layer on each lane's token.

    Args:
      spec: The layer's architecture.
      params: Its weights.
      stream: Its input, `[arms, U, stream]`.
      prompt_state: Its state over the tree, as in `tree_layer.Result`. Arms may share it.
      cache: Its state over the replies, after `start_replies` if it is recurrent. The buffers are
        donated.
      nodes: The tree.
      prompts: Where each lane's prompt lies in it, with one arm for all.
      lanes: With one arm for all. At step 0, a lane reads its last prompt token.
      edits: Those of this layer, from `Arms.at`, with axes `[arms, U]`.
      masks: For each edit, the lanes whose token it touches, `[U]`.
      options: The faster routes that the mixer may take.

    Returns:
      The layer's output, and the cache with these tokens' state written in.
    """
    layer = Block(spec, project_few).bind({"params": params})
    prompts, lanes = jax.tree.map(lambda x: x[0], (prompts, lanes))
    positions = Positions(nodes.depth[prompts.last] + lanes.steps, nodes.is_long[prompts.last])
    blocks = len(prompts.chunks)
    newest, depth = (x.reshape(blocks, -1) for x in (prompts.before_last, positions.depth))
    views = TreeView(nodes, newest, depth, prompts.ancestors, prompts.chunks)

    def one_arm(
        stream: Float[Array, "U stream"], prompt_state: State, cache: State, edits: tuple[Edit, ...]
    ) -> tuple[Float[Array, "U stream"], State]:
        def write(old: Float[Array, "R heads L size"], new: Float[Array, "U heads size"]) -> Array:
            entries = old.at[jnp.arange(len(old)), :, lanes.steps[lanes.of_slot]]
            return entries.set(new[lanes.of_slot].astype(old.dtype))

        def mix(query: Any) -> Array:
            if isinstance(spec.mixer, Recurrence):
                return spec.mixer.read(query, recalled[lanes.slot])
            return spec.mixer.mix_reply(query, prompt_state, written, views, lanes, options)

        hook = row_hook(edits, tuple(mask[:, None] for mask in masks))
        state = layer.state(stream, positions, hook)
        if isinstance(spec.mixer, Recurrence):
            # By slot and not by lane, so that the memories are changed where they lie.
            by_slot = tuple(array[lanes.of_slot] for array in state)
            recalled, written = _advance(layer, cache, by_slot, len(lanes.of_slot), options)
        else:
            written = jax.tree.map(write, cache, state)
        return layer(stream, positions, hook, mix), written

    return over_arms(one_arm, stream, prompt_state, cache, edits)


@mesh_program(by_arm="prompt_state rows", static="", donated="cache")
def start_replies(prompt_state: Memory, cache: ReplyCache, rows: Int[Array, "1 R"]) -> ReplyCache:
    """Gives the slots whose replies begin at this step their rows' memories.

    Args:
      prompt_state: A recurrent layer's, `[arms or 1, rows, ...]`.
      cache: Its memories, `[arms, R, ...]`. The buffers are donated.
      rows: Each slot's, or -1 if its reply has begun.
    """

    def started(of_rows: Array, of_slots: Array) -> Array:
        begins = (rows >= 0).reshape(rows.shape + (1,) * (of_slots.ndim - 2))
        return jnp.where(begins, of_rows[:, rows[0]], of_slots)

    return jax.tree.map(started, prompt_state, cache)


def _advance(
    layer: Block, memories: Memory, states: State, slots: int, options: TreeOptions
) -> tuple[Float[Array, "R M"], Memory]:
    """What each slot's token recalls, and the slot's memory after it."""

    def one_slot(memory: Memory, state: State) -> tuple[Array, Memory]:
        recalled, after = layer.advance(memory, tuple(x[None] for x in state), Chunk.in_line(1))
        return recalled[0], after

    if options.without_loops:
        return jax.vmap(one_slot, axis_size=slots)(memories, states)

    # One slot's memory stays in a CPU's cache, and all of them together do not. As in `scan`, the
    # next is read only after this one is written.
    def in_place(carry: tuple[Memory, Memory], slot: Array) -> tuple[tuple, Array]:
        memories, own = carry
        recalled, after = one_slot(own, tuple(x[slot] for x in states))
        write = functools.partial(jax.lax.dynamic_update_index_in_dim, index=slot, axis=0)
        memories = jax.tree.map(write, memories, after)
        return (memories, tuple(x[(slot + 1) % slots] for x in memories)), recalled

    first = memories, tuple(x[0] for x in memories)
    (memories, _), recalled = jax.lax.scan(in_place, first, jnp.arange(slots))
    return recalled, memories


@mesh_program(by_arm="stream", static="spec temperature")
def choose(
    spec: Spec,
    params: dict,
    stream: Float[Array, "arms U stream"],
    seeds: UInt32[Array, "U 2"],
    steps: Int[Array, " U"],
    bias: LogitBias,
    temperature: float,
) -> tuple[Int[Array, "arms U"], Float[Array, "arms U"], Float[Array, "arms U"]]:
    """Samples each lane's next token as `argmax(logits + temperature * Gumbel noise)`.

    Args:
      spec: The model's architecture.
      params: The embedder's weights.
      stream: The last layer's output, `[arms, U, stream]`.
      seeds: Each lane's `Job.seed`. With its step they fix its noise, the same for all arms.
      steps: How many tokens each lane has written, `[U]`.
      bias: With arrays `[U]`. It acts on the lanes that have written nothing yet.
      temperature: Zero is greedy.

    Returns:
      The tokens; their logits with the noise; and by how much the biased token's logit led the best
      other one before its bias. Each is `[arms, U]`.
    """
    arms, lanes, width = stream.shape
    embedder = Embedder(spec, project_few).bind({"params": params})
    # The vocabulary comes first, as a CPU's matmul leaves it.
    logits = embedder.unscaled_logits(stream.reshape(-1, width)).T.reshape(-1, arms, lanes)
    if temperature:

        def noise(seed: UInt32[Array, " 2"], step: Int[Array, ""]) -> Float[Array, " V"]:
            key = jax.random.fold_in(jax.random.key(seed[0]), seed[1])
            return jax.random.gumbel(jax.random.fold_in(key, step), (spec.vocab,))

        gumbel = jax.vmap(noise, out_axes=1)(seeds, steps)[:, None]
        logits = embedder.scaled(logits) + temperature * gumbel
    token = jnp.where(steps == 0, bias.token, NO_BIAS.token)
    watched = logits.at[token, :, jnp.arange(lanes)]
    others = watched.set(-jnp.inf, mode="drop", wrap_negative_indices=False)
    own, (winner, best) = watched.get().T, _best(others)
    if not temperature:  # Only now, which saves a pass over all the logits.
        own, best = embedder.scaled(own), embedder.scaled(best)
    wins = (token != NO_BIAS.token) & (own - best + bias.amount > 0)
    return jnp.where(wins, token, winner), jnp.where(wins, own, best), own - best


def _best(logits: Float[Array, "V arms U"]) -> tuple[Int[Array, "arms U"], Float[Array, "arms U"]]:
    """The first of the largest logits: its token and its value."""

    def plain(logits: Array) -> tuple[Array, Array]:
        return logits.argmax(axis=0), logits.max(axis=0)

    def in_groups(logits: Array) -> tuple[Array, Array]:
        """A CPU vectorises a maximum, but not the search for its place."""
        groups = logits.reshape(-1, math.gcd(len(logits), _TOKEN_GROUP), *logits.shape[1:])
        group = groups.max(axis=1).argmax(axis=0)
        place, value = plain(jnp.take_along_axis(groups, group[None, None], axis=0)[0])
        return group * groups.shape[1] + place, value

    return jax.lax.platform_dependent(logits, cpu=in_groups, default=plain)
