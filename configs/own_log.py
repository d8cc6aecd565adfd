"""Terms to freeze before you collect a log of decisions.

sakiko freeze own_log --workdir out/terms --config.channels.primary=cannot_answer:tool_call
sakiko adjudicate log.csv --plan out/terms
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.default_config("repair")
    config.data.source = "log"
    return config
