"""Repairs the default model on generated requests. It needs nothing but the model.

sakiko repair --demo --workdir out/demo
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.load_config("agent_log")
    config.data.source = "demo"
    return config
