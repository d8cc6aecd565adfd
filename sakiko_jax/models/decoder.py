"""The one decoder that every family maps onto.

Axis letters: T tokens, D width, M the mixer's output width, V vocabulary.
A stream is D wide but for Gemma 4: see `Spec.stream_width`.
"""

import functools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from sakiko_jax import interventions
from sakiko_jax.models import mlp
from sakiko_jax.models.layers import (
    GATED,
    Linear,
    Product,
    RMSNorm,
    Weights,
    project,
    soft_cap,
    unsharded,
)
from sakiko_jax.models.mixers.contexts import Chunk
from sakiko_jax.models.mixers.interface import Memory, Modules, Query, Recurrence, State
from sakiko_jax.models.rope import Positions
from sakiko_jax.models.spec import BlockSpec, Spec

Stream = Float[Array, "T stream"]

Hook = Callable[..., Float[Array, "T D"]]
"""Takes a site's name, its activation and, once known, the routing. Returns the activation."""

Mix = Callable[[Query], Float[Array, "T M"]]
"""From some tokens' queries to the mixer's output, by way of the states that the caller holds."""


def edit_hook(edits: interventions.Edits, layer: int) -> Hook:
    """A hook that applies those of the `edits` that name this `layer`."""
    return lambda site, x, routed=None: interventions.apply(edits, x, site, layer, routed)


class Block(nn.Module):
    """A pre-norm decoder block, with a hook at each site.

        h = hook("resid_pre", h)
        h += hook("attn_out", out(hook("attn_heads", mixer(norm(h)))))
        h += hook("mlp_out", mlp(norm(h)))
        h = hook("resid_post", h)

    It runs in two halves, `state` and then `__call__`. The caller keeps the states in between, so
    it can lay tokens out as it likes, and a token whose output nobody reads pays for the first half
    alone.

    Attributes:
      spec: The block's architecture.
      product: How activations meet a weight matrix: the fastest way for the pass.
    """

    spec: BlockSpec
    product: Product = project

    def setup(self) -> None:
        """Declares every module. Only those that the spec's block calls get parameters."""
        spec, width = self.spec, self.spec.width
        dense = functools.partial(Linear, product=self.product)
        norm = functools.partial(RMSNorm, spec.norm_eps, spec.norm_offset)

        self.attn_norm, self.attn_post_norm = norm(), norm()
        self.mlp_norm, self.mlp_post_norm = norm(), norm()
        of_mixer, of_mlp = spec.mixer.modules(width, dense, norm), mlp.modules(spec, dense, norm)
        self.module_names = (*of_mixer, *of_mlp)
        for name, module in (of_mixer | of_mlp).items():
            setattr(self, name, module)
        self.heads_gate = dense((spec.mixer.output_width, width), spec.out_bias)
        self.out = dense((width, spec.mixer.output_width), spec.out_bias)

        vocab, size = spec.per_layer_embedding or (0, 0)
        self.per_layer_table = Weights((vocab, size))
        self.per_layer_projection = Linear((size, width))
        self.per_layer_gate, self.per_layer_out = Linear((size, width)), Linear((width, size))
        self.per_layer_norm, self.per_layer_post_norm = norm(), norm()
        self.output_scale = Weights((1,))

    def state(self, stream: Stream, positions: Positions, hook: Hook) -> State:
        """The first half: what these tokens leave for later ones to read.

        Args:
          stream: The block's input, `[T, stream]`.
          positions: Of the tokens.
          hook: Called at resid_pre, unless the state is borrowed.

        Returns:
          The mixer's state, arrays `[T, heads, size]`.
        """
        spec = self.spec
        if spec.borrows_at is not None:
            return self._borrowed_state(stream, spec.borrows_at)
        if not spec.mixer.state_shapes:
            return ()
        x = self._branch_input(hook("resid_pre", stream[:, : spec.width]), self.attn_norm)
        return spec.mixer.state(self._modules(), x, positions)

    def advance(
        self, memory: Memory, state: State, chunk: Chunk
    ) -> tuple[Float[Array, "T M"], Memory]:
        """Between the halves of a block whose mixer is a `Recurrence`: see its `advance`.

        Args:
          memory: After the token from which the chunk hangs.
          state: Of the chunk's tokens.
          chunk: How they descend from each other.
        """
        assert isinstance(self.spec.mixer, Recurrence)
        # Cutting sharded channels apart needs a collective that waits for every device of the
        # mesh, and each tree has its own number of chunks.
        memory, state = unsharded((memory, state))
        return unsharded(self.spec.mixer.advance(self._modules(), memory, state, chunk))

    def __call__(self, stream: Stream, positions: Positions, hook: Hook, mix: Mix) -> Stream:
        """The second half: the block's output for these tokens.

        Args:
          stream: The block's input, `[T, stream]`.
          positions: Of the tokens.
          hook: Called at every site.
          mix: Combines these tokens' queries with the states that they may read.

        Returns:
          `[T, stream]`.
        """
        spec, routed = self.spec, None
        if spec.lends_at is not None:
            lent = jnp.hstack(self.state(stream, positions, hook)).reshape(len(stream), -1)
            stream = stream.at[:, spec.lends_at : spec.lends_at + lent.shape[1]].set(lent)
        h, carried = hook("resid_pre", stream[:, : spec.width]), stream[:, spec.width :]
        if spec.mixer.output_width:
            with jax.named_scope("mixer"):
                x = self._branch_input(h, self.attn_norm)
                heads = mix(spec.mixer.query(self._modules(), x, positions))
                if spec.gated_heads:
                    heads *= jax.nn.sigmoid(self.heads_gate(x))
                update = self.out(hook(interventions.HEADS, heads))
                h += self._residual_update(hook("attn_out", update), self.attn_post_norm)
        if spec.mlp_width:
            with jax.named_scope("mlp"):
                x = self._branch_input(h, self.mlp_norm)
                update, routed = mlp.apply(spec, self._modules(), x, h, self.product)
                h += self._residual_update(hook("mlp_out", update, routed), self.mlp_post_norm)
        if spec.per_layer_embedding:
            h += self._per_layer_update(h, carried)
        if spec.scaled_output:
            h *= self.output_scale.value()
        return jnp.hstack([hook("resid_post", h, routed), carried])

    def over_sequence(self, stream: Stream, positions: Positions, hook: Hook) -> Stream:
        """Both halves, on one plain sequence.

        Args:
          stream: The block's input, `[T, stream]`.
          positions: Of the tokens.
          hook: Called at every site.

        Returns:
          `[T, stream]`.
        """
        state = self.state(stream, positions, hook)

        def mix(query: Query) -> Float[Array, "T M"]:
            return self.spec.mixer.mix_sequence(self._modules(), query, state, positions)

        return self(stream, positions, hook, mix)

    def _modules(self) -> Modules:
        return {name: getattr(self, name) for name in self.module_names}

    def _branch_input(self, h: Float[Array, "T D"], norm: RMSNorm) -> Float[Array, "T D"]:
        return norm(h) if self.spec.pre_norms else h

    def _borrowed_state(self, stream: Stream, start: int) -> State:
        mixer = self.spec.mixer
        lent = stream[:, start : start + mixer.state_width]
        by_head = lent.reshape(len(stream), -1, mixer.state_shapes[0][1])
        return tuple(jnp.split(by_head, len(mixer.state_shapes), axis=1))

    def _per_layer_update(
        self, h: Float[Array, "T D"], carried: Float[Array, "T more"]
    ) -> Float[Array, "T D"]:
        """Gemma 4's third branch, which gates the layer's own embedding of the token."""
        width, table = self.spec.width, self.per_layer_table.value()
        first_embedding, tokens = carried[:, :width], carried[:, width].astype(jnp.int32)
        embedding = self.per_layer_norm(self.per_layer_projection(first_embedding) * width**-0.5)
        embedding += table[tokens].astype(jnp.float32) * table.shape[1] ** 0.5
        gated = GATED[self.spec.activation](self.per_layer_gate(h), embedding * 2**-0.5)
        return self.per_layer_post_norm(self.per_layer_out(gated))

    def _residual_update(self, branch: Float[Array, "T D"], norm: RMSNorm) -> Float[Array, "T D"]:
        return self.spec.residual_multiplier * (norm(branch) if self.spec.post_norms else branch)


class Embedder(nn.Module):
    """Tokens to the stream below the blocks, and the stream to logits above them.

    Attributes:
      spec: The model's architecture.
      product: As in `Block`.
    """

    spec: Spec
    product: Product = project

    def setup(self) -> None:
        """Declares the embedding, the final norm and the output head."""
        spec, last = self.spec, self.spec.blocks[-1]
        shape, zeros = (spec.vocab, spec.width), nn.initializers.zeros
        self.embedding = self.param("embedding", zeros, shape)
        self.head = self.embedding if spec.tied_head else self.param("head", zeros, shape)
        self.final_norm = RMSNorm(last.norm_eps, last.norm_offset)

    def embed(self, tokens: Int[Array, " T"]) -> Stream:
        """The first block's input, `[T, stream]`, for these token ids."""
        h = self.embedding[tokens].astype(jnp.float32) * self.spec.embedding_multiplier
        if self.spec.blocks[0].per_layer_embedding:  # Float32 holds ids below 2**24 exactly.
            h = jnp.hstack([h, h, tokens[:, None].astype(jnp.float32)])
        return jnp.pad(h, ((0, 0), (0, self.spec.stream_width - h.shape[1])))

    def logits(self, stream: Stream) -> Float[Array, "T V"]:
        """Every next token's logit, `[T, V]`, from the last block's output."""
        return self.scaled(self.unscaled_logits(stream))

    def unscaled_logits(self, stream: Stream) -> Float[Array, "T V"]:
        """`logits(stream)` before `scaled`, which keeps their order."""
        return self.product(self.head, self._normed(stream))

    def logit_of(self, stream: Stream, tokens: Int[Array, " T"]) -> Float[Array, " T"]:
        """The entry of `logits(stream)` for one of the `tokens` in each row, without the rest."""
        # XLA may skip a cast down and back up, and this must round just as `logits` does.
        bits, normed = jnp.finfo(self.head.dtype), self._normed(stream).astype(jnp.float32)
        rounded = jax.lax.reduce_precision(normed, bits.nexp, bits.nmant)
        return self.scaled(jnp.sum(rounded * self.head[tokens], axis=-1))

    def scaled(self, logits: Float[Array, "..."]) -> Float[Array, "..."]:
        """Unscaled `logits`, after the family's divisor and cap."""
        return soft_cap(logits / self.spec.logits_divisor, self.spec.logits_cap)

    def _normed(self, stream: Stream) -> Float[Array, "T D"]:
        return self.final_norm(stream[:, : self.spec.width]).astype(self.head.dtype)


@functools.cache
def parameter_shapes(spec: Spec) -> dict:
    """The pytree of `Model.params` for this `spec`, with a `ShapeDtypeStruct` at each leaf."""
    key, stream = jax.random.key(0), jnp.zeros((1, spec.stream_width))
    positions, hook = Positions(jnp.zeros(1, int), jnp.zeros(1, bool)), edit_hook(None, 0)

    @functools.cache
    def block_shapes(block: BlockSpec) -> dict:
        return jax.eval_shape(
            lambda: Block(block).init(key, stream, positions, hook, method="over_sequence")
        )["params"]

    embedder = jax.eval_shape(lambda: Embedder(spec).init(key, stream, method="logits"))["params"]
    return {"ends": embedder, "blocks": [block_shapes(block) for block in spec.blocks]}
