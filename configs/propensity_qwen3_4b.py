"""The tool-call paper's setting for Qwen3-4B. It has not been run.

    sakiko run propensity_qwen3_4b --workdir out/dial --config.popqa.path=popQA.tsv \
        --config.gsm8k.path=test.jsonl --config.bbh.path=bbh --config.corpus.path=wikipedia.jsonl
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.load_config("own_dial")
    config.model.name = "Qwen/Qwen3-4B"
    config.data.sample = 1300
    config.dial.strengths = (-4.0, -3.0, -2.0, -1.0, -0.5, 0.5, 1.0, 2.0, 3.0, 4.0)
    return config
