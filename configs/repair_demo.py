"""Repairs the default model on generated requests. It needs nothing but the model.

    sakiko repair --demo --workdir out/demo
    sakiko run repair_demo --workdir out/demo   # the same

To finish in minutes on a CPU, it tries one dose, one prompt line and only strict thresholds. Most
of its rows go to the test, where they are needed to bound the harm. docs/results.md has figures.
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.load_config("agent_log")
    config.data.update(source="demo", splits=(0.3, 0.12, 0.58))
    config.router.thresholds = (0.8, 0.9, 0.95)
    config.dose.grid = (1.0,)
    config.contest.update(default_lines=1, scored_rows=8)
    config.side_effects.rows = 12
    return config
