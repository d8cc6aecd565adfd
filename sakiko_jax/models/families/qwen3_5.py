"""Qwen3.5: gated DeltaNet between layers of gated attention, dense or with experts."""

import functools
from typing import Any

import numpy as np

from sakiko_jax.models import rope
from sakiko_jax.models.families import common, readers
from sakiko_jax.models.families.common import Family
from sakiko_jax.models.hf_config import HFConfig
from sakiko_jax.models.mixers.recurrent.matrix_memory import GatedDeltaNet
from sakiko_jax.models.spec import Experts, Spec
from sakiko_jax.models.tensors import Tensors
from sakiko_jax.models.weights import Parameter, TensorNames


def _dense(config: HFConfig, **differences: Any) -> Spec:
    config.defaults(head_dim=256, partial_rotary_factor=0.25)
    config.expect("attn_output_gate", True)
    config.expect("output_gate_type", "swish", "silu")
    config.expect("mlp_only_layers", [])
    # Text gives all three of M-RoPE's axes one position, which makes it plain RoPE.
    settings = {k: v for k, v in config.rope_settings().items() if not k.startswith("mrope_")}
    turning = int(common.head_dim(config) * settings.pop("partial_rotary_factor"))
    attention = common.block(
        config,
        rope=rope.build(turning, settings),
        qk_norm=True,
        gated_heads=True,
        norm_offset=1.0,
        **common.biases(config) | differences,
    )
    delta_net = GatedDeltaNet(
        heads=config.get("linear_num_value_heads", 32),
        key_heads=config.get("linear_num_key_heads", 16),
        key_size=config.get("linear_key_head_dim", 128),
        value_size=config.get("linear_value_head_dim", 128),
        window=config.get("linear_conv_kernel_dim", 4),
        norm_eps=attention.norm_eps,
    )
    recurrent = common.replace(attention, mixer=delta_net, gated_heads=False, out_bias=False)
    by_type = {"full_attention": attention, "linear_attention": recurrent}
    period = config.get("full_attention_interval", 4)
    implied = [list(by_type)[(i + 1) % period > 0] for i in common.layers(config)]
    return common.stack(config, common.by_layer(config, implied, by_type))


def _with_experts(config: HFConfig) -> Spec:
    config.expect("norm_topk_prob", True)
    config.expect("decoder_sparse_step", 1)
    config.ignore("intermediate_size")
    experts = Experts(
        config.get("num_experts"),
        config.get("num_experts_per_tok"),
        renormalise=True,
        shared_width=config.get("shared_expert_intermediate_size"),
        shared_gate=True,
    )
    return _dense(config, experts=experts, mlp_width=config.get("moe_intermediate_size"))


def _half_of_each_head(half: int, tensors: Tensors, parameter: Parameter) -> np.ndarray:
    """Each head's rows of q_proj make its query, and then its gate."""
    stored = tensors.read(f"{parameter.block}self_attn.q_proj.{parameter.kind}")
    size = len(tensors.read(f"{parameter.block}self_attn.q_norm.weight"))
    return stored[np.arange(len(stored)) // size % 2 == half]


_TENSOR_NAMES: TensorNames = {
    **common.TENSOR_NAMES,
    "q": functools.partial(_half_of_each_head, 0),
    "heads_gate": functools.partial(_half_of_each_head, 1),
    "out": ("self_attn.o_proj", "linear_attn.out_proj"),
    "convolved": "linear_attn.in_proj_qkv",
    "read_gate": "linear_attn.in_proj_z",
    "write_rate": "linear_attn.in_proj_b",
    "step": "linear_attn.in_proj_a",
    "kernel": readers.kernel("linear_attn.conv1d"),
    "step_bias": readers.bare("linear_attn.dt_bias"),
    "log_decay_rate": readers.bare("linear_attn.A_log"),
    "read_norm": "linear_attn.norm",
}
_EXPERT_NAMES: TensorNames = {
    **{name: f"mlp.shared_expert.{name}_proj" for name in ("gate", "up", "down")},
    "shared_gate": "mlp.shared_expert_gate",
    "router": "mlp.gate",
    **readers.experts(
        "mlp.experts", together=("mlp.experts.gate_up_proj", "mlp.experts.down_proj")
    ),
}

QWEN3_5_TEXT = Family(_dense, _TENSOR_NAMES)
QWEN3_5_MOE_TEXT = Family(_with_experts, _TENSOR_NAMES | _EXPERT_NAMES)
