"""The monitor paper's setting for gpt-oss-20b. It has not been run.

    sakiko run monitor_gpt_oss_20b --workdir out/monitor --config.data.path=nemotron.jsonl \
        --config.transfer.path=bfcl/BFCL_v4_multi_turn_miss_param.json

Download andyrdt/saes-gpt-oss-20b first, and point sae.path at each layer's folder.
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.default_config("monitor")
    config.model.name = "openai/gpt-oss-20b"
    config.features.update(layers=(3, 7, 11, 15, 19, 23), keep=2000)
    config.sae.path = "saes/resid_post_layer_{layer}/trainer_0"
    config.readout.update(opener="<|channel|>commentary to=", direct="<|channel|>final")
    config.replay.max_tokens = 1024  # It reasons first.
    return config
