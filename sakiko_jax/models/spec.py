"""What describes an architecture. Hashable, so that it can be a static argument of `jit`."""

import dataclasses

from sakiko_jax.interventions import HEADS, SITES
from sakiko_jax.models.mixers.interface import Lookup, Recurrence


@dataclasses.dataclass(frozen=True)
class Experts:
    """A mixture of experts, in place of a block's dense MLP.

    Attributes:
      count: How many experts the block has.
      per_token: How many of them each token goes through.
      renormalise: Whether the chosen experts' weights are scaled to sum to one.
      sigmoid_scale: If given, a weight is this times a sigmoid of the router's logit, in place of a
        softmax, and a learned bias takes part in the choice.
      shared_width: Of the hidden layer of an MLP that every token goes through as well, if any.
      shared_gate: Whether a sigmoid gate scales that MLP's output.
      own_norms: Gemma 4's form. The router, the experts and the shared MLP each have their own
        norms, and each expert's output has a learned scale.
    """

    count: int
    per_token: int
    renormalise: bool
    sigmoid_scale: float | None = None
    shared_width: int = 0
    shared_gate: bool = False
    own_norms: bool = False


@dataclasses.dataclass(frozen=True)
class BlockSpec:
    """One decoder block: a mixer, then an MLP. Equal specs share their compiled code.

    Attributes:
      width: Of the residual stream.
      mixer: How a token reads earlier ones, such as an `Attention`.
      mlp_width: Of the MLP's hidden layer, or of each expert's. Zero if there is no MLP.
      norm_eps: Of every RMS norm.
      gated_heads: Whether a sigmoid gate scales each feature of the mixer's output.
      out_bias: Whether the projection after the mixer has a bias.
      mlp_bias: Whether the MLP's projections, and any router, have biases.
      residual_multiplier: Scales each branch before it joins the stream.
      activation: A key of `layers.GATED` or `layers.UNGATED`.
      pre_norms: Whether each branch's input is normed.
      post_norms: Whether each branch's output is normed before it joins the stream.
      norm_offset: Added to every norm's stored scale.
      experts: None for a dense MLP.
      scaled_output: Whether a learned number multiplies the block's output.
      per_layer_embedding: The vocabulary and width of the block's own embedding table, if any.
      lends_at: The column of the stream from which it leaves its mixer's state for later blocks.
        The arrays of such a state must have one shape.
      borrows_at: The column from which it reads a lent state, instead of computing one.
    """

    width: int
    mixer: Lookup | Recurrence
    mlp_width: int
    norm_eps: float
    gated_heads: bool = False
    out_bias: bool = False
    mlp_bias: bool = False
    residual_multiplier: float = 1.0
    activation: str = "silu"
    pre_norms: bool = True
    post_norms: bool = False
    norm_offset: float = 0.0
    experts: Experts | None = None
    scaled_output: bool = False
    per_layer_embedding: tuple[int, int] | None = None
    lends_at: int | None = None
    borrows_at: int | None = None

    @property
    def sites(self) -> tuple[str, ...]:
        """Where it can be edited. Some blocks have only a mixer, or only an MLP."""
        lacks = [HEADS, "attn_out"] * (not self.mixer.output_width)
        lacks += ["mlp_out"] * (not self.mlp_width)
        return tuple(site for site in (*SITES, HEADS) if site not in lacks)

    def width_at(self, site: str) -> int:
        """The width of the activations at `site`, and so of a direction that edits them."""
        return self.mixer.output_width if site == HEADS else self.width


@dataclasses.dataclass(frozen=True)
class Spec:
    """A whole decoder.

    Attributes:
      blocks: One for each layer, from the embedding up.
      vocab: The size of the vocabulary.
      max_length: The most tokens that a sequence may have.
      tied_head: Whether the output head is the embedding matrix.
      embedding_multiplier: Scales the embeddings.
      logits_divisor: Divides the logits.
      logits_cap: Then bounds them, as in `layers.soft_cap`.
    """

    blocks: tuple[BlockSpec, ...]
    vocab: int
    max_length: int
    tied_head: bool
    embedding_multiplier: float = 1.0
    logits_divisor: float = 1.0
    logits_cap: float | None = None

    @property
    def width(self) -> int:
        """The width of the residual stream."""
        return self.blocks[0].width

    @property
    def short_length(self) -> int:
        """The longest sequence that uses LongRoPE's short table; without LongRoPE, any."""
        return min(block.mixer.short_length or self.max_length for block in self.blocks)

    @property
    def recurrent_layers(self) -> set[int]:
        """The layers whose mixer is a `Recurrence`."""
        return {i for i, block in enumerate(self.blocks) if isinstance(block.mixer, Recurrence)}

    @property
    def stream_width(self) -> int:
        """The width of the stream, which is all that passes from one block to the next.

        It is the residual stream and, in Gemma 4, what later blocks look back at: the token's first
        embedding and its id, and then any states that are lent.
        """
        first_embedding = self.width + 1 if self.blocks[0].per_layer_embedding else 0
        lent = sum(block.mixer.state_width for block in self.blocks if block.lends_at is not None)
        return self.width + first_embedding + lent
