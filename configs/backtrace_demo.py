"""Backtrace for the default model on a few logic tasks. It needs nothing but the model.

    sakiko run backtrace_demo --workdir out/backtrace

Replies are kept short to suit a laptop.
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.default_config("backtrace")
    config.logic.update(tasks=12, depths=(2, 4))
    config.agent.update(system="Reply in one short line.", max_tokens=48, short_tokens=16)
    return config
