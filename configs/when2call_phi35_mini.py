"""The sealed protocol for microsoft/Phi-3.5-mini-instruct, on all 3,652 When2Call rows.

    sakiko run when2call_phi35_mini --workdir out/phi35_mini

It needs an accelerator, and has not been run. The channel is the largest with support.
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.default_config("repair")
    config.model.name = "microsoft/Phi-3.5-mini-instruct"
    config.model.dtype = "bfloat16"
    config.data.source = "when2call"
    return config
