"""Attention's options and weights, and which softmax serves each layout of tokens.

Axis letters: T tokens, D the model's width, N query heads, K key heads, H head size.
"""

import dataclasses
from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float
from typing_extensions import override

from sakiko_jax.models.layers import Weights, unit_rms
from sakiko_jax.models.mixers.attention import chunked, fused, masked
from sakiko_jax.models.mixers.attention.softmax import MASKED, Queries, Softmax
from sakiko_jax.models.mixers.contexts import Lanes, Spans, TreeOptions, TreeView
from sakiko_jax.models.mixers.interface import Lookup, Modules, State
from sakiko_jax.models.rope import Positions, Rope


@dataclasses.dataclass(frozen=True)
class Attention(Lookup):
    """Causal grouped-query attention, `softmax(scale * q @ k.T) @ v`. Its state is `(k, v)`.

    Attributes:
      heads: How many query heads, N.
      kv_heads: How many key and value heads, K. Each serves N / K query heads.
      head_dim: The size of a head, H.
      attention_scale: Multiplies the queries.
      rope: Rotates queries and keys. None leaves them without a position encoding.
      window: A token reads this many tokens, itself included. None is all.
      attention_cap: Bounds the logits, as in `layers.soft_cap`.
      qkv_bias: Whether the three projections have biases.
      qk_norm: Whether each head's query and key go through an RMS norm, before RoPE.
      norm_across_heads: Whether that norm takes all heads as one vector.
      query_growth: A rate and a period. A query is multiplied by `1 + rate * log(n)` in the nth
        period of positions.
      value_norm_eps: If given, each head's value is scaled to unit RMS, with this epsilon.
      keys_as_values: Whether the key projection also makes the values.
      sinks: Whether each head has a learned logit that takes attention and gives nothing back.
    """

    heads: int
    kv_heads: int
    head_dim: int
    attention_scale: float
    rope: Rope | None
    window: int | None = None
    attention_cap: float | None = None
    qkv_bias: bool = False
    qk_norm: bool = False
    norm_across_heads: bool = False
    query_growth: tuple[float, int] | None = None
    value_norm_eps: float | None = None
    keys_as_values: bool = False
    sinks: bool = False

    @property
    @override
    def state_shapes(self) -> tuple[tuple[int, int], ...]:
        return ((self.kv_heads, self.head_dim),) * 2

    @property
    @override
    def output_width(self) -> int:
        return self.heads * self.head_dim

    @override
    def modules(
        self, width: int, dense: Callable[..., nn.Module], norm: Callable[[], nn.Module]
    ) -> dict[str, nn.Module]:
        key_width = self.kv_heads * self.head_dim
        return {
            "q": dense((self.output_width, width), self.qkv_bias),
            "k": dense((key_width, width), self.qkv_bias),
            "v": dense((key_width, width), self.qkv_bias),
            "q_norm": norm(),
            "k_norm": norm(),
            "sinks": Weights((self.heads,)),
        }

    @override
    def state(self, modules: Modules, x: Float[Array, "T D"], positions: Positions) -> State:
        keys = self._positioned_heads(modules["k"](x), modules["k_norm"], positions)
        values = modules["k" if self.keys_as_values else "v"](x).reshape(keys.shape)
        if self.value_norm_eps is not None:
            values = unit_rms(values, self.value_norm_eps)
        return keys, values

    @override
    def query(self, modules: Modules, x: Float[Array, "T D"], positions: Positions) -> Queries:
        vectors = self._positioned_heads(modules["q"](x), modules["q_norm"], positions)
        if self.query_growth:
            rate, period = self.query_growth
            vectors *= 1 + rate * jnp.log1p(positions.depth // period)[:, None, None]
        sinks = modules["sinks"].value() if self.sinks else jnp.full(self.heads, MASKED)
        return Queries(vectors * self.attention_scale, sinks)

    @override
    def mix_sequence(
        self, modules: Modules, query: Queries, state: State, positions: Positions
    ) -> Array:
        return _side_by_side(masked.attend_sequence(self._softmax, query, state, positions))

    @override
    def mix_tree(self, query: Queries, state: State, view: TreeView, options: TreeOptions) -> Array:
        if options.cudnn and self._suits_cudnn:
            attend = fused.attend_tree
        else:
            attend = chunked.attend_tree_by_head if options.by_head else chunked.attend_tree
        return _side_by_side(attend(self._softmax, query, state, view))

    @override
    def mix_suffix(
        self, query: Queries, prefix_state: State, suffix_state: State, spans: Spans
    ) -> Array:
        outputs = masked.attend_suffix(self._softmax, query, prefix_state, suffix_state, spans)
        return _side_by_side(outputs)

    @override
    def mix_reply(
        self,
        query: Queries,
        prompt_state: State,
        reply_state: State,
        views: TreeView,
        lanes: Lanes,
        options: TreeOptions,
    ) -> Array:
        attend = masked.attend_reply if options.without_loops else chunked.attend_reply
        return _side_by_side(attend(self._softmax, query, prompt_state, reply_state, views, lanes))

    @property
    @override
    def short_length(self) -> int | None:
        return self.rope.short_length if self.rope else None

    @property
    @override
    def reach(self) -> int | None:
        return self.window

    @override
    def scratch_width(self, states: int) -> int:
        return 3 * self.heads * states

    @override
    def mixing_flops(self, tokens: int, pairs: int) -> int:
        in_window = min(pairs, tokens * self.window) if self.window else pairs
        return 4 * in_window * self.output_width

    @property
    def _softmax(self) -> Softmax:
        return Softmax(self.heads, self.kv_heads, self.window, self.attention_cap)

    @property
    def _suits_cudnn(self) -> bool:
        is_plain = not (self.attention_cap or self.sinks)
        return is_plain and self.head_dim <= 128 and self.head_dim % 8 == 0

    def _positioned_heads(
        self, projected: Float[Array, "T F"], norm: Callable[[Array], Array], positions: Positions
    ) -> Float[Array, "T heads H"]:
        heads = projected.reshape(len(projected), -1, self.head_dim)
        if self.qk_norm:
            heads = norm(projected if self.norm_across_heads else heads).reshape(heads.shape)
        return self.rope.rotate(heads, positions) if self.rope else heads


def _side_by_side(outputs: Float[Array, "T N H"]) -> Float[Array, "T N*H"]:
    return outputs.reshape(len(outputs), -1)
