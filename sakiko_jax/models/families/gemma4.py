"""Gemma 4's dense text stack: an embedding for each layer, and late layers that borrow keys."""

import dataclasses

import numpy as np

from sakiko_jax.models import rope
from sakiko_jax.models.families import common, gemma
from sakiko_jax.models.families.common import Family
from sakiko_jax.models.hf_config import HFConfig
from sakiko_jax.models.spec import BlockSpec, Spec
from sakiko_jax.models.weights import Modules, Tensors, Wanted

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
    config.expect("enable_moe_block", False)
    if config.get("use_bidirectional_attention", None) != "vision":  # Text stays causal.
        config.expect("use_bidirectional_attention", None)
    config.ignore("num_experts", "top_k_experts", "moe_", "expert_")
    slides = common.sliding(config, [(i + 1) % 6 > 0 for i in common.layers(config)])
    slides[-1] = False
    blocks = _sharing(config, [_block(config, i, local) for i, local in enumerate(slides)])
    return common.stack(
        config,
        blocks,
        embedding_multiplier=blocks[0].width ** 0.5,
        logits_cap=config.get("final_logit_softcapping", None),
    )


def _block(config: HFConfig, layer: int, local: bool) -> BlockSpec:
    own = (
        config.get("vocab_size_per_layer_input", 262_144),
        config.get("hidden_size_per_layer_input", 256),
    )
    block = common.block(
        config,
        activation="gelu",
        attention_scale=1.0,
        rope=None,
        qk_norm=True,
        value_norm=True,
        keys_as_values=config.get("attention_k_eq_v", False) and not local,
        post_norms=True,
        scaled_output=True,
        own_embedding=own if own[1] else None,
        **common.biases(config),
    )
    # Global layers have their own head shape, which transformers writes in either of two ways.
    size, fewer = config.get("global_head_dim", 512), config.get("num_global_key_value_heads", None)
    sizes = (
        {} if local else {"head_dim": size, "num_key_value_heads": block.keys_as_values and fewer}
    )
    if (by_layer := config.get("per_layer_config", None)) is not None:
        sizes = {int(key): values for key, values in by_layer.items()}.get(layer, {})
    changed = HFConfig(sizes)
    size = changed.get("head_dim", block.head_dim)
    kv_heads = changed.get("num_key_value_heads", 0) or block.kv_heads
    changed.refuse_unread()
    kind = "sliding_attention" if local else "full_attention"
    turning = rope.build(size, config.get("rope_parameters", _ROPES)[kind])
    block = dataclasses.replace(block, head_dim=size, kv_heads=kv_heads, rope=turning)
    return common.windowed(config, block) if local else block


def _sharing(config: HFConfig, blocks: list[BlockSpec]) -> list[BlockSpec]:
    """The last layers borrow keys and values from the latest earlier layer of their kind."""
    first = len(blocks) - config.get("num_kv_shared_layers", 0)
    widening = 2 if config.get("use_double_wide_mlp", False) else 1
    lenders = {block.window: i for i, block in enumerate(blocks[:first])}
    for i in range(first, len(blocks)):
        lender = lenders[blocks[i].window]
        if blocks[lender].lends_at is None:
            free = common.stack(config, blocks).stream_width
            blocks[lender] = dataclasses.replace(blocks[lender], lends_at=free)
        blocks[i] = dataclasses.replace(
            blocks[i], borrows_at=blocks[lender].lends_at, mlp_width=widening * blocks[i].mlp_width
        )
    return blocks


def _own_table(tensors: Tensors, wanted: Wanted) -> np.ndarray:
    part = slice(wanted.layer * wanted.shape[1], (wanted.layer + 1) * wanted.shape[1])
    return tensors.read(f"{wanted.prefix}embed_tokens_per_layer.weight", slice(None), part)


def _own_projection(tensors: Tensors, wanted: Wanted) -> np.ndarray:
    part = slice(wanted.layer * wanted.shape[0], (wanted.layer + 1) * wanted.shape[0])
    return tensors.read(f"{wanted.prefix}per_layer_model_projection.weight", part)


_MODULES: Modules = {
    **gemma.MODULES,
    "own_table": _own_table,
    "own_projection": _own_projection,
    "own_norm": lambda tensors, w: tensors.read(f"{w.prefix}per_layer_projection_norm.weight"),
    "own_gate": "per_layer_input_gate",
    "own_out": "per_layer_projection",
    "own_post_norm": "post_per_layer_input_norm",
    "output_scale": lambda tensors, w: tensors.read(f"{w.block}layer_scalar"),
}

FAMILIES = {"gemma4_text": Family(_gemma4, _MODULES)}
