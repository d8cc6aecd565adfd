"""The probe that picks which rows an edit fires on."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int
from ml_collections import FrozenConfigDict

from sakiko_jax import stats
from sakiko_jax.probes import Probe, fit_logistic
from sakiko_jax.stats.precision import ratio
from sakiko_jax.studies.repair.baseline import Baseline, Mask
from sakiko_jax.studies.repair.verdicts.terms import Channel

NOBODY = -1


@dataclasses.dataclass(frozen=True)
class Router:
    source: int
    probe: Probe
    threshold: float | None  # None: ungated, firing on every row predicted as the source.

    def probability(self, rows: Baseline) -> Float[np.ndarray, " rows"]:
        return self.probe.probability(rows.observed)

    def fires(self, rows: Baseline) -> Mask:
        return (rows.prediction == self.source) & (self.probability(rows) >= (self.threshold or 0))

    def ungated(self) -> "Router":
        return dataclasses.replace(self, threshold=None)


def fit(
    channel: Channel, train: Baseline, dev: Baseline, settings: FrozenConfigDict
) -> tuple[Router, dict[str, float | None]]:
    """The router, ungated if it fails on dev, and the figures that decided that."""
    probe = Probe(np.zeros(train.observed.shape[1]), np.zeros(()))
    if train.correct.any():
        used = train.cell(channel) | train.correct
        probe = fit_logistic(train.observed[used], train.cell(channel)[used], settings.c)
    router, errors = Router(channel[1], probe, None), dev.cell(channel)
    used = errors | dev.correct
    auc = stats.roc_auc(errors[used], router.probability(dev)[used])
    if auc is not None and auc >= settings.min_auc:
        for threshold in sorted(settings.thresholds):
            gated = dataclasses.replace(router, threshold=threshold)
            fired = gated.fires(dev)
            precision = ratio(errors[fired].sum(), fired.sum())
            if precision is not None and precision >= settings.min_precision:
                return gated, {"auc": auc, "threshold": threshold, "precision": precision}
    return router, {"auc": auc, "threshold": None, "precision": None}


def winners(routers: Sequence[Router], rows: Baseline, priority: str) -> Int[np.ndarray, " rows"]:
    """For each row, the one router that takes it, or `NOBODY`. Directions are never summed."""
    fired = np.array([router.fires(rows) for router in routers])
    claims = fired.astype(float)
    if priority == "probability":
        claims += fired * np.array([router.probability(rows) for router in routers])
    return np.where(fired.any(axis=0), claims.argmax(axis=0), NOBODY)
