"""The monitor paper's setting for gemma-3-27b-it. It has not been run.

    sakiko run monitor_gemma3_27b --workdir out/monitor --config.data.path=nemotron.jsonl \
        --config.transfer.path=bfcl/BFCL_v4_multi_turn_miss_param.json

Download the Gemma Scope 2 residual SAEs first, and point sae.path at each layer's folder.
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.default_config("monitor")
    config.model.name = "google/gemma-3-27b-it"
    config.features.update(layers=(16, 31, 40, 53), keep=2000)
    config.sae.path = "saes/layer_{layer}"
    return config
