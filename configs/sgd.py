"""Repairs the default model on Schema-Guided Dialogue: should it call a tool, or ask first?

sakiko run sgd --workdir out/sgd
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.load_config("agent_log")
    config.data.update(source="sgd", sample=1300)
    return config
