"""A whole audit of the default model on a generated task. It needs nothing but the model.

sakiko run quickstart --workdir out/quickstart
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.default_config("repair")
    config.data.source = "toolbox"
    config.data.splits = (0.4, 0.3, 0.3)
    config.go_on_past_gates = True
    config.support.train_errors = 30
    config.support.train_references = 10
    config.support.dev_errors = 20
    config.support.dev_references = 5
    return config
