"""A sealed audit of the default model on BFCL's live questions: call a tool, or not?

Run it with `sakiko run bfcl --workdir out/bfcl`.

A reply with no call can open in any way, so decisions are read from generated replies.
It has not been run.
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.default_config("repair")
    config.data.source = "bfcl"
    config.data.splits = (0.4, 0.3, 0.3)
    config.data.max_tokens = 16_384
    config.readout.actions = ("tool_call", "no_call", "unparsed")
    config.readout.parser = "calls"
    config.direction.estimator = "difference_of_means"
    return config
