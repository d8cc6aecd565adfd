"""A whole audit of the default model on a generated task. It needs nothing but the model.

    sakiko run quickstart --workdir out/quickstart

It takes 4 to 8 minutes on two cores. To fit that, support asks for 15 errors in train and 15 in
dev, where the paper asks for 60 and 30. It asks for no references, since the model never requests
information unprompted and a gradient needs none. The verdict is ADMIT under the paper's licence
and DECLINE under the strict one; docs/results.md has the figures.
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.default_config("repair")
    config.data.source = "toolbox"
    config.data.splits = (0.25, 0.25, 0.5)
    config.go_on_past_gates = True
    config.support.update(train_errors=15, dev_errors=15, train_references=0, dev_references=0)
    return config
