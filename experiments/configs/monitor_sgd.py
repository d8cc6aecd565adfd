"""The monitor on Schema-Guided Dialogue, with two more sources in training and a fourth held out.

python experiments/bfcl_as_log.py bfcl > bfcl_live.jsonl
sakiko run experiments/configs/monitor_sgd.py --workdir out/monitor --config.data.path=sgd/test \
    --config.extra.path=gpt-4o-airline.json,bfcl/BFCL_v4_multi_turn_miss_param.json \
    --config.tools.path=airline_tools.json --config.transfer.path=bfcl_live.jsonl
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.default_config("monitor")
    config.model.dtype = "float32"
    config.data.update(source="sgd", sample=300, splits=(0.4, 0.25, 0.35))
    config.extra.sample, config.transfer.sample = 8, 120
    config.sae.update(latents=512, k=32, steps=500)
    config.alerts.false_alarms = 0.1
    config.ablation.update(random=9, rows=30)
    config.replay.update(trajectories=300, max_tokens=12)
    return config
