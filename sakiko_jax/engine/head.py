"""The embedding and the output head over a packed tree. Logits exist for one block at a time."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from sakiko_jax.engine.layer import Stream, Streams, take
from sakiko_jax.engine.packing import Listed, Nodes, Targets
from sakiko_jax.engine.programs import kernel, over_arms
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
    arms, (nodes, used) = len(h), targets.node

    def of_all_arms(index: Int[Array, " T"]) -> Float[Array, "arms*T stream"]:
        """Under `vmap`, a CPU would transpose the whole head."""
        return jax.vmap(take, (0, None))(h, index).reshape(-1, h.shape[-1])

    def normalise(b: Array, log_totals: Float[Array, "C arms"]) -> Float[Array, "C arms"]:
        logits = Ends(spec).bind({"params": params}).logits(of_all_arms(read.values[b]))
        fresh = _log_total(logits).reshape(arms, -1).T
        return log_totals.at[read.values[b]].set(fresh, mode="drop")

    log_totals = jax.lax.fori_loop(0, read.used, normalise, jnp.zeros((h.shape[1], arms)))

    def pick(b: Array, picked: Float[Array, "arms B T"]) -> Float[Array, "arms B T"]:
        # Tied to the step, or a CPU widens the whole head before the loop, to read a few rows.
        weights, b = jax.lax.optimization_barrier((params, b))
        ends, tokens = Ends(spec).bind({"params": weights}), jnp.tile(targets.token.values[b], arms)
        logit = ends.logit_of(of_all_arms(nodes[b]), tokens).reshape(arms, -1)
        return picked.at[:, b].set(logit - take(log_totals, nodes[b]).T)

    return jax.lax.fori_loop(0, used, pick, jnp.zeros((arms, *nodes.shape))).reshape(arms, -1)


def _log_total(logits: Float[Array, "T V"]) -> Float[Array, " T"]:
    def by_matmul(logits: Float[Array, "T V"]) -> Float[Array, " T"]:
        """A CPU fuses a plain sum with its exponentials, and is then several times slower."""
        peak = jax.lax.stop_gradient(logits.max(axis=-1))
        ones = jnp.ones(logits.shape[1], logits.dtype)
        return peak + jnp.log(jnp.exp(logits - peak[:, None]) @ ones)

    plain = functools.partial(jax.nn.logsumexp, axis=-1)
    return jax.lax.platform_dependent(logits, cpu=by_matmul, default=plain)


@kernel(by_arm="h")
def backward(
    spec: Spec, params: dict, h: Streams, targets: Targets, weights: Listed
) -> tuple[Float[Array, " arms"], Streams]:
    """The weighted sum of the targets' log-probabilities, and its gradient in `h`."""
    ends, (nodes, used) = Ends(spec).bind({"params": params}), targets.node

    def objective(x: Float[Array, "T D"], b: Array) -> Float[Array, ""]:
        log_total = _log_total(ends.logits(x))
        return jnp.sum(weights.values[b] * (ends.logit_of(x, targets.token.values[b]) - log_total))

    def one_arm(h: Stream) -> tuple[Float[Array, ""], Stream]:
        def step(b: Array, sums: tuple) -> tuple:
            value, d_x = jax.value_and_grad(objective)(take(h, nodes[b]), b)
            return sums[0] + value, sums[1].at[nodes[b]].add(d_x, mode="drop")

        return jax.lax.fori_loop(0, used, step, (jnp.zeros(()), jnp.zeros_like(h)))

    return over_arms(one_arm, h)
