"""LFM2: gated short convolutions between layers of attention."""

from sakiko_jax.models.families import common, readers
from sakiko_jax.models.families.common import Family
from sakiko_jax.models.hf_config import HFConfig
from sakiko_jax.models.mixers.recurrent.convolution import ShortConvolution
from sakiko_jax.models.spec import Spec
from sakiko_jax.models.weights import TensorNames


def _lfm2(config: HFConfig) -> Spec:
    config.defaults(rope_theta=1e6, tie_word_embeddings=True, num_key_value_heads=8)
    config.renamed(tie_embedding="tie_word_embeddings", block_ff_dim="intermediate_size")
    config.expect("block_use_swiglu", True)
    config.expect("use_pos_enc", True)
    # Copies of other keys, which transformers never reads.
    config.ignore("block_dim", "block_norm_eps", "conv_dim", "num_heads", "theta")
    attention = common.block(
        config, qk_norm=True, mlp_width=_mlp_width(config), norm_eps=config.get("norm_eps", 1e-5)
    )
    bias = config.get("conv_bias", False)
    convolution = ShortConvolution(attention.width, config.get("conv_L_cache", 3), bias)
    by_type = {
        "conv": common.replace(attention, mixer=convolution, out_bias=bias),
        "full_attention": attention,
    }
    attending = config.get("full_attn_idxs", common.layers(config))
    implied = [list(by_type)[i in attending] for i in common.layers(config)]
    return common.stack(config, common.by_layer(config, implied, by_type))


def _mlp_width(config: HFConfig) -> int:
    config.defaults(block_ffn_dim_multiplier=1.0)
    width, step = config.get("intermediate_size"), config.get("block_multiple_of", 256)
    multiplier = config.get("block_ffn_dim_multiplier", None)
    if not config.get("block_auto_adjust_ff_dim", True):
        return width
    width = 2 * width // 3
    return width if multiplier is None else step * -(-int(multiplier * width) // step)


_TENSOR_NAMES: TensorNames = {
    **common.TENSOR_NAMES,
    **dict.fromkeys(("write_gate", "read_gate", "convolved"), "conv.in_proj"),
    "kernel": readers.kernel("conv.conv"),
    "out": ("self_attn.out_proj", "conv.out_proj"),
    "q_norm": "self_attn.q_layernorm",
    "k_norm": "self_attn.k_layernorm",
    "attn_norm": "operator_norm",
    "mlp_norm": "ffn_norm",
    "gate": "feed_forward.w1",
    "up": "feed_forward.w3",
    "down": "feed_forward.w2",
    "final_norm": "embedding_norm",
}

LFM2 = Family(_lfm2, _TENSOR_NAMES)
