"""What describes an architecture. Hashable, so that it can be a static argument of `jit`."""

import dataclasses

from sakiko_jax.interventions import HEADS
from sakiko_jax.models.rope import Rope


@dataclasses.dataclass(frozen=True)
class Experts:
    count: int
    per_token: int
    renormalise: bool  # Whether the chosen experts' weights are scaled to sum to one.


@dataclasses.dataclass(frozen=True)
class BlockSpec:
    """One decoder block. Blocks with equal specs share their compiled code."""

    width: int
    mlp_width: int
    heads: int
    kv_heads: int
    head_dim: int
    norm_eps: float
    attention_scale: float
    rope: Rope | None
    window: int | None = None  # A token sees this many tokens, itself included.
    qkv_bias: bool = False
    out_bias: bool = False
    mlp_bias: bool = False
    qk_norm: bool = False
    residual_multiplier: float = 1.0
    activation: str = "silu"
    post_norms: bool = False  # On each branch's output, before it joins the stream.
    norm_offset: float = 0.0  # Added to every norm's stored scale.
    attention_cap: float | None = None
    sinks: bool = False  # A learned logit per head that takes attention and gives nothing back.
    experts: Experts | None = None
    value_norm: bool = False
    keys_as_values: bool = False
    scaled_output: bool = False
    own_embedding: tuple[int, int] | None = None  # The vocabulary and width of the layer's table.
    # Where in the stream this layer leaves its keys and values for later ones, or finds them.
    lends_at: int | None = None
    borrows_at: int | None = None

    def width_at(self, site: str) -> int:
        return self.heads * self.head_dim if site == HEADS else self.width

    @property
    def keys_values_width(self) -> int:
        return 2 * self.kv_heads * self.head_dim


@dataclasses.dataclass(frozen=True)
class Spec:
    blocks: tuple[BlockSpec, ...]
    vocab: int
    max_length: int
    tied_head: bool
    embedding_multiplier: float = 1.0
    logits_divisor: float = 1.0
    logits_cap: float | None = None

    @property
    def width(self) -> int:
        return self.blocks[0].width

    @property
    def short_length(self) -> int:
        """The longest sequence that uses LongRoPE's short table; without LongRoPE, any."""
        rope = self.blocks[0].rope
        return (rope and rope.short_length) or self.max_length

    @property
    def stream_width(self) -> int:
        """What passes between layers: the residual stream, then what later layers look back at.

        That is the token's first embedding and its id, where layers have their own embeddings,
        and then any keys and values that are lent. So the engine sees only a wider stream.
        """
        lent = sum(block.keys_values_width for block in self.blocks if block.lends_at is not None)
        return self.width + (self.width + 1) * bool(self.blocks[0].own_embedding) + lent
