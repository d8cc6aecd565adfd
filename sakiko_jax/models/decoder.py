"""The one decoder that every family maps onto.

Axis letters: T tokens, D width, F features, N query heads, K key heads, H head size, V vocabulary.
Matmul operands take the weights' dtype; everything else stays in float32.
"""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from sakiko_jax.models.spec import BlockSpec, Spec

Hook = Callable[[str, Float[Array, "T D"]], Float[Array, "T D"]]
"""Called with each site's name and activation; returns the activation to carry on with."""

Attend = Callable[[Float[Array, "T N H"]], Float[Array, "T N H"]]
"""Attention from the given queries to keys and values that the caller holds."""

# The highest precision keeps float32 as float32 on a TPU, and costs nothing for narrower types.
matmul = functools.partial(
    jnp.einsum, precision=jax.lax.Precision.HIGHEST, preferred_element_type=jnp.float32
)
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "silu": jax.nn.silu,
    "gelu_pytorch_tanh": jax.nn.gelu,
}


def soft_cap(logits: Float[Array, "..."], cap: float | None) -> Float[Array, "..."]:
    return cap * jnp.tanh(logits / cap) if cap else logits


class Linear(nn.Module):
    features: int
    use_bias: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "T D"]) -> Float[Array, "T F"]:
        weight = self.param("weight", nn.initializers.zeros, (self.features, x.shape[-1]))
        y = matmul("td,fd->tf", x.astype(weight.dtype), weight)
        if self.use_bias:
            y += self.param("bias", nn.initializers.zeros, (self.features,))
        return y


class RMSNorm(nn.Module):
    spec: BlockSpec

    @nn.compact
    def __call__(self, x: Float[Array, "... D"]) -> Float[Array, "... D"]:
        weight = self.param("weight", nn.initializers.ones, x.shape[-1:])
        power = jnp.mean(x * x, axis=-1, keepdims=True)
        return x * jax.lax.rsqrt(power + self.spec.norm_eps) * (weight + self.spec.norm_offset)


class Block(nn.Module):
    """A block in two halves, so that a token nobody reads pays only for its keys and values."""

    spec: BlockSpec

    def setup(self) -> None:
        spec = self.spec
        self.attn_norm = RMSNorm(spec)
        self.q = Linear(spec.heads * spec.head_dim, spec.qkv_bias)
        self.k = Linear(spec.kv_heads * spec.head_dim, spec.qkv_bias)
        self.v = Linear(spec.kv_heads * spec.head_dim, spec.qkv_bias)
        self.out = Linear(spec.width, spec.out_bias)
        self.q_norm = RMSNorm(spec)
        self.k_norm = RMSNorm(spec)
        self.mlp_norm = RMSNorm(spec)
        self.gate = Linear(spec.mlp_width, spec.mlp_bias)
        self.up = Linear(spec.mlp_width, spec.mlp_bias)
        self.down = Linear(spec.width, spec.mlp_bias)
        self.attn_post_norm = RMSNorm(spec)
        self.mlp_post_norm = RMSNorm(spec)

    def keys_values(
        self, h: Float[Array, "T D"], positions: Int[Array, " T"], hook: Hook
    ) -> tuple[Float[Array, "T K H"], Float[Array, "T K H"]]:
        x = self.attn_norm(hook("resid_pre", h))
        keys = self._placed(self.k(x), self.k_norm, positions)
        return keys, self.v(x).reshape(keys.shape)

    def __call__(
        self, h: Float[Array, "T D"], positions: Int[Array, " T"], hook: Hook, attend: Attend
    ) -> Float[Array, "T D"]:
        h = hook("resid_pre", h)
        with jax.named_scope("attention"):
            queries = self._placed(self.q(self.attn_norm(h)), self.q_norm, positions)
            mixed = attend(queries * self.spec.attention_scale).reshape(len(h), -1)
            h += self._joining(hook("attn_out", self.out(mixed)), self.attn_post_norm)
        with jax.named_scope("mlp"):
            x = self.mlp_norm(h)
            update = self.down(ACTIVATIONS[self.spec.activation](self.gate(x)) * self.up(x))
            h += self._joining(hook("mlp_out", update), self.mlp_post_norm)
        return hook("resid_post", h)

    def plain(
        self, h: Float[Array, "T D"], positions: Int[Array, " T"], hook: Hook
    ) -> Float[Array, "T D"]:
        """The block on one sequence, with ordinary causal attention."""
        keys, values = self.keys_values(h, positions, hook)
        distance = positions[:, None] - positions
        visible = (distance >= 0) & (distance < (self.spec.window or len(h)))

        def attend(queries: Float[Array, "T N H"]) -> Float[Array, "T N H"]:
            grouped = queries.reshape(len(h), self.spec.kv_heads, -1, self.spec.head_dim)
            logits = soft_cap(matmul("tkgh,skh->kgts", grouped, keys), self.spec.attention_cap)
            weights = jax.nn.softmax(logits, where=visible)
            return matmul("kgts,skh->tkgh", weights, values).reshape(queries.shape)

        return self(h, positions, hook, attend)

    def _joining(self, branch: Float[Array, "T D"], norm: RMSNorm) -> Float[Array, "T D"]:
        return self.spec.residual_multiplier * (norm(branch) if self.spec.post_norms else branch)

    def _placed(
        self, x: Float[Array, "T F"], norm: RMSNorm, positions: Int[Array, " T"]
    ) -> Float[Array, "T heads H"]:
        x = x.reshape(len(x), -1, self.spec.head_dim)
        if self.spec.qk_norm:
            x = norm(x)
        return self.spec.rope.rotate(x, positions) if self.spec.rope else x


class Ends(nn.Module):
    """The embedding below the blocks and the output head above them."""

    spec: Spec

    def setup(self) -> None:
        spec = self.spec
        shape, zeros = (spec.vocab, spec.width), nn.initializers.zeros
        self.embedding = self.param("embedding", zeros, shape)
        self.head = self.embedding if spec.tied_head else self.param("head", zeros, shape)
        self.final_norm = RMSNorm(spec.blocks[-1])

    def embed(self, tokens: Int[Array, " T"]) -> Float[Array, "T D"]:
        return self.embedding[tokens].astype(jnp.float32) * self.spec.embedding_multiplier

    def logits(self, h: Float[Array, "T D"]) -> Float[Array, "T V"]:
        return self._scaled(matmul("td,vd->tv", self._normed(h), self.head))

    def logit_of(self, h: Float[Array, "T D"], tokens: Int[Array, " T"]) -> Float[Array, " T"]:
        products = self._normed(h).astype(jnp.float32) * self.head[tokens]
        return self._scaled(products.sum(axis=-1))

    def _scaled(self, logits: Float[Array, "..."]) -> Float[Array, "..."]:
        return soft_cap(logits / self.spec.logits_divisor, self.spec.logits_cap)

    def _normed(self, h: Float[Array, "T D"]) -> Float[Array, "T D"]:
        return self.final_norm(h).astype(self.head.dtype)


def parameter_shapes(spec: Spec) -> dict:
    """The weights' pytree, with a `ShapeDtypeStruct` at each leaf."""
    key, h, positions = jax.random.key(0), jnp.zeros((1, spec.width)), jnp.zeros(1, int)

    @functools.cache
    def block_shapes(block: BlockSpec) -> dict:
        return jax.eval_shape(
            lambda: Block(block).init(key, h, positions, lambda _, x: x, method="plain")
        )["params"]

    return {
        "ends": jax.eval_shape(lambda: Ends(spec).init(key, h, method="logits"))["params"],
        "blocks": [block_shapes(block) for block in spec.blocks],
    }
