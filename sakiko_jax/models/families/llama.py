"""Llama, and the dense families that differ little from it."""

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


def _ministral3(config: HFConfig) -> Spec:
    config.defaults(rms_norm_eps=1e-5, head_dim=128, num_key_value_heads=8)
    settings = config.whole_head_rope()
    settings.pop("max_position_embeddings", None)  # A copy.
    rate = settings.pop("llama_4_scaling_beta", None)
    block = common.block(config, rope=rope.build(common.head_dim(config), settings))
    if rate:
        period = HFConfig(settings).get("original_max_position_embeddings")
        block = common.replace(block, query_growth=(rate, period))
    return common.stack(config, common.windowed(config, block))


def _phi3(config: HFConfig) -> Spec:
    config.defaults(rms_norm_eps=1e-5, original_max_position_embeddings=4096)
    for key in ("attention_bias", "mlp_bias", "lm_head_bias"):
        config.expect(key, False)
    config.expect("full_attn_mod", 1)
    config.expect("interpolate_factor", 1)
    settings, limit = config.rope_settings(), config.get("original_max_position_embeddings")
    if "long_factor" in settings:  # Older checkpoints call this type "su" or "yarn".
        settings |= {"rope_type": "longrope", "original_max_position_embeddings": limit}
        settings.setdefault("factor", config.get("max_position_embeddings") / limit)
    rotary_size = int(common.head_dim(config) * settings.pop("partial_rotary_factor"))
    block = common.block(config, rope=rope.build(rotary_size, settings))
    return common.stack(config, common.windowed(config, block))


def _qwen(config: HFConfig, block: BlockSpec) -> Spec:
    config.defaults(sliding_window=4096)
    config.expect("use_mrope", False)
    enabled, first = config.get("use_sliding_window", False), config.get("max_window_layers", 28)
    implied = [enabled and i >= first for i in common.layers(config)]
    is_sliding = common.sliding_layers(config, implied)
    local = common.windowed(config, block)
    return common.stack(config, [local if sliding else block for sliding in is_sliding])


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
    is_sliding = common.sliding_layers(config, [enabled and not has_rope for has_rope in rotates])
    blocks = []
    for has_rope, sliding in zip(rotates, is_sliding, strict=True):
        at_layer = block if has_rope else common.replace(block, rope=None)
        blocks.append(common.windowed(config, at_layer) if sliding else at_layer)
    return common.stack(config, blocks)


_PHI3_TENSOR_NAMES = (
    common.TENSOR_NAMES
    | dict.fromkeys(("q", "k", "v"), "self_attn.qkv_proj")
    | dict.fromkeys(("gate", "up"), "mlp.gate_up_proj")
)

LLAMA = Family(_llama)
MINISTRAL3 = Family(_ministral3)
MISTRAL = Family(_mistral)
PHI3 = Family(_phi3, _PHI3_TENSOR_NAMES)
QWEN2 = Family(_qwen2)
QWEN3 = Family(_qwen3)
SMOLLM3 = Family(_smollm3)
