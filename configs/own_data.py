"""An audit of your own labelled requests, at the paper's thresholds.

    sakiko run own_data --workdir out/mine --config.data.path=requests.jsonl

docs/data.md gives the file's format.
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.default_config("repair")
    config.data.splits = (0.4, 0.3, 0.3)
    config.readout.actions = ()  # Those in the file.
    return config
