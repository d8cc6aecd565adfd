"""A monitor trained on your agent's logs, with autoencoders trained on them too.

    sakiko run own_monitor --workdir out/monitor --config.data.path=logs.jsonl

docs/monitor.md gives the formats.
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    return sj.default_config("monitor")
