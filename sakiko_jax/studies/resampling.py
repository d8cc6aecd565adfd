"""How a run's result resamples its rows."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.stats.means import Resampler

Resample = Callable[[Sequence[Any]], Resampler]
"""From each row's group to the draws of those rows."""


def resampling(folder: RunFolder, draws: int = 10_000) -> Resample:
    """Makes resamplers of so many `draws`, with the seed and result format of a `folder`."""
    seed, is_old = folder.plan()["config"]["seed"], folder.result_format() < 4
    return functools.partial(Resampler, seed=seed, draws=draws, allow_zero_width=is_old)
