"""Granite: Llama with four multipliers."""

from typing import Any

from sakiko_jax.errors import InputError
from sakiko_jax.models.families import common
from sakiko_jax.models.families.common import Family
from sakiko_jax.models.hf_config import HFConfig
from sakiko_jax.models.spec import Spec


def _granite(config: HFConfig, **differences: Any) -> Spec:
    block = common.block(
        config,
        attention_scale=config.get("attention_multiplier", 1.0),
        residual_multiplier=config.get("residual_multiplier", 1.0),
        **common.biases(config),
        **differences,
    )
    return common.stack(
        config,
        block,
        embedding_multiplier=config.get("embedding_multiplier", 1.0),
        logits_divisor=config.get("logits_scaling", 1.0),
    )


def _hybrid(config: HFConfig) -> Spec:
    implied = ["mamba" for _ in common.layers(config)]
    common.layer_types(config, implied, ("attention", "full_attention"))
    if config.get("num_local_experts", 8):
        raise InputError("granitemoehybrid with experts (num_local_experts > 0) is not supported")
    config.expect("normalization_function", "rmsnorm")
    config.ignore("mamba_", "time_step_", "num_experts_per_tok")
    differences = {"mlp_width": config.get("shared_intermediate_size", 1024)}
    if config.get("position_embedding_type", None) != "rope":
        config.ignore("rope_")
        differences["rope"] = None
    return _granite(config, **differences)


_HYBRID_TENSOR_NAMES = common.TENSOR_NAMES | {
    "gate": "shared_mlp.input_linear",
    "up": "shared_mlp.input_linear",
    "down": "shared_mlp.output_linear",
}

GRANITE = Family(_granite)
GRANITEMOEHYBRID = Family(_hybrid, _HYBRID_TENSOR_NAMES)
