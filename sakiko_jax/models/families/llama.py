"""Llama, and the dense families that differ little from it."""

import dataclasses

from sakiko_jax.models import rope
from sakiko_jax.models.families import common
from sakiko_jax.models.families.common import Family
from sakiko_jax.models.hf_config import HFConfig
from sakiko_jax.models.spec import BlockSpec, Spec


def _llama(config: HFConfig) -> Spec:
    return common.stack(config, common.block(config, **common.biases(config)))


def _mistral(config: HFConfig) -> Spec:
    config.defaults(sliding_window=4096, num_key_value_heads=8)
    return common.stack(config, common.windowed(config, common.block(config)))


def _phi3(config: HFConfig) -> Spec:
    config.defaults(rms_norm_eps=1e-5, original_max_position_embeddings=4096)
    config.ignore("embd_pdrop", "resid_pdrop")
    for key in ("attention_bias", "mlp_bias", "lm_head_bias"):
        config.expect(key, False)
    config.expect("full_attn_mod", 1)
    config.expect("interpolate_factor", 1)
    settings, limit = config.rope_settings(), config.get("original_max_position_embeddings")
    if "long_factor" in settings:  # Older checkpoints call this type "su" or "yarn".
        settings |= {"rope_type": "longrope", "original_max_position_embeddings": limit}
        settings.setdefault("factor", config.get("max_position_embeddings") / limit)
    turning = int(common.head_dim(config) * settings.pop("partial_rotary_factor"))
    block = common.block(config, rope=rope.build(turning, settings))
    return common.stack(config, common.windowed(config, block))


def _qwen(config: HFConfig, block: BlockSpec) -> Spec:
    config.defaults(sliding_window=4096)
    config.expect("use_mrope", False)
    enabled, full = config.get("use_sliding_window", False), config.get("max_window_layers", 28)
    slides = common.sliding(config, [enabled and i >= full for i in common.layers(config)])
    local = common.windowed(config, block)
    return common.stack(config, [local if s else block for s in slides])


def _qwen2(config: HFConfig) -> Spec:
    return _qwen(config, common.block(config, qkv_bias=True))


def _qwen3(config: HFConfig) -> Spec:
    config.defaults(head_dim=128)
    return _qwen(config, common.block(config, qk_norm=True, **common.biases(config)))


def _smollm3(config: HFConfig) -> Spec:
    config.defaults(rope_theta=2e6, tie_word_embeddings=True)
    config.ignore("max_window_layers", "sliding_window")
    block, layers = common.block(config, **common.biases(config)), common.layers(config)
    interval, enabled = config.get("no_rope_layer_interval", 4), config.get("use_sliding_window", 0)
    # Despite its name, a 1 in `no_rope_layers` marks a layer that has RoPE.
    rotates = config.get("no_rope_layers", [(i + 1) % interval for i in layers])[: len(layers)]
    blocks = [block if r else dataclasses.replace(block, rope=None) for r in rotates]
    slides = common.sliding(config, [enabled and not r for r in rotates])
    pairs = zip(blocks, slides, strict=True)
    return common.stack(config, [common.windowed(config, b) if s else b for b, s in pairs])


_PHI3_MODULES = (
    common.MODULES
    | dict.fromkeys(("q", "k", "v"), "self_attn.qkv_proj")
    | dict.fromkeys(("gate", "up"), "mlp.gate_up_proj")
)

FAMILIES = {
    "llama": Family(_llama),
    "mistral": Family(_mistral),
    "phi3": Family(_phi3, _PHI3_MODULES),
    "qwen2": Family(_qwen2),
    "qwen3": Family(_qwen3),
    "smollm3": Family(_smollm3),
}
