"""Logs whose answers are open, such as numbers, and so are judged only as right or wrong.

Hardly two such errors share a gold answer and a wrong one, so a channel would hold a row or two.
"""

import dataclasses

import numpy as np

from sakiko_jax.data.evaluations.comparison import RIGHT, WRONG
from sakiko_jax.studies.repair.verdicts.log import Entries, Log

CHANNEL = f"{RIGHT}:{WRONG}"
NOTE = (
    f"Each answer is judged as {RIGHT} or {WRONG}, so the one channel holds every error. "
    "--answers actions gives each answer a channel of its own."
)

_FEW_ACTIONS = 10


def look_open(log: Log) -> bool:
    """Whether the answers are too many for their rows, and most errors have a channel each."""
    real = log.real
    answers = len(np.unique([real.gold, real.baseline]))
    cells = (real.gold * len(log.actions) + real.baseline)[real.gold != real.baseline]
    are_many = answers > max(_FEW_ACTIONS, 2 * len(real.gold) ** 0.5)
    return bool(are_many and 2 * len(np.unique(cells)) > len(cells))


def as_right_or_wrong(log: Log) -> Log:
    """The log with two actions, in which gold is always the first."""

    def marked(entries: Entries) -> Entries:
        return entries._replace(
            gold=np.zeros_like(entries.gold),
            baseline=(entries.baseline != entries.gold).astype(int),
            prediction=(entries.prediction != entries.gold).astype(int),
        )

    return dataclasses.replace(
        log, actions=[RIGHT, WRONG], entries=marked(log.entries), real=marked(log.real)
    )
