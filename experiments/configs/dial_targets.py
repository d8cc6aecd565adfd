"""Requested call rates, on 1,000 queries that dial_popqa_gsm8k.py never sees.

python experiments/unused_queries.py popqa_longtail.jsonl test.jsonl > unused.jsonl
sakiko run experiments/configs/dial_targets.py --workdir out/targets --config.data.path=unused.jsonl
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.default_config("propensity")
    config.model.dtype = "bfloat16"
    # The rates of 600 and of 400 queries differ by a standard error of at most 0.033.
    config.data.update(sample=1000, splits=(0.5, 0.1, 0.4))
    # The layer is the one that dial_popqa_gsm8k.py chooses. That run has the controls too.
    config.dial.update(layers=(17,), map_rows=24, random=0, targets=(0.3, 0.7))
    config.dial.strengths = (-2.0, -1.0, 1.0)
    config.generation.update(max_tokens=80, random=0, alone=False)
    config.held_out.queries = 0
    config.agent.rows = 0
    return config
