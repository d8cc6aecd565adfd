"""Mixtures of experts: Mixtral, Qwen3-MoE and gpt-oss."""

import dataclasses
import functools

import numpy as np
from jaxtyping import Float, UInt8

from sakiko_jax.models.families import common, readers
from sakiko_jax.models.families.common import Family
from sakiko_jax.models.hf_config import HFConfig
from sakiko_jax.models.spec import Experts, Spec
from sakiko_jax.models.tensors import Tensors
from sakiko_jax.models.weights import Parameter, TensorNames

_FP4 = np.outer([1, -1], [0, 0.5, 1, 1.5, 2, 3, 4, 6]).astype(np.float32).ravel()
_GPT_OSS_ROPE = {
    "rope_type": "yarn",
    "factor": 32.0,
    "truncate": False,
    "original_max_position_embeddings": 4096,
}


def _experts(config: HFConfig, renormalise: bool = True) -> Experts:
    count = config.get("num_experts", None) or config.get("num_local_experts")
    return Experts(count, config.get("num_experts_per_tok"), renormalise)


def _mixtral(config: HFConfig) -> Spec:
    config.defaults(rope_theta=1e6, rms_norm_eps=1e-5, num_key_value_heads=8)
    block = common.block(config, experts=_experts(config))
    return common.stack(config, common.windowed(config, block))


def _qwen3_moe(config: HFConfig) -> Spec:
    config.defaults(sliding_window=4096, num_key_value_heads=4)
    config.ignore("max_window_layers", "sliding_window")
    config.expect("qkv_bias", False)
    config.expect("use_qk_norm", True)
    config.expect("shared_expert_intermediate_size", 0)
    dense = common.block(config, qk_norm=True, **common.biases(config))
    if config.get("use_sliding_window", False):
        dense = common.windowed(config, dense)
    sparse = dataclasses.replace(
        dense,
        mlp_width=config.get("moe_intermediate_size"),
        experts=_experts(config, config.get("norm_topk_prob", False)),
    )
    dense_layers, step = config.get("mlp_only_layers", []), config.get("decoder_sparse_step", 1)
    blocks = [
        dense if i in dense_layers or (i + 1) % step else sparse for i in common.layers(config)
    ]
    return common.stack(config, blocks)


def _gpt_oss(config: HFConfig) -> Spec:
    config.defaults(rope_theta=1.5e5, rms_norm_eps=1e-5, head_dim=64, sliding_window=128)
    config.defaults(attention_bias=True, mlp_bias=True)
    if not config.get("rope_scaling", None):
        config.defaults(rope_parameters=_GPT_OSS_ROPE)
    config.ignore("experts_per_token", "initial_context_length")  # Copies of other keys.
    config.expect("hidden_act", "silu")
    config.expect("swiglu_alpha", 1.702)
    config.expect("swiglu_limit", 7.0)
    full = common.block(
        config, activation="clamped", sinks=True, experts=_experts(config), **common.biases(config)
    )
    is_sliding = common.sliding_layers(config, [i % 2 == 0 for i in common.layers(config)])
    local = common.windowed(config, full)
    return common.stack(config, [local if sliding else full for sliding in is_sliding])


def _fused_experts(name: str, rows: slice, tensors: Tensors, parameter: Parameter) -> np.ndarray:
    """gpt-oss keeps all experts in one tensor, with the gate's and up's rows interleaved."""
    stem = f"{parameter.block}mlp.experts.{name}"
    if parameter.kind == "bias":
        return tensors.read(f"{stem}_bias")[:, rows]
    if stem in tensors:
        return tensors.read(stem).swapaxes(1, 2)[:, rows]
    return _mxfp4(*(tensors.read(f"{stem}_{part}")[:, rows] for part in ("blocks", "scales")))


def _mxfp4(
    blocks: UInt8[np.ndarray, "E F groups 16"], scales: UInt8[np.ndarray, "E F groups"]
) -> Float[np.ndarray, "E F groups*32"]:
    """Two values a byte, the low half first. Each group shares a power of two."""
    values = _FP4[np.stack([blocks & 15, blocks >> 4], axis=-1)].reshape(*scales.shape, -1)
    return np.ldexp(values, scales[..., None].astype(np.int32) - 127).reshape(*scales.shape[:2], -1)


_GPT_OSS_TENSOR_NAMES: TensorNames = {
    **common.TENSOR_NAMES,
    "sinks": readers.bare("self_attn.sinks"),
    "router": "mlp.router",
    "expert_gate": functools.partial(_fused_experts, "gate_up_proj", slice(0, None, 2)),
    "expert_up": functools.partial(_fused_experts, "gate_up_proj", slice(1, None, 2)),
    "expert_down": functools.partial(_fused_experts, "down_proj", slice(None)),
}
_MIXTRAL_TENSOR_NAMES: TensorNames = {
    **common.TENSOR_NAMES,
    **readers.experts("block_sparse_moe.experts", ("w1", "w3", "w2")),
    "router": "block_sparse_moe.gate",
}
_QWEN3_TENSOR_NAMES = common.TENSOR_NAMES | readers.experts("mlp.experts") | {"router": "mlp.gate"}

GPT_OSS = Family(_gpt_oss, _GPT_OSS_TENSOR_NAMES, quantisations=("mxfp4",))
MIXTRAL = Family(_mixtral, _MIXTRAL_TENSOR_NAMES)
QWEN3_MOE = Family(_qwen3_moe, _QWEN3_TENSOR_NAMES)
