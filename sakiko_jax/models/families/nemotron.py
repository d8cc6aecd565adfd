"""Nemotron-H: each layer is Mamba-2, attention, an MLP or a mixture of experts, and no more."""

from sakiko_jax.models.families import common, readers
from sakiko_jax.models.families.common import Family
from sakiko_jax.models.hf_config import HFConfig
from sakiko_jax.models.mixers.recurrent.absent import NoMixer
from sakiko_jax.models.mixers.recurrent.matrix_memory import Mamba2
from sakiko_jax.models.spec import Experts, Spec
from sakiko_jax.models.weights import TensorNames

_TYPE_OF_LETTER = {"M": "linear_attention", "*": "full_attention", "-": "mlp", "E": "moe"}
# Copies of other keys, and settings of features that the model does not have.
_NEVER_READ = (
    *("attention_head_dim", "num_query_groups", "rms_norm_eps", "norm_eps", "expand"),
    *("mamba_expand", "mamba_num_groups", "mamba_state_dim", "mamba_proj_bias", "mamba_dt_"),
    *("rope_theta", "partial_rotary_factor", "n_shared_experts", "moe_shared_expert_overlap"),
    *("time_step_", "chunk_size", "mamba_chunk_size", "rescale_prenorm_residual"),
)


def _nemotron_h(config: HFConfig) -> Spec:
    config.renamed(mamba_n_groups="n_groups", mamba_d_conv="conv_kernel")
    config.renamed(mamba_dt_limit="time_step_limit", mamba_conv_bias="use_conv_bias")
    config.renamed(layers_block_type="layer_types", num_local_experts="n_routed_experts")
    config.defaults(head_dim=128, num_key_value_heads=8)
    config.ignore(*_NEVER_READ, "num_hidden_layers")
    config.expect("mlp_hidden_act", "relu2")
    config.expect("mamba_hidden_act", "silu")
    config.expect("attention_bias", False)
    eps, bias = config.get("layer_norm_epsilon", 1e-5), config.get("use_bias", False)
    mlp_bias = config.get("mlp_bias", False)
    both = common.block(config, activation="relu2", rope=None, norm_eps=eps, mlp_bias=mlp_bias)
    mamba = Mamba2(
        heads=config.get("mamba_num_heads", 128),
        key_heads=config.get("n_groups", 8),
        key_size=config.get("ssm_state_size", 128),
        value_size=config.get("mamba_head_dim", 64),
        window=config.get("conv_kernel", 4),
        norm_eps=eps,
        step_limits=common.step_limits(config),
        bias=bias,
        kernel_bias=config.get("use_conv_bias", True),
    )
    mlp, expert_width = (
        common.replace(both, mixer=NoMixer()),
        config.get("moe_intermediate_size", 7688),
    )
    by_type = {
        "full_attention": common.replace(both, mlp_width=0),
        "linear_attention": common.replace(both, mixer=mamba, mlp_width=0, out_bias=bias),
        "mlp": mlp,
        "moe": common.replace(mlp, mlp_width=expert_width, experts=_experts(config)),
    }
    pattern = [_TYPE_OF_LETTER.get(x, x) for x in config.get("hybrid_override_pattern", "ME*-")]
    return common.stack(
        config, common.by_layer(config, config.get("layer_types", pattern), by_type)
    )


def _experts(config: HFConfig) -> Experts:
    config.expect("n_group", 1)
    config.expect("topk_group", 1)
    config.expect("moe_latent_size", None)
    return Experts(
        config.get("n_routed_experts", 8),
        config.get("num_experts_per_tok", 2),
        renormalise=config.get("norm_topk_prob", True),
        sigmoid_scale=config.get("routed_scaling_factor", 1.0),
        shared_width=config.get("moe_shared_expert_intermediate_size", 7688),
    )


_TOGETHER = "mixer.experts.up_proj", "mixer.experts.down_proj"
_TENSOR_NAMES: TensorNames = {
    **{name: f"mixer.{name}_proj" for name in "qkv"},
    **{n: (f"mixer.{n}_proj", f"mixer.shared_experts.{n}_proj") for n in ("up", "down")},
    **dict.fromkeys(("attn_norm", "mlp_norm"), "norm"),
    **readers.mamba("mixer"),
    **readers.experts("mixer.experts", together=_TOGETHER),
    "out": ("mixer.o_proj", "mixer.out_proj"),
    "router": "mixer.gate",
    "choice_bias": readers.bare("mixer.gate.e_score_correction_bias"),
    "embedding": "embeddings",
    "final_norm": "norm_f",
}

NEMOTRON_H = Family(_nemotron_h, _TENSOR_NAMES)
