"""Each model family as a mapping from its config and tensor names onto the one decoder."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from sakiko_jax.errors import InputError
from sakiko_jax.models.hf_config import HFConfig
from sakiko_jax.models.spec import BlockSpec, Spec


class Family(NamedTuple):
    spec: Callable[[HFConfig], Spec]
    # Our module's name to the stored one. Modules that name the same tensor split its rows.
    modules: Mapping[str, str]


def _block(
    config: HFConfig,
    *,
    theta: float,
    head_dim: int | None = None,
    activation: tuple[str, str] = ("hidden_act", "silu"),
    **rest: Any,
) -> BlockSpec:
    config.expect(*activation)
    width, heads = config.get("hidden_size"), config.get("num_attention_heads")
    size = config.get("head_dim", head_dim or width // heads)
    block = BlockSpec(
        width=width,
        mlp_width=config.get("intermediate_size"),
        heads=heads,
        kv_heads=config.get("num_key_value_heads", heads),
        head_dim=size,
        norm_eps=config.get("rms_norm_eps", 1e-6),
        attention_scale=size**-0.5,
        rope=config.rope(size, theta),
        activation=activation[1],
    )
    return dataclasses.replace(block, **rest)


def _biases(config: HFConfig) -> dict[str, Any]:
    attention = config.get("attention_bias", False)
    return {"qkv_bias": attention, "out_bias": attention, "mlp_bias": config.get("mlp_bias", False)}


def _stack(config: HFConfig, blocks: list[BlockSpec], *, tied: bool = False, **rest: Any) -> Spec:
    return Spec(
        blocks=tuple(blocks),
        vocab=config.get("vocab_size"),
        max_length=config.get("max_position_embeddings"),
        tied_head=config.get("tie_word_embeddings", tied),
        **rest,
    )


def _windowed(config: HFConfig, blocks: list[BlockSpec], slides: list[bool]) -> list[BlockSpec]:
    """Gives sliding layers their window. `slides` says which they are if the config does not."""
    window = config.nullable("sliding_window", 4096)
    implied = ["sliding_attention" if s else "full_attention" for s in slides]
    kinds = _layer_types(config, implied, {"full_attention", "sliding_attention"})
    return [
        dataclasses.replace(block, window=window if kind == "sliding_attention" else None)
        for block, kind in zip(blocks, kinds, strict=True)
    ]


def _layer_types(config: HFConfig, implied: list[str], supported: set[str]) -> list[str]:
    kinds = config.get("layer_types", implied)
    if unknown := sorted(set(kinds) - supported):
        raise InputError(f"layers of type {', '.join(unknown)} are not supported")
    if len(kinds) != len(implied):
        raise InputError(f"layer_types lists {len(kinds)} layers, not {len(implied)}")
    return kinds


def _llama(config: HFConfig) -> Spec:
    block = _block(config, theta=1e4, **_biases(config))
    return _stack(config, [block] * config.get("num_hidden_layers"))


def _qwen(config: HFConfig, block: BlockSpec) -> Spec:
    config.expect("use_mrope", False)
    layers, full = config.get("num_hidden_layers"), config.get("max_window_layers", 28)
    enabled = config.get("use_sliding_window", False)
    slides = [enabled and i >= full for i in range(layers)]
    return _stack(config, _windowed(config, [block] * layers, slides))


def _qwen2(config: HFConfig) -> Spec:
    return _qwen(config, _block(config, theta=1e4, qkv_bias=True))


def _qwen3(config: HFConfig) -> Spec:
    return _qwen(config, _block(config, theta=1e4, head_dim=128, qk_norm=True, **_biases(config)))


def _smollm3(config: HFConfig) -> Spec:
    config.ignore("max_window_layers")
    block = _block(config, theta=2e6, **_biases(config))
    layers, interval = config.get("num_hidden_layers"), config.get("no_rope_layer_interval", 4)
    # Despite its name, a 1 in `no_rope_layers` marks a layer that has RoPE.
    rotates = config.get("no_rope_layers", [(i + 1) % interval for i in range(layers)])[:layers]
    blocks = [block if r else dataclasses.replace(block, rope=None) for r in rotates]
    enabled = config.get("use_sliding_window", False)
    slides = [enabled and not r for r in rotates]
    return _stack(config, _windowed(config, blocks, slides), tied=True)


def _mistral(config: HFConfig) -> Spec:
    block = _block(config, theta=1e4, window=config.nullable("sliding_window", 4096))
    return _stack(config, [block] * config.get("num_hidden_layers"))


def _gemma2(config: HFConfig) -> Spec:
    config.ignore("hidden_act", "sliding_window_size")  # Copies that transformers never reads.
    config.expect("use_bidirectional_attention", False)
    block = _block(
        config,
        theta=1e4,
        head_dim=256,
        activation=("hidden_activation", "gelu_pytorch_tanh"),
        attention_scale=config.get("query_pre_attn_scalar", 256) ** -0.5,
        attention_cap=config.nullable("attn_logit_softcapping", 50.0),
        post_norms=True,
        norm_offset=1.0,
        **_biases(config),
    )
    layers = config.get("num_hidden_layers")
    return _stack(
        config,
        _windowed(config, [block] * layers, [i % 2 == 0 for i in range(layers)]),
        tied=True,
        embedding_multiplier=block.width**0.5,
        logits_cap=config.nullable("final_logit_softcapping", 30.0),
    )


def _granite(config: HFConfig, **overrides: Any) -> Spec:
    block = _block(
        config,
        theta=1e4,
        attention_scale=config.get("attention_multiplier", 1.0),
        residual_multiplier=config.get("residual_multiplier", 1.0),
        **_biases(config),
        **overrides,
    )
    return _stack(
        config,
        [block] * config.get("num_hidden_layers"),
        embedding_multiplier=config.get("embedding_multiplier", 1.0),
        logits_divisor=config.get("logits_scaling", 1.0),
    )


def _granite_hybrid(config: HFConfig) -> Spec:
    _layer_types(
        config, ["mamba"] * config.get("num_hidden_layers"), {"attention", "full_attention"}
    )
    if config.get("num_local_experts", 8):
        raise InputError("granitemoehybrid with experts (num_local_experts > 0) is not supported")
    config.expect("normalization_function", "rmsnorm")
    config.ignore("mamba_", "time_step_", "num_experts_per_tok")
    overrides = {"mlp_width": config.get("shared_intermediate_size", 1024)}
    if config.get("position_embedding_type", None) != "rope":
        overrides["rope"] = None
    return _granite(config, **overrides)


_LLAMA_MODULES = {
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
_GRANITE_HYBRID_MODULES = _LLAMA_MODULES | {
    "gate": "shared_mlp.input_linear",
    "up": "shared_mlp.input_linear",
    "down": "shared_mlp.output_linear",
}
_GEMMA_MODULES = _LLAMA_MODULES | {
    "attn_post_norm": "post_attention_layernorm",
    "mlp_norm": "pre_feedforward_layernorm",
    "mlp_post_norm": "post_feedforward_layernorm",
}

FAMILIES = {
    "gemma2": Family(_gemma2, _GEMMA_MODULES),
    "granite": Family(_granite, _LLAMA_MODULES),
    "granitemoehybrid": Family(_granite_hybrid, _GRANITE_HYBRID_MODULES),
    "llama": Family(_llama, _LLAMA_MODULES),
    "mistral": Family(_mistral, _LLAMA_MODULES),
    "qwen2": Family(_qwen2, _LLAMA_MODULES),
    "qwen3": Family(_qwen3, _LLAMA_MODULES),
    "smollm3": Family(_smollm3, _LLAMA_MODULES),
}


def describe(values: dict[str, Any]) -> tuple[Spec, Family]:
    """The architecture in a parsed `config.json`. Anything unsupported is refused by name."""
    config = HFConfig(values)
    kind = config.get("model_type")
    if kind not in FAMILIES:
        raise InputError(f"the model type {kind!r} is not supported, only {', '.join(FAMILIES)}")
    spec = FAMILIES[kind].spec(config)
    config.refuse_unread()
    return spec, FAMILIES[kind]
