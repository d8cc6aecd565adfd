"""Backtrace on 40 logic tasks and 40 of MATH-500, with short replies.

sakiko run experiments/configs/backtrace_short.py --workdir out/backtrace \
    --config.math.path=math500.jsonl
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.load_config("backtrace_demo")
    config.model.dtype = "bfloat16"
    config.logic.tasks = config.math.tasks = 40
    return config
