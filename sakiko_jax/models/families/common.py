"""What the families' mappings share."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sakiko_jax.errors import InputError
from sakiko_jax.models import rope
from sakiko_jax.models.hf_config import HFConfig
from sakiko_jax.models.spec import BlockSpec, Spec
from sakiko_jax.models.weights import Modules

MODULES: Modules = {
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


class Family(NamedTuple):
    spec: Callable[[HFConfig], Spec]
    modules: Modules = MODULES


def head_dim(config: HFConfig) -> int:
    return config.get("head_dim", config.get("hidden_size") // config.get("num_attention_heads"))


def block(config: HFConfig, **differences: Any) -> BlockSpec:
    """Llama's block, but for `differences`. A family sets its own defaults on `config` first."""
    heads, size = config.get("num_attention_heads"), head_dim(config)
    if "activation" not in differences:
        config.expect("hidden_act", "silu")
    if "rope" not in differences:
        differences["rope"] = rope.build(size, config.whole_head_rope())
    usual = BlockSpec(
        width=config.get("hidden_size"),
        mlp_width=config.get("intermediate_size"),
        heads=heads,
        kv_heads=config.get("num_key_value_heads", heads),
        head_dim=size,
        norm_eps=config.get("rms_norm_eps", 1e-6),
        attention_scale=size**-0.5,
        rope=None,
    )
    return dataclasses.replace(usual, **differences)


def biases(config: HFConfig) -> dict[str, Any]:
    attention = config.get("attention_bias", False)
    return {"qkv_bias": attention, "out_bias": attention, "mlp_bias": config.get("mlp_bias", False)}


def layers(config: HFConfig) -> range:
    return range(config.get("num_hidden_layers"))


def stack(config: HFConfig, blocks: BlockSpec | list[BlockSpec], **differences: Any) -> Spec:
    return Spec(
        blocks=tuple(blocks) if isinstance(blocks, list) else (blocks,) * len(layers(config)),
        vocab=config.get("vocab_size"),
        max_length=config.get("max_position_embeddings"),
        tied_head=config.get("tie_word_embeddings", False),
        **differences,
    )


def windowed(config: HFConfig, block: BlockSpec) -> BlockSpec:
    return dataclasses.replace(block, window=config.get("sliding_window", None))


def sliding(config: HFConfig, implied: Sequence[bool]) -> list[bool]:
    """Which layers have a window: as `layer_types` says, or else as `implied`."""
    kinds = "full_attention", "sliding_attention"
    return [k == kinds[1] for k in layer_types(config, [kinds[s] for s in implied], kinds)]


def layer_types(config: HFConfig, implied: list[str], supported: Sequence[str]) -> list[str]:
    kinds = config.get("layer_types", implied)
    if unknown := sorted(set(kinds) - set(supported)):
        raise InputError(f"layers of type {', '.join(unknown)} are not supported")
    if len(kinds) != len(implied):
        raise InputError(f"layer_types lists {len(kinds)} layers, not {len(implied)}")
    return kinds
