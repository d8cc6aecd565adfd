"""An audit of the default model on ACEBench, with decisions read from generated replies.

Run it with `sakiko run acebench --workdir out/acebench`.

Three of its actions have 50 rows each, so at the paper's support rule it stops in development,
with the baseline's confusion matrix.
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.default_config("repair")
    config.data.source = "acebench"
    config.readout.actions = (
        "tool_call",
        "ask_user",
        "flag_param_error",
        "cannot_comply",
        "unparsed",
    )
    config.readout.parser = "acebench"
    config.direction.estimator = "difference_of_means"
    return config
