"""The estimators that `direction.estimator` can name. Each makes a vector from train rows.

To add one, write a function of one kind of evidence (`Contrast`, `Gradients` or `Targets`), and
give it a line in `ESTIMATORS`. docs/architecture.md has an example.
"""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Array, Bool, Float
from ml_collections import FrozenConfigDict

from sakiko_jax import directions
from sakiko_jax.interventions import Edit

if TYPE_CHECKING:  # `adjudicate` reads the table, and must not wait for the model code.
    from sakiko_jax.backends.ported import PortedModel

Vector = Float[Array | np.ndarray, " D"]
Evidence = TypeVar("Evidence")


class Contrast(NamedTuple):
    """Unedited activations at the point of the edit, and two sets of rows to tell apart.

    Attributes:
      values: Of the last prompt token of every train row, `[rows, D]`.
      references: The rows to point towards: those on which the model rightly takes the gold action,
        or those that `direction.transition` names. There is at least one.
      errors: The rows of the channel that is to be repaired. There is at least one.
      settings: The config's `direction` section.
    """

    values: Float[np.ndarray, "rows D"]
    references: Bool[np.ndarray, " rows"]
    errors: Bool[np.ndarray, " rows"]
    settings: FrozenConfigDict = FrozenConfigDict()


class Gradients(NamedTuple):
    """How each train error's margin responds to a vector added at the point of the edit.

    Attributes:
      values: The gradients of the gold candidate's score less the source's, `[errors, D]`.
      settings: The config's `direction` section.
    """

    values: Float[np.ndarray, "errors D"]
    settings: FrozenConfigDict = FrozenConfigDict()


class Targets(NamedTuple):
    """The replies that the model should have written on one action's train errors.

    Attributes:
      model: To train through.
      prompts: Token ids for each row.
      replies: The start of each row's right reply, as token ids.
      edit: Where the vector acts. Its direction is zero.
      settings: The config's `training` section.
      seed: Of the order of the rows.
      progress: To be called with each finished share of the work.
    """

    model: "PortedModel"
    prompts: list[list[int]]
    replies: list[list[int]]
    edit: Edit
    settings: FrozenConfigDict
    seed: int
    progress: Callable[[float], None]


@dataclasses.dataclass(frozen=True)
class Estimator(Generic[Evidence]):
    """One way to make a vector.

    Attributes:
      evidence: What it is fitted on. That also decides the preset which runs it.
      fit: From the evidence to a vector, `[D]`. Its length counts only if it is fitted on
        `Targets`. Otherwise it is made a unit vector, so that every arm adds the same length.
      keys: Those of the config's `direction` section that are its own. Setting one for another
        estimator is an error.
    """

    evidence: type[Evidence]
    fit: Callable[[Evidence], Vector]
    keys: tuple[str, ...] = ()


def _gradient(gradients: Gradients) -> Vector:
    return directions.mean_gradient(gradients.values)


def _difference_of_means(rows: Contrast) -> Vector:
    return directions.difference_of_means(rows.values[rows.references], rows.values[rows.errors])


def _principal_component(rows: Contrast) -> Vector:
    return directions.principal_component(rows.values[rows.references], rows.values[rows.errors])


def _class_mean(rows: Contrast) -> Vector:
    return directions.difference_of_means(rows.values[rows.references], rows.values)


def token_weights(replies: list[list[int]], settings: FrozenConfigDict) -> list[list[float]]:
    """For training towards some `replies`, by the `settings` of a config's `training` section."""
    # The first token is where the action is chosen. The rest keep the reply well made.
    return [[settings.first_token_weight] + [1.0] * (len(ids) - 1) for ids in replies]


def _trained(targets: Targets) -> Vector:
    settings = targets.settings
    fitted = targets.model.train(
        targets.prompts,
        targets.replies,
        targets.edit,
        steps=settings.steps,
        batch_size=settings.batch_size,
        weights=token_weights(targets.replies, settings),
        seed=targets.seed,
        progress=targets.progress,
    )
    return np.asarray(fitted.direction)


ESTIMATORS: dict[str, Estimator[Any]] = {
    "gradient": Estimator(Gradients, _gradient),
    "difference_of_means": Estimator(Contrast, _difference_of_means),
    "principal_component": Estimator(Contrast, _principal_component),
    "class_mean": Estimator(Contrast, _class_mean, keys=("transition",)),
    "trained": Estimator(Targets, _trained),
}
