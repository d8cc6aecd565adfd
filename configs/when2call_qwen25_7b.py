"""The sealed protocol for Qwen/Qwen2.5-7B-Instruct, on all 3,652 When2Call rows.

    sakiko run when2call_qwen25_7b --workdir out/qwen25_7b

It needs an accelerator, and has not been run. The channel is the largest with support.
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.default_config("repair")
    config.model.name = "Qwen/Qwen2.5-7B-Instruct"
    config.model.dtype = "bfloat16"
    config.data.source = "when2call"
    return config
