"""A small monitor for the default model on generated logs. It needs nothing but the model.

    sakiko run monitor_demo --workdir out/monitor

The conversations are templated, so the probes have an easier job than on real logs.
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.default_config("monitor")
    config.data.update(source="demo", splits=(0.4, 0.3, 0.3))
    config.sae.update(latents=256, k=16, steps=500)
    config.ablation.update(random=4, rows=30)
    config.replay.max_tokens = 12
    config.alerts.false_alarms = 0.1
    return config
