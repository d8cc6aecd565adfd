"""The one decoder that every family maps onto.

Axis letters: T tokens, D width, F features, N query heads, K key heads, H head size, V vocabulary.
A stream is D wide but for Gemma 4: see `Spec.stream_width`.
"""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from sakiko_jax import interventions
from sakiko_jax.models import mixture
from sakiko_jax.models.layers import (
    GATED,
    Linear,
    RMSNorm,
    Weights,
    linear,
    matmul,
    project,
    soft_cap,
    unit_rms,
)
from sakiko_jax.models.rope import Positions
from sakiko_jax.models.spec import BlockSpec, Experts, Spec

Stream = Float[Array, "T stream"]

Hook = Callable[..., Float[Array, "T D"]]
"""Takes a site's name, its activation and, once known, the routing. Returns the activation."""

Attend = Callable[[Float[Array, "T N H"], Float[Array, " N"]], Float[Array, "T N H"]]
"""Attention from queries, and each head's sink logit, to keys and values that the caller holds."""

# Finite, so that a softmax over nothing visible stays a number.
MASKED = -1e30


def editing(edits: interventions.Edits, layer: int) -> Hook:
    return lambda site, x, routed=None: interventions.apply(edits, x, site, layer, routed)


class Block(nn.Module):
    """A block in two halves, so that a token nobody reads pays only for its keys and values."""

    spec: BlockSpec
    few_tokens: bool = False  # As in decoding. It changes the speed alone.

    def setup(self) -> None:
        """Only the modules that the spec's block calls ever get parameters."""
        spec, width = self.spec, self.spec.width
        queries, keys = spec.heads * spec.head_dim, spec.kv_heads * spec.head_dim
        dense = functools.partial(Linear, few_tokens=self.few_tokens)
        self.attn_norm, self.attn_post_norm = RMSNorm(spec), RMSNorm(spec)
        self.q, self.q_norm = dense((queries, width), spec.qkv_bias), RMSNorm(spec)
        self.k, self.k_norm = dense((keys, width), spec.qkv_bias), RMSNorm(spec)
        self.v = dense((keys, width), spec.qkv_bias)
        self.out = dense((width, queries), spec.out_bias)
        self.sinks = Weights((spec.heads,))
        self.mlp_norm, self.mlp_post_norm = RMSNorm(spec), RMSNorm(spec)
        widen, narrow = (spec.mlp_width, width), (width, spec.mlp_width)
        self.gate, self.up, self.down = (dense(s, spec.mlp_bias) for s in (widen, widen, narrow))
        count = spec.experts.count if spec.experts else 0
        self.router = Linear((count, width), spec.mlp_bias)
        self.expert_gate, self.expert_up, self.expert_down = (
            Weights((count, *shape), spec.mlp_bias) for shape in (widen, widen, narrow)
        )
        vocab, own = spec.own_embedding or (0, 0)
        self.own_table, self.own_projection = Weights((vocab, own)), Linear((own, width))
        self.own_gate, self.own_out = Linear((own, width)), Linear((width, own))
        self.own_norm, self.own_post_norm = RMSNorm(spec), RMSNorm(spec)
        self.output_scale = Weights((1,))

    def keys_values(
        self, stream: Stream, positions: Positions, hook: Hook
    ) -> tuple[Float[Array, "T K H"], Float[Array, "T K H"]]:
        spec = self.spec
        if spec.borrows_at is not None:
            lent = stream[:, spec.borrows_at : spec.borrows_at + spec.keys_values_width]
            keys, values = jnp.split(lent.reshape(len(stream), -1, spec.head_dim), 2, axis=1)
            return keys, values
        x = self.attn_norm(hook("resid_pre", stream[:, : spec.width]))
        keys = self._placed(self.k(x), self.k_norm, positions)
        values = (self.k if spec.keys_as_values else self.v)(x).reshape(keys.shape)
        return keys, unit_rms(values, spec.norm_eps) if spec.value_norm else values

    def __call__(self, stream: Stream, positions: Positions, hook: Hook, attend: Attend) -> Stream:
        spec, routed = self.spec, None
        if spec.lends_at is not None:
            lent = jnp.hstack(self.keys_values(stream, positions, hook)).reshape(len(stream), -1)
            stream = stream.at[:, spec.lends_at : spec.lends_at + lent.shape[1]].set(lent)
        h, carried = hook("resid_pre", stream[:, : spec.width]), stream[:, spec.width :]
        with jax.named_scope("attention"):
            queries = self._placed(self.q(self.attn_norm(h)), self.q_norm, positions)
            sinks = self.sinks.arrays()["weight"] if spec.sinks else jnp.full(spec.heads, MASKED)
            mixed = attend(queries * spec.attention_scale, sinks).reshape(len(h), -1)
            update = self.out(hook(interventions.HEADS, mixed))
            h += self._joining(hook("attn_out", update), self.attn_post_norm)
        with jax.named_scope("mlp"):
            x = self.mlp_norm(h)
            if spec.experts:
                update, routed = self._mixture(spec.experts, x)
            else:
                update = self.down(GATED[spec.activation](self.gate(x), self.up(x)))
            h += self._joining(hook("mlp_out", update, routed), self.mlp_post_norm)
        if spec.own_embedding:
            h += self._from_own_embedding(h, carried)
        if spec.scaled_output:
            h *= self.output_scale.arrays()["weight"]
        return jnp.hstack([hook("resid_post", h, routed), carried])

    def plain(self, h: Stream, positions: Positions, hook: Hook) -> Stream:
        """The block on one sequence, with ordinary causal attention."""
        keys, values = self.keys_values(h, positions, hook)
        distance = positions.depth[:, None] - positions.depth
        visible = (distance >= 0) & (distance < (self.spec.window or len(h)))

        def attend(queries: Float[Array, "T N H"], sinks: Array) -> Float[Array, "T N H"]:
            grouped = queries.reshape(len(h), self.spec.kv_heads, -1, self.spec.head_dim)
            logits = soft_cap(matmul("tkgh,skh->kgts", grouped, keys), self.spec.attention_cap)
            logits = jnp.where(visible, logits, MASKED)
            log_total = jnp.logaddexp(
                jax.nn.logsumexp(logits, -1), sinks.reshape(len(logits), -1, 1)
            )
            weights = jnp.exp(logits - log_total[..., None])
            return matmul("kgts,skh->tkgh", weights, values).reshape(queries.shape)

        return self(h, positions, hook, attend)

    def _mixture(
        self, experts: Experts, x: Float[Array, "T D"]
    ) -> tuple[Float[Array, "T D"], Int[Array, "T k"]]:
        stacked = [m.arrays() for m in (self.expert_gate, self.expert_up, self.expert_down)]
        gated = GATED[self.spec.activation]

        def expert(e: Int[Array, ""], rows: Float[Array, "tile D"]) -> Float[Array, "tile D"]:
            gate, up, down = jax.tree.map(lambda w: jnp.asarray(w)[e], stacked)
            return linear(down, gated(linear(gate, rows), linear(up, rows)))

        weights, chosen = mixture.route(experts, self.router(x))
        outputs = mixture.dispatch(experts, expert, x, chosen)
        return jnp.sum(weights[..., None] * outputs, axis=1), chosen

    def _from_own_embedding(
        self, h: Float[Array, "T D"], carried: Float[Array, "T more"]
    ) -> Float[Array, "T D"]:
        width, table = self.spec.width, jnp.asarray(self.own_table.arrays()["weight"])
        first, tokens = carried[:, :width], carried[:, width].astype(jnp.int32)
        own = self.own_norm(self.own_projection(first) * width**-0.5)
        own += table[tokens].astype(jnp.float32) * table.shape[1] ** 0.5
        gated = GATED[self.spec.activation](self.own_gate(h), own * 2**-0.5)
        return self.own_post_norm(self.own_out(gated))

    def _joining(self, branch: Float[Array, "T D"], norm: RMSNorm) -> Float[Array, "T D"]:
        return self.spec.residual_multiplier * (norm(branch) if self.spec.post_norms else branch)

    def _placed(
        self, x: Float[Array, "T F"], norm: RMSNorm, positions: Positions
    ) -> Float[Array, "T heads H"]:
        x = x.reshape(len(x), -1, self.spec.head_dim)
        if self.spec.qk_norm:
            x = norm(x)
        return self.spec.rope.rotate(x, positions) if self.spec.rope else x


class Ends(nn.Module):
    """The embedding below the blocks and the output head above them."""

    spec: Spec
    few_tokens: bool = False

    def setup(self) -> None:
        spec = self.spec
        shape, zeros = (spec.vocab, spec.width), nn.initializers.zeros
        self.embedding = self.param("embedding", zeros, shape)
        self.head = self.embedding if spec.tied_head else self.param("head", zeros, shape)
        self.final_norm = RMSNorm(spec.blocks[-1])

    def embed(self, tokens: Int[Array, " T"]) -> Stream:
        h = self.embedding[tokens].astype(jnp.float32) * self.spec.embedding_multiplier
        if self.spec.blocks[0].own_embedding:  # Float32 holds ids below 2**24 exactly.
            h = jnp.hstack([h, h, tokens[:, None].astype(jnp.float32)])
        return jnp.pad(h, ((0, 0), (0, self.spec.stream_width - h.shape[1])))

    def logits(self, h: Float[Array, "T D"]) -> Float[Array, "T V"]:
        return self._scaled(project(self.head, self._normed(h), self.few_tokens))

    def logit_of(self, h: Float[Array, "T D"], tokens: Int[Array, " T"]) -> Float[Array, " T"]:
        # XLA may skip a cast down and back up, and this must round just as `logits` does.
        bits, normed = jnp.finfo(self.head.dtype), self._normed(h).astype(jnp.float32)
        rounded = jax.lax.reduce_precision(normed, bits.nexp, bits.nmant)
        return self._scaled(jnp.sum(rounded * self.head[tokens], axis=-1))

    def _scaled(self, logits: Float[Array, "..."]) -> Float[Array, "..."]:
        return soft_cap(logits / self.spec.logits_divisor, self.spec.logits_cap)

    def _normed(self, h: Float[Array, "T D"]) -> Float[Array, "T D"]:
        return self.final_norm(h[:, : self.spec.width]).astype(self.head.dtype)


@functools.cache
def parameter_shapes(spec: Spec) -> dict:
    """The weights' pytree, with a `ShapeDtypeStruct` at each leaf."""
    key, h = jax.random.key(0), jnp.zeros((1, spec.stream_width))
    positions = Positions(jnp.zeros(1, int), jnp.zeros(1, bool))

    @functools.cache
    def block_shapes(block: BlockSpec) -> dict:
        return jax.eval_shape(
            lambda: Block(block).init(key, h, positions, editing(None, 0), method="plain")
        )["params"]

    return {
        "ends": jax.eval_shape(lambda: Ends(spec).init(key, h, method="logits"))["params"],
        "blocks": [block_shapes(block) for block in spec.blocks],
    }
