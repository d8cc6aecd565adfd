"""What the families share: Llama's block and tensor names, and ways to differ from them."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from sakiko_jax.errors import InputError
from sakiko_jax.models import rope
from sakiko_jax.models.hf_config import HFConfig
from sakiko_jax.models.mixers.attention.mixer import Attention
from sakiko_jax.models.spec import BlockSpec, Spec
from sakiko_jax.models.weights import TensorNames

T = TypeVar("T")

TENSOR_NAMES: TensorNames = {
    "embedding": "embed_tokens",
    "final_norm": "norm",
    "attn_norm": "input_layernorm",
    "q": "self_attn.q_proj",
    "k": "self_attn.k_proj",
    "v": "self_attn.v_proj",
    "out": "self_attn.o_proj",
    "q_norm": "self_attn.q_norm",
    "k_norm": "self_attn.k_norm",
    "mlp_norm": "post_attention_layernorm",
    "gate": "mlp.gate_proj",
    "up": "mlp.up_proj",
    "down": "mlp.down_proj",
}
"""Llama's, which most families share."""

_OLDER_TYPES = {"mamba": "linear_attention", "attention": "full_attention"}
_BLOCK_FIELDS = {field.name for field in dataclasses.fields(BlockSpec)}


class Family(NamedTuple):
    """How to load the checkpoints of one `model_type`.

    Attributes:
      spec: Reads a config. Any key that it does not read or ignore is then refused.
      tensor_names: Where each of the block's modules is stored.
      quantisations: The methods, beyond FP8, that `tensor_names` can read.
    """

    spec: Callable[[HFConfig], Spec]
    tensor_names: TensorNames = TENSOR_NAMES
    quantisations: tuple[str, ...] = ()


def head_dim(config: HFConfig) -> int:
    """The size of an attention head, which a config may leave to be worked out."""
    return config.get("head_dim", config.get("hidden_size") // config.get("num_attention_heads"))


def block(config: HFConfig, **differences: Any) -> BlockSpec:
    """Llama's block at the config's sizes.

    Args:
      config: A family sets its own defaults on it first.
      **differences: Fields of `BlockSpec` or of `Attention` that are not Llama's. Given `rope`,
        `activation` or `mlp_width`, the config's keys for it are left for the family to read. For
        another kind of mixer, call `replace` on the result.

    Raises:
      InputError: If a size is missing, or the activation or RoPE is not supported.
    """
    heads, size = config.get("num_attention_heads"), head_dim(config)
    if "activation" not in differences:
        config.expect("hidden_act", "silu")
    if "rope" not in differences:
        differences["rope"] = rope.build(size, config.whole_head_rope())
    attention = Attention(
        heads=heads,
        kv_heads=config.get("num_key_value_heads", heads),
        head_dim=size,
        attention_scale=size**-0.5,
        rope=None,
    )
    llama = BlockSpec(
        width=config.get("hidden_size"),
        mixer=attention,
        mlp_width=differences.get("mlp_width") or config.get("intermediate_size"),
        norm_eps=config.get("rms_norm_eps", 1e-6),
    )
    return replace(llama, **differences)


def replace(block: BlockSpec, **differences: Any) -> BlockSpec:
    """The `block` with some fields changed. Each is a field of `BlockSpec` or of its mixer."""
    of_block = {name: value for name, value in differences.items() if name in _BLOCK_FIELDS}
    of_mixer = {name: value for name, value in differences.items() if name not in _BLOCK_FIELDS}
    mixer = dataclasses.replace(of_block.pop("mixer", block.mixer), **of_mixer)
    return dataclasses.replace(block, mixer=mixer, **of_block)


def biases(config: HFConfig) -> dict[str, Any]:
    """The `differences` for `block` that `attention_bias` and `mlp_bias` ask for."""
    attention = config.get("attention_bias", False)
    return {"qkv_bias": attention, "out_bias": attention, "mlp_bias": config.get("mlp_bias", False)}


def layers(config: HFConfig) -> range:
    """The indices of the config's layers."""
    return range(config.get("num_hidden_layers"))


def stack(config: HFConfig, blocks: BlockSpec | list[BlockSpec], **differences: Any) -> Spec:
    """The whole decoder, from one block for all layers or a list. `differences` go to `Spec`."""
    return Spec(
        blocks=tuple(blocks) if isinstance(blocks, list) else (blocks,) * len(layers(config)),
        vocab=config.get("vocab_size"),
        max_length=config.get("max_position_embeddings"),
        tied_head=config.get("tie_word_embeddings", False),
        **differences,
    )


def windowed(config: HFConfig, block: BlockSpec) -> BlockSpec:
    """The `block`, with its attention limited to the config's sliding window, if it has one."""
    return replace(block, window=config.get("sliding_window", None))


def sliding_layers(config: HFConfig, implied: Sequence[bool]) -> list[bool]:
    """Whether each layer has a window: as `layer_types` says, or else as `implied`."""
    by_type = {"full_attention": False, "sliding_attention": True}
    return by_layer(config, [list(by_type)[is_sliding] for is_sliding in implied], by_type)


def by_layer(config: HFConfig, implied: list[str], by_type: Mapping[str, T]) -> list[T]:
    """What each layer is, by its type, such as "full_attention".

    Args:
      config: May have the key `layer_types`.
      implied: The types if it does not.
      by_type: What to give for each type that the family can build, such as its block.

    Raises:
      InputError: If a type is not supported, or there is not one for each layer.
    """
    kinds = [_OLDER_TYPES.get(kind, kind) for kind in config.get("layer_types", implied)]
    if unknown := sorted(set(kinds) - set(by_type)):
        raise InputError(f"layers of type {', '.join(unknown)} are not supported")
    if len(kinds) != len(implied):
        raise InputError(f"layer_types lists {len(kinds)} layers, not {len(implied)}")
    return [by_type[kind] for kind in kinds]


def step_limits(config: HFConfig) -> tuple[float, float]:
    """Mamba-2's least and greatest time step. transformers spells infinity as an object."""
    limits = config.get("time_step_limit", (0, math.inf))
    least, most = (float(x["__float__"] if isinstance(x, dict) else x) for x in limits)
    return least, most
