"""The embedding and the output head over a packed tree. Logits exist for one block at a time.

Axis letters: C a tree's capacity, B blocks, T tokens in a block, R rows, V vocabulary.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from sakiko_jax.engine.packing import Blocked, Targets
from sakiko_jax.engine.programs import mesh_program, over_arms, take
from sakiko_jax.engine.tree_layer import Stream, Streams
from sakiko_jax.models.decoder import Embedder
from sakiko_jax.models.layers import project_frozen
from sakiko_jax.models.mixers.contexts import Nodes
from sakiko_jax.models.spec import Spec


@mesh_program()
def embed(spec: Spec, params: dict, nodes: Nodes) -> Streams:
    """The first layer's input.

    Args:
      spec: The model's architecture.
      params: The embedder's weights.
      nodes: The tree.

    Returns:
      `[1, C, stream]`, one arm that stands for all.
    """
    return Embedder(spec).bind({"params": params}).embed(nodes.tokens)[None]


@mesh_program(by_arm="activations")
def sum_over(
    activations: Float[Array, "arms C D"], nodes: Int[Array, "R last"]
) -> Float[Array, "arms R D"]:
    """For each row, the sum of the `activations` at its `nodes`."""
    return over_arms(lambda x: take(x, nodes).sum(axis=1), activations)


@mesh_program(by_arm="stream")
def log_probabilities(
    spec: Spec, params: dict, stream: Streams, predictors: Blocked, targets: Targets
) -> Float[Array, "arms B*T"]:
    """The log-probability of each target token.

    Args:
      spec: The model's architecture.
      params: The embedder's weights.
      stream: The last layer's output, `[arms, C, stream]`.
      predictors: The nodes that predict a target, each once. Only they get a full softmax.
      targets: The tokens, and the node that predicts each.

    Returns:
      `[arms, B*T]`, in the order of the targets and padded as they are.
    """
    arms, (nodes, used) = len(stream), targets.node

    def of_all_arms(index: Int[Array, " T"]) -> Float[Array, "arms*T stream"]:
        """Arms become rows of one matmul. Under `vmap`, a CPU would transpose the whole head."""
        return jax.vmap(take, (0, None))(stream, index).reshape(-1, stream.shape[-1])

    def normalise(block: Array, log_totals: Float[Array, "C arms"]) -> Float[Array, "C arms"]:
        embedder = Embedder(spec).bind({"params": params})
        logits = embedder.logits(of_all_arms(predictors.values[block]))
        fresh = _log_total(logits).reshape(arms, -1).T
        return log_totals.at[predictors.values[block]].set(fresh, mode="drop")

    log_totals = jax.lax.fori_loop(
        0, predictors.used, normalise, jnp.zeros((stream.shape[1], arms))
    )

    def pick(block: Array, picked: Float[Array, "arms B T"]) -> Float[Array, "arms B T"]:
        # Tied to the step, or a CPU widens the whole head before the loop, to read a few rows.
        weights, block = jax.lax.optimization_barrier((params, block))
        embedder = Embedder(spec).bind({"params": weights})
        tokens = jnp.tile(targets.token.values[block], arms)
        logit = embedder.logit_of(of_all_arms(nodes[block]), tokens).reshape(arms, -1)
        return picked.at[:, block].set(logit - take(log_totals, nodes[block]).T)

    return jax.lax.fori_loop(0, used, pick, jnp.zeros((arms, *nodes.shape))).reshape(arms, -1)


@mesh_program(by_arm="stream")
def backward(
    spec: Spec, params: dict, stream: Streams, targets: Targets, weights: Blocked
) -> tuple[Float[Array, " arms"], Streams]:
    """The weighted sum of the targets' log-probabilities, and its gradient.

    Args:
      spec: The model's architecture.
      params: The embedder's weights.
      stream: The last layer's output, `[arms, C, stream]`.
      targets: The tokens, and the node that predicts each.
      weights: One for each target, and zero for padding.

    Returns:
      The sum, `[arms]`, and its gradient in the stream, `[arms, C, stream]`.
    """
    nodes, used = targets.node

    def objective(x: Float[Array, "T stream"], block: Array) -> Float[Array, ""]:
        # Tied to the step, as in `log_probabilities`.
        tied, block = jax.lax.optimization_barrier((params, block))
        embedder = Embedder(spec, project_frozen).bind({"params": tied})
        log_total = _log_total(embedder.logits(x))
        weight, tokens = weights.values[block], targets.token.values[block]
        return jnp.sum(weight * (embedder.logit_of(x, tokens) - log_total))

    def one_arm(stream: Stream) -> tuple[Float[Array, ""], Stream]:
        def step(block: Array, sums: tuple) -> tuple:
            total, d_stream = sums
            value, d_x = jax.value_and_grad(objective)(take(stream, nodes[block]), block)
            return total + value, d_stream.at[nodes[block]].add(d_x, mode="drop")

        return jax.lax.fori_loop(0, used, step, (jnp.zeros(()), jnp.zeros_like(stream)))

    return over_arms(one_arm, stream)


def _log_total(logits: Float[Array, "T V"]) -> Float[Array, " T"]:
    """The log of the softmax's denominator."""

    def by_matmul(logits: Float[Array, "T V"]) -> Float[Array, " T"]:
        """A CPU fuses a plain sum with its exponentials, and is then several times slower."""
        peak = jax.lax.stop_gradient(logits.max(axis=-1))
        ones = jnp.ones(logits.shape[1], logits.dtype)
        return peak + jnp.log(jnp.exp(logits - peak[:, None]) @ ones)

    plain = functools.partial(jax.nn.logsumexp, axis=-1)
    return jax.lax.platform_dependent(logits, cpu=by_matmul, default=plain)
