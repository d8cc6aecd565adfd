"""The sealed protocol for meta-llama/Llama-3.1-8B-Instruct, on all 3,652 When2Call rows.

    sakiko run when2call_llama31_8b --workdir out/llama31_8b

It needs an accelerator, and has not been run. The channel is the largest with support.
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.default_config("repair")
    config.model.name = "meta-llama/Llama-3.1-8B-Instruct"
    config.model.dtype = "bfloat16"
    config.data.source = "when2call"
    return config
