"""The monitor on one tau-bench airline trajectory a task, then frozen on BFCL multi-turn.

sakiko run experiments/configs/monitor_tau_bench.py --workdir out/monitor \
    --config.data.path=gpt-4o-airline.json --config.tools.path=airline_tools.json \
    --config.transfer.path=bfcl/BFCL_v4_multi_turn_miss_param.json
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.default_config("monitor")
    config.model.dtype = "bfloat16"
    config.data.per_group = 1
    config.transfer.sample = 20
    config.sae.update(latents=512, k=32, steps=500)
    config.ablation.rows = 0
    config.replay.update(trajectories=2, max_tokens=16)
    return config
