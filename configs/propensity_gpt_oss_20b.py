"""The tool-call paper's setting for gpt-oss-20b. It has not been run.

    sakiko run propensity_gpt_oss_20b --workdir out/dial --config.popqa.path=popQA.tsv \
        --config.gsm8k.path=test.jsonl --config.bbh.path=bbh --config.corpus.path=wikipedia.jsonl
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.load_config("own_dial")
    config.model.name = "openai/gpt-oss-20b"
    config.data.sample = 1300
    config.dial.strengths = (-4.0, -3.0, -2.0, -1.0, -0.5, 0.5, 1.0, 2.0, 3.0, 4.0)
    # Every reply opens with a channel, so the readout sets the two routes against each other.
    config.readout.opener = "<|channel|>commentary to="
    config.readout.direct = "<|channel|>final"
    config.generation.max_tokens = 1024  # It reasons first.
    return config
