"""A channel's gate and its threshold."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from ml_collections import FrozenConfigDict

from sakiko_jax.stats.precision import ratio
from sakiko_jax.studies.repair import gates
from sakiko_jax.studies.repair.paper.baseline import Baseline, Mask
from sakiko_jax.studies.repair.paper.choices import RouterOnDev
from sakiko_jax.studies.repair.presets import PAPER
from sakiko_jax.studies.repair.verdicts.terms import Channel


class Route(NamedTuple):
    """Decides which rows get a channel's edit.

    Attributes:
      gate: Fitted on train.
      threshold: Chosen on dev. At 0 it is *ungated*, and fires wherever the model takes the source.
    """

    gate: gates.Gate
    threshold: float = 0.0

    def confidence(self, rows: Baseline) -> Float[np.ndarray, " rows"]:
        """The gate's, on each row."""
        return self.gate.confidence(rows.observed, rows.prediction)

    def fires(self, rows: Baseline) -> Mask:
        """Which rows it would edit if there were no other route."""
        return self.confidence(rows) >= self.threshold


def fit(
    channel: Channel, train: Baseline, dev: Baseline, settings: FrozenConfigDict
) -> tuple[Route, RouterOnDev]:
    """Fits a gate, and gives it the lowest threshold at which it is precise enough.

    Args:
      channel: Whose errors it is to catch.
      train: To fit on.
      dev: To choose the threshold on.
      settings: The config's `router` section.

    Returns:
      The route, which is ungated if it fails on dev, and the figures that decided that.
    """
    labelled = gates.Labelled(train.observed, train.gold, train.prediction)
    gate, errors = PAPER.gate.fit(labelled, gates.Errors(*channel), settings), dev.cell(channel)
    auc = gates.auc_where_open(Route(gate).confidence(dev), errors, dev.correct)
    # With no correct row to fire on there is no AUC, and precision alone decides.
    if auc is None or auc >= settings.min_auc:
        for threshold in sorted(settings.thresholds):
            route = Route(gate, threshold)
            fired = route.fires(dev)
            precision = ratio(errors[fired].sum(), fired.sum())
            if precision is not None and precision >= settings.min_precision:
                return route, {"auc": auc, "threshold": threshold, "precision": precision}
    return Route(gate), {"auc": auc, "threshold": None, "precision": None}


def winners(routes: list[Route], rows: Baseline, priority: str) -> Int[np.ndarray, " rows"]:
    """The index of the route that takes each row, or `gates.NO_GATE`.

    Args:
      routes: In the order of their channels.
      rows: To route.
      priority: As in `gates.winners`.
    """
    confidence = np.stack([route.confidence(rows) for route in routes], axis=1)
    return gates.winners(confidence, [route.threshold for route in routes], priority)
