"""Does your skill change the answers to your tasks?

    sakiko run own_skill --workdir out/skill --config.data.path=tasks.jsonl \
        --config.skill.path=skills/mine

docs/backtrace.md gives the formats, and how to use an endpoint.
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    return sj.default_config("backtrace")
