"""OLMo 3: norms after each branch and none before, and local layers between global ones."""

from sakiko_jax.models import rope
from sakiko_jax.models.families import common, gemma
from sakiko_jax.models.families.common import Family
from sakiko_jax.models.hf_config import HFConfig
from sakiko_jax.models.spec import Spec


def _olmo3(config: HFConfig) -> Spec:
    config.defaults(rms_norm_eps=1e-5, sliding_window=4096)
    block = common.block(
        config,
        rope=None,
        qk_norm=True,
        norm_across_heads=True,
        pre_norms=False,
        post_norms=True,
        **common.biases(config),
    )
    # In transformers 4's spelling, the scaling is of the global layers alone.
    plain, by_kind = (
        {"rope_theta": config.get("rope_theta", 5e5)},
        config.get("rope_parameters", {}),
    )
    scalings = {"full_attention": config.get("rope_scaling", {}), "sliding_attention": {}}
    size = common.head_dim(config)
    full, local = (
        common.replace(block, rope=rope.build(size, plain | by_kind.get(kind, {}) | scaling))
        for kind, scaling in scalings.items()
    )
    is_sliding = common.sliding_layers(config, [(i + 1) % 4 > 0 for i in common.layers(config)])
    local = common.windowed(config, local)
    return common.stack(config, [local if sliding else full for sliding in is_sliding])


OLMO3 = Family(_olmo3, gemma.TENSOR_NAMES)
