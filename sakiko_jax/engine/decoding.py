"""One step of decoding, for every row of a tree and a chunk of arms.

The prompts' keys and values stay in the tree, so rows share their prefixes and, below the first
edit, so do arms. Each reply has a cache of its own. Axis letters: R rows, L the longest reply.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from sakiko_jax.engine.attention import KeysValues, View, attend_with_reply
from sakiko_jax.engine.kernels import kernel, over_arms
from sakiko_jax.engine.layer import masked_hook
from sakiko_jax.interventions import Edit
from sakiko_jax.models.decoder import Block, Ends
from sakiko_jax.models.rope import Positions
from sakiko_jax.models.spec import BlockSpec, Spec

Reply = tuple[Float[Array, "arms R L K H"], Float[Array, "arms R L K H"]]


@kernel(by_arm="prefilled prompts", static="steps")
def start(
    prefilled: Float[Array, "arms C D"],
    prompts: list[KeysValues],
    last: Int[Array, " R"],
    steps: int,
) -> tuple[Float[Array, "arms R D"], list[Reply]]:
    """Each row's last state, and an empty cache for its reply in each layer."""
    shape = len(prefilled), len(last), steps
    return prefilled[:, last], jax.tree.map(
        lambda x: jnp.zeros(shape + x.shape[-2:], x.dtype), prompts
    )


@kernel(by_arm="state")
def keep_rows(state: Any, rows: Int[Array, " fewer"]) -> Any:
    return jax.tree.map(lambda x: x[:, rows], state)


@kernel(by_arm="h prompts edits", donated="reply")
def through_layer(
    spec: BlockSpec,
    params: dict,
    h: Float[Array, "arms R D"],
    prompts: KeysValues,
    reply: Reply,
    view: View,
    step: Int[Array, ""],
    edits: tuple[Edit, ...],
    masks: tuple[Bool[Array, " R"], ...],
) -> tuple[Float[Array, "arms R D"], Reply]:
    """`view` is from each row's first reply token."""
    block, view = Block(spec).bind({"params": params}), view._replace(depth=view.depth + step)
    positions = Positions(view.depth, view.nodes.long[view.queries])

    def one_arm(
        h: Float[Array, "R D"], prompts: KeysValues, reply: Reply, edits: tuple[Edit, ...]
    ) -> tuple[Float[Array, "R D"], Reply]:
        hook = masked_hook(edits, masks)
        reply = jax.tree.map(
            lambda cache, new: jax.lax.dynamic_update_index_in_dim(
                cache, new.astype(cache.dtype), step, axis=1
            ),
            reply,
            block.keys_values(h, positions, hook),
        )
        attention = functools.partial(attend_with_reply, spec, view, prompts, reply, step)
        return block(h, positions, hook, attention), reply

    return over_arms(one_arm, h, prompts, reply, edits)


@kernel(by_arm="h", static="spec temperature")
def choose(
    spec: Spec,
    params: dict,
    h: Float[Array, "arms R D"],
    seeds: UInt32[Array, "R 2"],
    step: Int[Array, ""],
    temperature: float,
) -> tuple[Int[Array, "arms R"], Float[Array, "arms R D"], Float[Array, "arms R"]]:
    """The next tokens, their embeddings and the best logits. All arms get a row's same noise."""
    ends = Ends(spec).bind({"params": params})
    logits = jax.vmap(ends.logits)(h)
    if temperature:

        def noise(seed: UInt32[Array, " 2"]) -> Float[Array, " V"]:
            key = jax.random.fold_in(jax.random.key(seed[0]), seed[1])
            return jax.random.gumbel(jax.random.fold_in(key, step), (spec.vocab,))

        logits += temperature * jax.vmap(noise)(seeds)
    tokens = jnp.argmax(logits, axis=-1)
    return tokens, jax.vmap(ends.embed)(tokens), logits.max(axis=-1)
