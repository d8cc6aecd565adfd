"""Granite: Llama with four multipliers. Granite 4 may also have Mamba-2 layers, and experts."""

from typing import Any

from sakiko_jax.models.families import common, readers
from sakiko_jax.models.families.common import Family
from sakiko_jax.models.hf_config import HFConfig
from sakiko_jax.models.mixers.recurrent.matrix_memory import Mamba2
from sakiko_jax.models.spec import BlockSpec, Experts, Spec
from sakiko_jax.models.weights import TensorNames


def _block(config: HFConfig, **differences: Any) -> BlockSpec:
    return common.block(
        config,
        attention_scale=config.get("attention_multiplier", 1.0),
        residual_multiplier=config.get("residual_multiplier", 1.0),
        **common.biases(config),
        **differences,
    )


def _stack(config: HFConfig, blocks: BlockSpec | list[BlockSpec]) -> Spec:
    return common.stack(
        config,
        blocks,
        embedding_multiplier=config.get("embedding_multiplier", 1.0),
        logits_divisor=config.get("logits_scaling", 1.0),
    )


def _hybrid(config: HFConfig) -> Spec:
    config.expect("normalization_function", "rmsnorm")
    config.ignore("mamba_chunk_size", "time_step_", "num_experts_per_tok", "intermediate_size")
    shared_width = config.get("shared_intermediate_size", 1024)
    differences: dict[str, Any] = {"mlp_width": shared_width}
    if count := config.get("num_local_experts", 8):
        per_token = config.get("num_experts_per_tok", 2)
        differences = {"experts": Experts(count, per_token, True, shared_width=shared_width)}
    if config.get("position_embedding_type", None) != "rope":
        config.ignore("rope_")
        differences["rope"] = None
    attention = _block(config, **differences)
    mamba = _mamba(config, attention)
    recurrent = common.replace(attention, mixer=mamba, out_bias=mamba.bias)
    by_type = {"full_attention": attention, "linear_attention": recurrent}
    implied = ["linear_attention" for _ in common.layers(config)]
    return _stack(config, common.by_layer(config, implied, by_type))


def _mamba(config: HFConfig, block: BlockSpec) -> Mamba2:
    heads = config.get("mamba_n_heads", 128)
    size = config.get("mamba_expand", 2) * block.width // heads
    config.ignore("mamba_d_head")  # It must equal that size, or be "auto".
    return Mamba2(
        heads=heads,
        key_heads=config.get("mamba_n_groups", 1),
        key_size=config.get("mamba_d_state", 256),
        value_size=size,
        window=config.get("mamba_d_conv", 4),
        norm_eps=block.norm_eps,
        step_limits=common.step_limits(config),
        bias=config.get("mamba_proj_bias", False),
        kernel_bias=config.get("mamba_conv_bias", True),
    )


_TOGETHER = "block_sparse_moe.input_linear.weight", "block_sparse_moe.output_linear.weight"
_HYBRID_TENSOR_NAMES: TensorNames = {
    **common.TENSOR_NAMES,
    **readers.mamba("mamba"),
    **readers.experts(together=_TOGETHER),
    "out": ("self_attn.o_proj", "mamba.out_proj"),
    "gate": "shared_mlp.input_linear",
    "up": "shared_mlp.input_linear",
    "down": "shared_mlp.output_linear",
    "router": "block_sparse_moe.router.layer",
}

GRANITE = Family(lambda config: _stack(config, _block(config)))
GRANITEMOEHYBRID = Family(_hybrid, _HYBRID_TENSOR_NAMES)
