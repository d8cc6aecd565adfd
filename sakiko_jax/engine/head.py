"""The embedding and the output head over a packed tree. Logits exist for one block at a time."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from sakiko_jax.engine.kernels import kernel, over_arms
from sakiko_jax.engine.layer import Stream, Streams, take
from sakiko_jax.engine.packing import Listed, Nodes, Targets
from sakiko_jax.models.decoder import Ends
from sakiko_jax.models.spec import Spec


@kernel()
def embed(spec: Spec, params: dict, nodes: Nodes) -> Streams:
    return Ends(spec).bind({"params": params}).embed(nodes.tokens)[None]


@kernel(by_arm="values")
def pool(values: Streams, tails: Int[Array, "R last"]) -> Float[Array, "arms R D"]:
    return over_arms(lambda x: take(x, tails).sum(axis=1), values)


@kernel(by_arm="h")
def log_probabilities(
    spec: Spec, params: dict, h: Streams, read: Listed, targets: Targets
) -> Float[Array, "arms B*T"]:
    """Of each target. `read` holds the nodes that predict them, each once."""
    ends, (nodes, used) = Ends(spec).bind({"params": params}), targets.node

    def one_arm(h: Stream) -> Float[Array, " B*T"]:
        def normalise(b: Array, log_totals: Float[Array, " C"]) -> Float[Array, " C"]:
            logits = ends.logits(take(h, read.values[b]))
            return log_totals.at[read.values[b]].set(jax.nn.logsumexp(logits, -1), mode="drop")

        log_totals = jax.lax.fori_loop(0, read.used, normalise, jnp.zeros(len(h)))

        def pick(b: Array, picked: Float[Array, "B T"]) -> Float[Array, "B T"]:
            logit = ends.logit_of(take(h, nodes[b]), targets.token.values[b])
            return picked.at[b].set(logit - take(log_totals, nodes[b]))

        return jax.lax.fori_loop(0, used, pick, jnp.zeros(nodes.shape)).ravel()

    return over_arms(one_arm, h)


@kernel(by_arm="h")
def backward(spec: Spec, params: dict, h: Streams, targets: Targets, weights: Listed) -> Streams:
    """The gradient in `h` of the weighted sum of the targets' log-probabilities."""
    ends, (nodes, used) = Ends(spec).bind({"params": params}), targets.node

    def objective(x: Float[Array, "T D"], b: Array) -> Float[Array, ""]:
        log_total = jax.nn.logsumexp(ends.logits(x), axis=-1)
        return jnp.sum(weights.values[b] * (ends.logit_of(x, targets.token.values[b]) - log_total))

    def one_arm(h: Stream) -> Stream:
        def step(b: Array, d_h: Stream) -> Stream:
            return d_h.at[nodes[b]].add(jax.grad(objective)(take(h, nodes[b]), b), mode="drop")

        return jax.lax.fori_loop(0, used, step, jnp.zeros_like(h))

    return over_arms(one_arm, h)
