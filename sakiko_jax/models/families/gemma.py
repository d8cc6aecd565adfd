"""Gemma 2 and 3: norms after each branch, and local layers between global ones."""

from typing import Any

from sakiko_jax.models import rope
from sakiko_jax.models.families import common
from sakiko_jax.models.families.common import Family
from sakiko_jax.models.hf_config import HFConfig
from sakiko_jax.models.spec import BlockSpec, Spec


def _block(config: HFConfig, **differences: Any) -> BlockSpec:
    config.defaults(head_dim=256, num_attention_heads=8, num_key_value_heads=4)
    config.defaults(sliding_window=4096, tie_word_embeddings=True)
    config.expect("hidden_activation", "gelu_pytorch_tanh")
    config.expect("use_bidirectional_attention", False)
    config.ignore("hidden_act", "sliding_window_size")  # Copies that transformers never reads.
    return common.block(
        config,
        activation="gelu",
        attention_scale=config.get("query_pre_attn_scalar", 256) ** -0.5,
        post_norms=True,
        norm_offset=1.0,
        **common.biases(config),
        **differences,
    )


def _stack(config: HFConfig, full: BlockSpec, local: BlockSpec, period: int) -> Spec:
    is_sliding = common.sliding_layers(
        config, [(i + 1) % period > 0 for i in common.layers(config)]
    )
    local = common.windowed(config, local)
    return common.stack(
        config,
        [local if sliding else full for sliding in is_sliding],
        embedding_multiplier=full.width**0.5,
        logits_cap=config.get("final_logit_softcapping", None),
    )


def _gemma2(config: HFConfig) -> Spec:
    config.defaults(attn_logit_softcapping=50.0, final_logit_softcapping=30.0)
    block = _block(config, attention_cap=config.get("attn_logit_softcapping", None))
    return _stack(config, block, block, period=2)


def _gemma3(config: HFConfig) -> Spec:
    config.defaults(vocab_size=262_208, max_position_embeddings=131_072)
    config.expect("attn_logit_softcapping", None)
    block, by_kind = _block(config, qk_norm=True, rope=None), config.get("rope_parameters", {})
    # The separate keys are transformers 4's spelling.
    older = {
        "full_attention": {"rope_theta": config.get("rope_theta", 1e6)}
        | config.get("rope_scaling", {}),
        "sliding_attention": {"rope_theta": config.get("rope_local_base_freq", 1e4)},
    }
    size = common.head_dim(config)
    full, local = (
        common.replace(block, rope=rope.build(size, keys | by_kind.get(kind, {})))
        for kind, keys in older.items()
    )
    return _stack(config, full, local, config.get("sliding_window_pattern", 6))


TENSOR_NAMES = common.TENSOR_NAMES | {
    "attn_post_norm": "post_attention_layernorm",
    "mlp_norm": "pre_feedforward_layernorm",
    "mlp_post_norm": "post_feedforward_layernorm",
}

GEMMA2 = Family(_gemma2, TENSOR_NAMES)
GEMMA3_TEXT = Family(_gemma3, TENSOR_NAMES)
