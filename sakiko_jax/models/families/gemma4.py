"""Gemma 4's text stack: an embedding for each layer, late layers that borrow keys, and experts."""

import dataclasses

import numpy as np

from sakiko_jax.models import rope
from sakiko_jax.models.families import common, gemma, readers
from sakiko_jax.models.families.common import Family
from sakiko_jax.models.hf_config import HFConfig
from sakiko_jax.models.spec import BlockSpec, Experts, Spec
from sakiko_jax.models.tensors import Tensors
from sakiko_jax.models.weights import Parameter, TensorNames

_ROPES = {
    "sliding_attention": {"rope_theta": 1e4},
    "full_attention": {
        "rope_type": "proportional",
        "partial_rotary_factor": 0.25,
        "rope_theta": 1e6,
    },
}


def _gemma4(config: HFConfig) -> Spec:
    config.defaults(head_dim=256, sliding_window=512, tie_word_embeddings=True)
    config.expect("hidden_activation", "gelu_pytorch_tanh")
    if config.get("use_bidirectional_attention", None) != "vision":  # Text stays causal.
        config.expect("use_bidirectional_attention", None)
    config.ignore("num_experts", "top_k_experts", "moe_", "expert_")
    is_sliding = common.sliding_layers(config, [(i + 1) % 6 > 0 for i in common.layers(config)])
    is_sliding[-1] = False
    blocks = [_block(config, i, local) for i, local in enumerate(is_sliding)]
    blocks = _with_shared_states(config, blocks, is_sliding)
    if config.get("enable_moe_block", False):
        blocks = [_with_experts(config, block) for block in blocks]
    return common.stack(
        config,
        blocks,
        embedding_multiplier=blocks[0].width ** 0.5,
        logits_cap=config.get("final_logit_softcapping", None),
    )


def _unified(config: HFConfig) -> Spec:
    config.defaults(sliding_window=1024, hidden_size_per_layer_input=0)
    return _gemma4(config)


def _with_experts(config: HFConfig, block: BlockSpec) -> BlockSpec:
    counts = config.get("num_experts"), config.get("top_k_experts")
    experts = Experts(*counts, renormalise=True, shared_width=block.mlp_width, own_norms=True)
    return common.replace(block, experts=experts, mlp_width=config.get("moe_intermediate_size"))


def _block(config: HFConfig, layer: int, local: bool) -> BlockSpec:
    table_vocab = config.get("vocab_size_per_layer_input", 262_144)
    table_width = config.get("hidden_size_per_layer_input", 256)
    keys_as_values = config.get("attention_k_eq_v", False) and not local
    block = common.block(
        config,
        activation="gelu",
        attention_scale=1.0,
        rope=None,
        qk_norm=True,
        value_norm_eps=config.get("rms_norm_eps", 1e-6),
        keys_as_values=keys_as_values,
        post_norms=True,
        scaled_output=True,
        per_layer_embedding=(table_vocab, table_width) if table_width else None,
        **common.biases(config),
    )
    # Global layers have their own head shape, which transformers writes in either of two ways.
    size, fewer = config.get("global_head_dim", 512), config.get("num_global_key_value_heads", None)
    sizes = {} if local else {"head_dim": size, "num_key_value_heads": keys_as_values and fewer}
    if (by_layer := config.get("per_layer_config", None)) is not None:
        sizes = {int(key): values for key, values in by_layer.items()}.get(layer, {})
    overrides = HFConfig(sizes)
    size = overrides.get("head_dim", common.head_dim(config))
    if kv_heads := overrides.get("num_key_value_heads", 0):
        block = common.replace(block, kv_heads=kv_heads)
    overrides.refuse_unread()
    kind = "sliding_attention" if local else "full_attention"
    layer_rope = rope.build(size, config.get("rope_parameters", _ROPES)[kind])
    block = common.replace(block, head_dim=size, rope=layer_rope)
    return common.windowed(config, block) if local else block


def _with_shared_states(
    config: HFConfig, blocks: list[BlockSpec], is_sliding: list[bool]
) -> list[BlockSpec]:
    """The last layers borrow keys and values from the latest earlier layer of their kind."""
    first = len(blocks) - config.get("num_kv_shared_layers", 0)
    widening = 2 if config.get("use_double_wide_mlp", False) else 1
    windows = [config.get("sliding_window", None) if sliding else None for sliding in is_sliding]
    lenders = {window: i for i, window in enumerate(windows[:first])}
    for i in range(first, len(blocks)):
        lender = lenders[windows[i]]
        if blocks[lender].lends_at is None:
            free = common.stack(config, blocks).stream_width
            blocks[lender] = dataclasses.replace(blocks[lender], lends_at=free)
        blocks[i] = dataclasses.replace(
            blocks[i], borrows_at=blocks[lender].lends_at, mlp_width=widening * blocks[i].mlp_width
        )
    return blocks


def _per_layer_table(tensors: Tensors, parameter: Parameter) -> np.ndarray:
    part = slice(parameter.layer * parameter.shape[1], (parameter.layer + 1) * parameter.shape[1])
    return tensors.read(f"{parameter.prefix}embed_tokens_per_layer.weight", slice(None), part)


def _per_layer_projection(tensors: Tensors, parameter: Parameter) -> np.ndarray:
    part = slice(parameter.layer * parameter.shape[0], (parameter.layer + 1) * parameter.shape[0])
    return tensors.read(f"{parameter.prefix}per_layer_model_projection.weight", part)


_TENSOR_NAMES: TensorNames = {
    **gemma.TENSOR_NAMES,
    "per_layer_table": _per_layer_table,
    "per_layer_projection": _per_layer_projection,
    "per_layer_norm": lambda tensors, w: tensors.read(
        f"{w.prefix}per_layer_projection_norm.weight"
    ),
    "per_layer_gate": "per_layer_input_gate",
    "per_layer_out": "per_layer_projection",
    "per_layer_post_norm": "post_per_layer_input_norm",
    "output_scale": readers.bare("layer_scalar"),
    "router": "router.proj",
    "router_norm": readers.bare("router.scale"),
    "expert_scales": readers.bare("router.per_expert_scale"),
    "expert_norm": "pre_feedforward_layernorm_2",
    "expert_post_norm": "post_feedforward_layernorm_2",
    "shared_post_norm": "post_feedforward_layernorm_1",
    **readers.experts("experts", together=("experts.gate_up_proj", "experts.down_proj")),
}

GEMMA4_TEXT = Family(_gemma4, _TENSOR_NAMES)
GEMMA4_UNIFIED_TEXT = Family(_unified, _TENSOR_NAMES)
