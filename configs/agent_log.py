"""Repairs an agent from its log. This is what `sakiko repair` runs.

    sakiko repair requests.jsonl --workdir out/mine
    sakiko run agent_log --workdir out/mine --config.data.path=requests.jsonl   # the same

docs/agent-repair.md explains each step, and docs/data.md the file's format.
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.default_config("repair")
    config.data.splits = (0.4, 0.2, 0.4)
    # No system line is added, so the prompt that is audited is the one that the agent sends.
    config.readout.update(parser="actions", actions=(), system="")
    config.support.update(train_errors=15, dev_errors=5)
    config.sites.update(site="resid_post", inject_depth=20 / 27)
    config.router.update(c=0.03, thresholds=(0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98))
    config.direction.estimator = "trained"
    config.dose.grid = (0.75, 1.0)
    config.arms.random = 19
    config.contest.update(rivals=("prompt", "bias", "force"), scored_rows=16)
    config.side_effects.rows = 24
    config.licence.binding = "certified"
    return config
