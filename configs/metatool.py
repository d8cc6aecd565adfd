"""A sealed audit of the default model on MetaTool: does this query need a tool?

Run it with `sakiko run metatool --workdir out/metatool`.

Both opposite channels are steered. With two actions, no error can go to another wrong one.
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.default_config("repair")
    config.data.source = "metatool"
    config.data.splits = (0.7, 0.15, 0.15)
    config.readout.actions = ("tool", "no_tool")
    config.readout.candidates = {"tool": "Yes", "no_tool": "No"}
    config.channels.steered = 2
    return config
