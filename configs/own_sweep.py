"""Your direction at every layer and nine strengths, beside 59 random directions.

    sakiko run own_sweep --workdir out/sweep --config.data.path=requests.jsonl \
        --config.direction.path=mine.safetensors

Add --dry-run first: on a CPU, a sweep of this size takes days.
"""

from ml_collections import ConfigDict

import sakiko_jax as sj


def get_config() -> ConfigDict:
    return sj.default_config("sweep")
