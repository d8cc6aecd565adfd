"""Steering methods that can enter the contest. Each makes an edit from the same train rows.

The built-in ones use only what is public, so each is also an example of a method of your own.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from sakiko_jax import directions
from sakiko_jax.engine import capturing, gradients, training
from sakiko_jax.interventions import Edit, LowRank
from sakiko_jax.models.model import Model

_RANK = 4


class TrainRows(NamedTuple):
    """What a method may learn from, to get the model to take one action. None of it is from dev.

    Attributes:
      model: As `load` gives it.
      action: That the model too often fails to take, such as "request_for_info".
      point: The site and layer of the run's own edit.
      prompts: On which it should have taken the action and did not, as token ids.
      targets: For each of those, the start of a right reply.
      mistakes: For each of those, the start of the reply that it wrote.
      references: As many prompts, or fewer, on which it rightly takes the action. Perhaps none.
      training: The arguments with which the run's own vector is trained, for `train`.
    """

    model: Model
    action: str
    point: tuple[str, int]
    prompts: list[list[int]]
    targets: list[list[int]]
    mistakes: list[list[int]]
    references: list[list[int]]
    training: dict[str, Any]


Method = Callable[[TrainRows], Any]
"""Gives a direction `[D]`, an `Edit` or a list of them; or None to leave the action alone."""


def difference_of_means(rows: TrainRows) -> Any:
    """From the errors' mean activation at the last prompt token to the references'."""
    if not rows.references:
        return None
    captured = capturing.capture(rows.model, rows.references + rows.prompts, [rows.point])[
        rows.point
    ]
    return directions.difference_of_means(*np.split(captured, [len(rows.references)]))


def gradient(rows: TrainRows) -> Any:
    """The direction that most raises the right replies' log-probability over the mistakes'."""
    pairs, weights = [*zip(rows.targets, rows.mistakes, strict=True)], np.array([1.0, -1.0])
    by_row = gradients.gradient(
        rows.model, rows.prompts, pairs, weights, *rows.point, positions="reply"
    )
    differs = by_row.any(axis=1)
    return directions.mean_gradient(by_row[differs]) if differs.any() else None


def low_rank(rows: TrainRows) -> Edit:
    """A LoReFT edit of rank 4, trained for as many steps as the run's own vector."""
    site, layer = rows.point
    width, key = rows.model.spec.blocks[layer].width_at(site), jax.random.key(rows.training["seed"])
    start = Edit("low_rank", site, layer, LowRank.identity(key, _RANK, width), positions="reply")
    return training.train(rows.model, rows.prompts, rows.targets, start, **rows.training)


METHODS: dict[str, Method] = {
    "difference_of_means": difference_of_means,
    "gradient": gradient,
    "low_rank": low_rank,
}
