"""What describes an architecture. Hashable, so that it can be a static argument of `jit`."""

import dataclasses

from sakiko_jax.models.rope import Rope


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
