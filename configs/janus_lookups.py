"""Janus's controlled study on the default model: 160 look-ups, of which the long chains are hard.

    sakiko run janus_lookups --workdir out/lookups

docs/results.md has the result.
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.default_config("slices")
    config.data.source = "lookups"
    config.columns.error = "error"
    return config
