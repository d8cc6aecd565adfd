"""A small dial for the default model on generated queries. It needs nothing but the model.

    sakiko run propensity_demo --workdir out/dial

Every count is cut down to suit a laptop, so its intervals are wide.
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.default_config("propensity")
    config.data.update(source="demo", sample=64, splits=(0.625, 0.1875, 0.1875))
    config.dial.update(layers=(17, 20, 23), strengths=(-1.0, -0.5, 0.5, 1.0), random=2, pool=0.2)
    config.generation.update(max_tokens=40, random=1, alone=False)
    config.held_out.queries = 8
    config.agent.update(rows=6, strengths=(1.0,), turns=2)
    return config
