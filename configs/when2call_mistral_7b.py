"""The sealed protocol for mistralai/Mistral-7B-Instruct-v0.3, on all 3,652 When2Call rows.

    sakiko run when2call_mistral_7b --workdir out/mistral_7b

It needs an accelerator, and has not been run. The channel is the largest with support.
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.default_config("repair")
    config.model.name = "mistralai/Mistral-7B-Instruct-v0.3"
    config.model.dtype = "bfloat16"
    config.data.source = "when2call"
    return config
