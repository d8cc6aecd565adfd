"""The dial on 400 queries, most of them about places of any size, cut down to suit two cores.

python experiments/place_questions.py popqa_longtail.jsonl gsm8k_test.jsonl > queries.jsonl
sakiko run experiments/configs/dial_places.py --workdir out/dial --config.data.path=queries.jsonl
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.default_config("propensity")
    config.model.dtype = "float32"
    config.data.splits = (0.3, 0.15, 0.55)
    config.corpus.from_answers = True
    config.dial.update(layers=(14, 17, 20), map_rows=24, random=3, targets=(0.3,), clamps=3)
    # On dev, the call rate goes from 0.05 to 1 between the first and the last.
    config.dial.strengths = (-0.5, -0.25, 0.125, 0.25, 0.5)
    config.generation.update(max_tokens=48, random=1, alone=False)
    config.agent.update(rows=32, strengths=(-0.5, 0.5), turns=2)
    return config
