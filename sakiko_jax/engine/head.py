"""The embedding and the output head over a packed tree. Logits exist for one block at a time."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from sakiko_jax.engine.layer import Stream, take
from sakiko_jax.engine.packing import Blocks, Nodes, Targets
from sakiko_jax.models.decoder import Ends
from sakiko_jax.models.spec import Spec


@functools.partial(jax.jit, static_argnames="spec")
def embed(spec: Spec, params: dict, nodes: Nodes) -> Stream:
    return Ends(spec).bind({"params": params}).embed(nodes.tokens)


@functools.partial(jax.jit, static_argnames="spec")
def log_probabilities(
    spec: Spec, params: dict, h: Float[Array, "arms C D"], read: Blocks, targets: Targets
) -> Float[Array, "arms B*T"]:
    """Of each target. `read` holds the nodes that predict them, each once."""
    ends = Ends(spec).bind({"params": params})

    def one_arm(h: Stream) -> Float[Array, " B*T"]:
        def normalise(b: Array, log_totals: Float[Array, " C"]) -> Float[Array, " C"]:
            logits = ends.logits(take(h, read.members[b]))
            return log_totals.at[read.members[b]].set(jax.nn.logsumexp(logits, -1), mode="drop")

        log_totals = jax.lax.fori_loop(0, read.used, normalise, jnp.zeros(len(h)))

        def pick(b: Array, picked: Float[Array, "B T"]) -> Float[Array, "B T"]:
            node = targets.node[b]
            logit = ends.logit_of(take(h, node), targets.token[b])
            return picked.at[b].set(logit - take(log_totals, node))

        return jax.lax.fori_loop(0, targets.used, pick, jnp.zeros(targets.node.shape)).ravel()

    return jax.vmap(one_arm)(h)


@functools.partial(jax.jit, static_argnames="spec")
def backward(
    spec: Spec, params: dict, h: Stream, targets: Targets, weights: Float[Array, "B T"]
) -> Stream:
    """The gradient in `h` of the weighted sum of the targets' log-probabilities."""
    ends = Ends(spec).bind({"params": params})

    def objective(x: Float[Array, "T D"], b: Array) -> Float[Array, ""]:
        log_total = jax.nn.logsumexp(ends.logits(x), axis=-1)
        return jnp.sum(weights[b] * (ends.logit_of(x, targets.token[b]) - log_total))

    def step(b: Array, d_h: Stream) -> Stream:
        node = targets.node[b]
        return d_h.at[node].add(jax.grad(objective)(take(h, node), b), mode="drop")

    return jax.lax.fori_loop(0, targets.used, step, jnp.zeros_like(h))
