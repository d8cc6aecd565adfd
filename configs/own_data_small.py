"""A quick cross-fitted estimate on a few hundred of your own requests. It is exploratory.

    sakiko run own_data_small --workdir out/mine --config.data.path=requests.jsonl

To suit a CPU it has three doses and three random arms, and it always uses its router.
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    config = sj.load_config("own_data")
    config.data.folds = 4
    config.router.update(min_auc=0.0, min_precision=0.0, thresholds=(0.2,))
    config.dose.grid = (0.125, 0.5, 2.0)
    config.arms.update(random=3, controls=("score_shift",))
    return config
