"""A dial for the tool-call rate on your own queries, solved for a rate of 30%.

    sakiko run own_dial --workdir out/dial --config.data.path=queries.jsonl \
        --config.tools.path=tools.json

docs/propensity.md gives the files' formats.
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    return sj.default_config("propensity")
