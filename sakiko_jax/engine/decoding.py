"""The compiled parts of one decoding step, for a batch of slots and a chunk of arms.

A slot holds one reply that is being written. The prompts' keys and values stay in the tree, so
rows share their prefixes and, below the first edit of the prompt, so do arms. Each slot has a cache
of its own, which starts at the last prompt token. Axis letters: R slots, L the longest reply.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from sakiko_jax.engine.attention import REPLY_CHUNK, KeysValues, View, attend_with_reply
from sakiko_jax.engine.layer import row_hook
from sakiko_jax.engine.packing import Nodes
from sakiko_jax.engine.programs import kernel, over_arms
from sakiko_jax.interventions import Edit
from sakiko_jax.models.decoder import Block, Ends
from sakiko_jax.models.rope import Positions
from sakiko_jax.models.spec import BlockSpec, Spec

ReplyCache = tuple[Float[Array, "arms R K L H"], Float[Array, "arms R K L H"]]

_FEW_LOGITS = 16  # With more rows than this, finding the best of transposed logits is too slow.


class Slots(NamedTuple):
    """Where each slot's prompt lies in the tree. Neighbouring slots form blocks."""

    last: Int[Any, " R"]  # The last prompt token's node.
    before_last: Int[Any, " R"]  # Its parent, or -1.
    keys: Int[Any, "blocks chunks S"]  # The nodes that each block sees.
    chunks: Int[Any, " blocks"]


@kernel(by_arm="tokens prompts", static="max_tokens")
def empty_caches(
    tokens: Int[Array, "arms R"], prompts: list[KeysValues], max_tokens: int
) -> list[ReplyCache]:
    length = _in_chunks(max_tokens)
    return jax.tree.map(
        lambda x: jnp.zeros((*tokens.shape, x.shape[-2], length, x.shape[-1]), x.dtype), prompts
    )


@kernel(by_arm="cache", static="max_tokens")
def lengthened(cache: ReplyCache, max_tokens: int) -> ReplyCache:
    more = [(0, 0)] * 3 + [(0, _in_chunks(max_tokens) - cache[0].shape[3]), (0, 0)]
    return jnp.pad(cache[0], more), jnp.pad(cache[1], more)


def _in_chunks(tokens: int) -> int:
    return min(tokens, REPLY_CHUNK) * -(-tokens // REPLY_CHUNK)


@kernel(by_arm="cache")
def keep_slots(cache: ReplyCache, slots: Int[Array, " fewer"]) -> ReplyCache:
    return cache[0][:, slots], cache[1][:, slots]


@kernel(by_arm="tokens")
def embed(spec: Spec, params: dict, tokens: Int[Array, "arms R"]) -> Float[Array, "arms R D"]:
    return jax.vmap(Ends(spec).bind({"params": params}).embed)(tokens)


@kernel(by_arm="h prompts edits", donated="reply")
def through_layer(
    spec: BlockSpec,
    params: dict,
    h: Float[Array, "arms R D"],
    prompts: KeysValues,
    reply: ReplyCache,
    nodes: Nodes,
    slots: Slots,
    steps: Int[Array, " R"],
    edits: tuple[Edit, ...],
    masks: tuple[Bool[Array, " R"], ...],
) -> tuple[Float[Array, "arms R D"], ReplyCache]:
    """At step 0 a slot reads its last prompt token. `edits` have an arm for each slot."""
    block = Block(spec, few_tokens=len(h) == 1).bind({"params": params})
    positions = Positions(nodes.depth[slots.last] + steps, nodes.long[slots.last])
    in_blocks = (x.reshape(len(slots.chunks), -1) for x in (slots.before_last, positions.depth))
    views = View(nodes, next(in_blocks), next(in_blocks), slots.keys, slots.chunks)

    def one_arm(
        h: Float[Array, "R D"], prompts: KeysValues, reply: ReplyCache, edits: tuple[Edit, ...]
    ) -> tuple[Float[Array, "R D"], ReplyCache]:
        hook = row_hook(edits, tuple(mask[:, None] for mask in masks))
        reply = jax.tree.map(
            lambda cache, new: cache.at[jnp.arange(len(h)), :, steps].set(new.astype(cache.dtype)),
            reply,
            block.keys_values(h, positions, hook),
        )
        attention = functools.partial(attend_with_reply, spec, views, prompts, reply, steps)
        return block(h, positions, hook, attention), reply

    return over_arms(one_arm, h, prompts, reply, edits)


@kernel(by_arm="h", static="spec temperature")
def choose(
    spec: Spec,
    params: dict,
    h: Float[Array, "arms R D"],
    seeds: UInt32[Array, "R 2"],
    steps: Int[Array, " R"],
    temperature: float,
) -> tuple[Int[Array, "arms R"], Float[Array, "arms R"]]:
    """The next tokens and their logits. All arms get a row's same noise."""
    ends = Ends(spec, few_tokens=h.shape[0] * h.shape[1] <= _FEW_LOGITS).bind({"params": params})
    flat = ends.logits(h.reshape(-1, h.shape[-1]))
    logits = flat.reshape(*h.shape[:2], -1)
    if temperature:

        def noise(seed: UInt32[Array, " 2"], step: Int[Array, ""]) -> Float[Array, " V"]:
            key = jax.random.fold_in(jax.random.key(seed[0]), seed[1])
            return jax.random.gumbel(jax.random.fold_in(key, step), (spec.vocab,))

        logits += temperature * jax.vmap(noise)(seeds, steps)
    return jnp.argmax(logits, axis=-1), logits.max(axis=-1)
