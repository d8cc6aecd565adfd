"""An exploratory audit of the default model on 300 of When2Call's 3,652 rows, sized for a CPU.

    sakiko run when2call_exploratory --workdir out/when2call \\
        --config.data.path=when2call_test_llm_judge.jsonl

So few rows cannot meet the support rule, so the plan goes on past failed gates and can never be
admitted. To save time the direction is a difference of means, which needs no backward pass, and the
test split is small, since each row that fires goes through 65 arms.
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.default_config("repair")
    config.data.source = "when2call"
    config.data.splits = (0.62, 0.3, 0.08)
    config.readout.call_syntax = "native"
    config.channels.primary = "cannot_answer:tool_call"
    config.direction.estimator = "difference_of_means"
    config.go_on_past_gates = True
    return config
