"""Janus on your own table, with its settings frozen.

sakiko run own_table --workdir out/table --config.data.path=t.csv --config.columns.error=wrong
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    return sj.default_config("slices")
