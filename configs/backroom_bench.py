"""The Backtrace paper's full setting: 300 logic tasks and 283 of MATH-500. It has not been run.

sakiko run backroom_bench --workdir out/backroom --config.math.path=math500.jsonl
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.default_config("backtrace")
    config.logic.tasks = 300
    config.math.path = "math500.jsonl"
    return config
