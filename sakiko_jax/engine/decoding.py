"""The compiled parts of one decoding step, for a batch of slots and a chunk of arms.

A slot holds one reply that is being written. The prompts' state stays in the tree, so rows share
their prefixes and, below the first edit of the prompt, so do arms. Each slot has a cache for its
own state, which starts at the last prompt token.
Axis letters: R slots, L room for a reply's tokens, C a tree's capacity, S nodes in a chunk.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from sakiko_jax.engine.hooks import row_hook
from sakiko_jax.engine.programs import mesh_program, over_arms
from sakiko_jax.interventions import Edit
from sakiko_jax.models.decoder import Block, Embedder
from sakiko_jax.models.mixers.contexts import REPLY_CHUNK, Nodes, TreeView
from sakiko_jax.models.mixers.interface import State
from sakiko_jax.models.rope import Positions
from sakiko_jax.models.spec import BlockSpec, Spec

ReplyCache = tuple[Float[Array, "arms R heads L size"], ...]
"""One layer's state over each slot's reply so far."""

_FEW_LOGITS = 16  # With more rows than this, finding the best of transposed logits is too slow.


class LogitBias(NamedTuple):
    """An `amount` that is added to one `token`'s logit, when a reply's first token is chosen."""

    token: Int[Any, "*R"]
    amount: Float[Any, "*R"]


NO_BIAS = LogitBias(-1, 0.0)


class Slots(NamedTuple):
    """Where each slot's prompt lies in the tree. Neighbouring slots form blocks.

    Attributes:
      last: The node of the last prompt token.
      before_last: Its parent, or -1.
      ancestors: For each block, the nodes that its slots read, in chunks.
      chunks: How many of each block's chunks hold anything.
    """

    last: Int[Any, " R"]
    before_last: Int[Any, " R"]
    ancestors: Int[Any, "blocks chunks S"]
    chunks: Int[Any, " blocks"]


@mesh_program(by_arm="tokens prompt_states", static="room")
def empty_caches(
    tokens: Int[Array, "arms R"], prompt_states: list[State], room: int
) -> list[ReplyCache]:
    """Every layer's cache, full of zeros.

    Args:
      tokens: Only its shape is used, `[arms, R]`.
      prompt_states: Each layer's, whose heads, sizes and dtype its cache takes.
      room: The least number of tokens that each slot must hold.
    """

    def empty(array: Float[Array, "arms C heads size"]) -> Float[Array, "arms R heads L size"]:
        heads, size = array.shape[-2:]
        return jnp.zeros((*tokens.shape, heads, _in_whole_chunks(room), size), array.dtype)

    return jax.tree.map(empty, prompt_states)


@mesh_program(by_arm="cache", static="room")
def lengthen(cache: ReplyCache, room: int) -> ReplyCache:
    """The `cache`, padded to hold at least `room` tokens in each slot."""
    padding = [(0, 0)] * 3 + [(0, _in_whole_chunks(room) - cache[0].shape[3]), (0, 0)]
    return tuple(jnp.pad(array, padding) for array in cache)


@mesh_program(by_arm="cache")
def keep_slots(cache: ReplyCache, slots: Int[Array, " fewer"]) -> ReplyCache:
    """The `cache` of these `slots` alone."""
    return tuple(array[:, slots] for array in cache)


@mesh_program(by_arm="tokens")
def embed(spec: Spec, params: dict, tokens: Int[Array, "arms R"]) -> Float[Array, "arms R stream"]:
    """The first layer's input.

    Args:
      spec: The model's architecture.
      params: The embedder's weights.
      tokens: Each slot's newest, `[arms, R]`.

    Returns:
      `[arms, R, stream]`.
    """
    return jax.vmap(Embedder(spec).bind({"params": params}).embed)(tokens)


@mesh_program(by_arm="stream prompt_state edits", donated="cache")
def forward(
    spec: BlockSpec,
    params: dict,
    stream: Float[Array, "arms R stream"],
    prompt_state: State,
    cache: ReplyCache,
    nodes: Nodes,
    slots: Slots,
    steps: Int[Array, " R"],
    edits: tuple[Edit, ...],
    masks: tuple[Bool[Array, " R"], ...],
) -> tuple[Float[Array, "arms R stream"], ReplyCache]:
    """Runs one layer on each slot's newest token.

    Args:
      spec: The layer's architecture.
      params: Its weights.
      stream: Its input, `[arms, R, stream]`.
      prompt_state: Its state over the tree, `[arms or 1, C, heads, size]`.
      cache: Its state over the replies. The buffers are donated.
      nodes: The tree.
      slots: Where each slot's prompt lies in it.
      steps: How many tokens each slot has written, `[R]`. At 0 it reads its last prompt token.
      edits: Those of this layer, from `Arms.at`, with axes `[arms, R]`.
      masks: For each edit, the slots whose token it touches, `[R]`.

    Returns:
      The layer's output, and the cache with these tokens' state written in.
    """
    layer = Block(spec, few_tokens=len(stream) == 1).bind({"params": params})
    positions = Positions(nodes.depth[slots.last] + steps, nodes.is_long[slots.last])
    newest, depth = (x.reshape(len(slots.chunks), -1) for x in (slots.before_last, positions.depth))
    views = TreeView(nodes, newest, depth, slots.ancestors, slots.chunks)

    def one_arm(
        stream: Float[Array, "R stream"], prompt_state: State, cache: State, edits: tuple[Edit, ...]
    ) -> tuple[Float[Array, "R stream"], State]:
        def write(old: Float[Array, "R heads L size"], new: Float[Array, "R heads size"]) -> Array:
            return old.at[jnp.arange(len(stream)), :, steps].set(new.astype(old.dtype))

        def mix(query: Any) -> Array:
            return spec.mixer.mix_reply(query, prompt_state, written, views, steps)

        hook = row_hook(edits, tuple(mask[:, None] for mask in masks))
        written = jax.tree.map(write, cache, layer.state(stream, positions, hook))
        return layer(stream, positions, hook, mix), written

    return over_arms(one_arm, stream, prompt_state, cache, edits)


@mesh_program(by_arm="stream", static="spec temperature")
def choose(
    spec: Spec,
    params: dict,
    stream: Float[Array, "arms R stream"],
    seeds: UInt32[Array, "R 2"],
    steps: Int[Array, " R"],
    bias: LogitBias,
    temperature: float,
) -> tuple[Int[Array, "arms R"], Float[Array, "arms R"], Float[Array, "arms R"]]:
    """Samples each slot's next token as `argmax(logits + temperature * Gumbel noise)`.

    Args:
      spec: The model's architecture.
      params: The embedder's weights.
      stream: The last layer's output, `[arms, R, stream]`.
      seeds: Each slot's `Job.seed`. With its step they fix its noise, the same for all arms.
      steps: How many tokens each slot has written, `[R]`.
      bias: With arrays `[R]`. It acts on the slots that have written nothing yet.
      temperature: Zero is greedy.

    Returns:
      The tokens; their logits with the noise; and by how much the biased token's logit led the best
      other one before its bias. Each is `[arms, R]`.
    """
    arms, slots, width = stream.shape
    embedder = Embedder(spec, few_tokens=arms * slots <= _FEW_LOGITS).bind({"params": params})
    logits = embedder.logits(stream.reshape(-1, width)).reshape(arms, slots, -1)
    if temperature:

        def noise(seed: UInt32[Array, " 2"], step: Int[Array, ""]) -> Float[Array, " V"]:
            key = jax.random.fold_in(jax.random.key(seed[0]), seed[1])
            return jax.random.gumbel(jax.random.fold_in(key, step), (spec.vocab,))

        logits += temperature * jax.vmap(noise)(seeds, steps)
    token = jnp.where(steps == 0, bias.token, NO_BIAS.token)
    others = jnp.where(jnp.arange(spec.vocab) == token[:, None], -jnp.inf, logits)
    own, best = logits[:, jnp.arange(slots), token], others.max(axis=-1)
    wins = (token != NO_BIAS.token) & (own - best + bias.amount > 0)
    return jnp.where(wins, token, others.argmax(axis=-1)), jnp.where(wins, own, best), own - best


def _in_whole_chunks(tokens: int) -> int:
    return min(tokens, REPLY_CHUNK) * -(-tokens // REPLY_CHUNK)
