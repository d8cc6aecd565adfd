"""Gates: linear probes of a prompt's last token that decide which rows an edit fires on."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from typing_extensions import override

from sakiko_jax.probes import Probe, fit_logistic
from sakiko_jax.stats.ranking import roc_auc

NO_GATE = -1  # Stands for a gate's index, on a row that none fires on.
CLOSED = -1.0  # A gate's confidence on a row that it may not fire on, whatever the threshold.

_CERTAIN = 40.0  # A logit whose probability is 1.

Activations = Float[np.ndarray, "rows D"]
Actions = Shaped[np.ndarray, " rows"]
"""An action for each row. They are only compared, so they may be names or indices."""


class Errors(NamedTuple):
    """The errors that a gate is to catch.

    Attributes:
      gold: The action that those rows need.
      source: The action that the model takes instead; None for any.
    """

    gold: int | str
    source: int | str | None = None


class Labelled(NamedTuple):
    """The rows that a gate learns from.

    Attributes:
      activations: Of each prompt's last token, `[rows, D]`.
      gold: The right actions, `[rows]`.
      prediction: The unedited model's, `[rows]`.
    """

    activations: Activations
    gold: Actions
    prediction: Actions


@dataclasses.dataclass(frozen=True)
class Gate(abc.ABC):
    """A fitted gate. It fires where its `confidence` reaches a threshold, which is chosen on dev.

    Attributes:
      PROBES: The names of its probes, under which a seal stores their arrays.
      probes: By those names.
      errors: That it is to catch.
      settings: The config's `router` section.
    """

    PROBES: ClassVar[tuple[str, ...]]

    probes: Mapping[str, Probe]
    errors: Errors
    settings: Mapping[str, Any]

    @classmethod
    @abc.abstractmethod
    def fit(cls, train: Labelled, errors: Errors, settings: Mapping[str, Any]) -> Self:
        """Fits the probes by logistic regression.

        Args:
          train: Every train row.
          errors: To catch.
          settings: The config's `router` section.

        Returns:
          The gate.
        """

    @abc.abstractmethod
    def confidence(
        self, activations: Activations, prediction: Actions | None = None
    ) -> Float[np.ndarray, " rows"]:
        """For each row, its `probability` or else `CLOSED`.

        Args:
          activations: Of each prompt's last token, `[rows, D]`.
          prediction: The unedited model's actions, `[rows]`, where they are known beforehand.
        """

    def probability(self, activations: Activations) -> Float[np.ndarray, " rows"]:
        """What the first probe gives each of the `[rows, D]`."""
        return self.probes[self.PROBES[0]].probability(activations)


class Router(Gate):
    """The SAKIKO paper's gate: one probe that tells a channel's errors from correct decisions.

    It may fire only where the unedited model takes the channel's source, so it needs that decision.
    """

    PROBES = ("router",)

    @override
    @classmethod
    def fit(cls, train: Labelled, errors: Errors, settings: Mapping[str, Any]) -> Self:
        is_error = (train.gold == errors.gold) & (train.prediction == errors.source)
        is_correct = train.gold == train.prediction
        probe = Probe(np.zeros(train.activations.shape[1]), np.zeros(()))
        if is_correct.any():
            used = is_error | is_correct
            probe = fit_logistic(train.activations[used], is_error[used], settings["c"])
        return cls({"router": probe}, errors, settings)

    @override
    def confidence(
        self, activations: Activations, prediction: Actions | None = None
    ) -> Float[np.ndarray, " rows"]:
        return np.where(prediction == self.errors.source, self.probability(activations), CLOSED)


class NeedAndMiss(Gate):
    """Two probes, which decide before the model has written anything.

    `need` gives the chance that the row needs the gold action. `miss` gives the chance that the
    unedited model takes another, and closes the gate below `router.min_miss`. So a row that the
    model would get right anyway keeps its own reply.
    """

    PROBES = ("need", "miss")

    @override
    @classmethod
    def fit(cls, train: Labelled, errors: Errors, settings: Mapping[str, Any]) -> Self:
        needed, missed = train.gold == errors.gold, train.prediction != errors.gold
        need = fit_logistic(train.activations, needed, settings["c"])
        # As if half of all rows needed it, so that one threshold suits common and rare actions.
        need = need._replace(bias=need.bias - np.log(needed.sum() / (~needed).sum()))
        miss = Probe(np.zeros_like(need.weight), np.asarray(_CERTAIN))
        if not missed.all():
            miss = fit_logistic(train.activations, missed, settings["c"])
        return cls({"need": need, "miss": miss}, errors, settings)

    @override
    def confidence(
        self, activations: Activations, prediction: Actions | None = None
    ) -> Float[np.ndarray, " rows"]:
        may_miss = self.probes["miss"].probability(activations) >= self.settings["min_miss"]
        return np.where(may_miss, self.probability(activations), CLOSED)


GATES: dict[str, type[Gate]] = {"router": Router, "need_and_miss": NeedAndMiss}


def auc_where_open(
    confidence: Float[np.ndarray, " rows"],
    errors: Bool[np.ndarray, " rows"],
    others: Bool[np.ndarray, " rows"],
) -> float | None:
    """A gate's area under the ROC curve, over the rows on which it can fire.

    The rest would flatter it: a router that only knew the model's action would rank them last.

    Args:
      confidence: The gate's, `[rows]`.
      errors: The rows that it should fire on, `[rows]`.
      others: Those that it should leave alone, `[rows]`.

    Returns:
      The area; None unless it can fire on rows of both kinds.

    >>> errors = np.array([True, False, False])
    >>> auc_where_open(np.array([0.6, 0.7, CLOSED]), errors, ~errors)
    0.0
    """
    used = (errors | others) & (confidence != CLOSED)
    return roc_auc(errors[used], confidence[used])


def winners(
    confidence: Float[np.ndarray, "rows gates"],
    thresholds: Sequence[float] | float,
    priority: str,
) -> Int[np.ndarray, " rows"]:
    """Gives each row to one of the gates that fire on it, so that vectors are never summed.

    Args:
      confidence: Of each gate on each row, `[rows, gates]`.
      thresholds: One for each gate, or one for all.
      priority: "probability" prefers the most confident gate, and "order" the first.

    Returns:
      The index of each row's gate, or `NO_GATE`, `[rows]`.

    >>> confidence = np.array([[0.6, 0.9], [0.2, 0.7], [0.2, CLOSED]])
    >>> winners(confidence, 0.5, "order").tolist(), winners(confidence, 0.5, "probability").tolist()
    ([0, 1, -1], [1, 1, -1])
    """
    fires = confidence >= np.asarray(thresholds, confidence.dtype)
    claims = np.where(fires, confidence, CLOSED) if priority == "probability" else fires
    return np.where(fires.any(axis=1), claims.argmax(axis=1), NO_GATE)
