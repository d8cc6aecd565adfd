"""The dial on 280 PopQA and 280 GSM8K queries, cut down to suit two cores.

sakiko run experiments/configs/dial_popqa_gsm8k.py --workdir out/dial \
    --config.popqa.path=popqa_longtail.jsonl --config.gsm8k.path=test.jsonl
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.default_config("propensity")
    config.model.dtype = "bfloat16"
    # With 200 queries each, dev's rate and test's differ by a standard error of at most 0.05.
    config.data.update(sample=280, splits=(4 / 14, 5 / 14, 5 / 14))
    config.corpus.from_answers = True
    config.dial.update(layers=(11, 14, 17, 20, 23), map_rows=24, random=3, targets=(0.3, 0.7))
    config.dial.strengths = (-3.0, -2.0, -1.0, 1.0, 2.0, 3.0)
    config.generation.update(max_tokens=80, random=1, alone=False)
    config.held_out.queries = 24
    config.agent.update(rows=32, strengths=(-1.0, 1.0), turns=2)
    return config
