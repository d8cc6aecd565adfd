"""The dose, the comparator's shift and the zero arm's tolerance, from dev rows."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from ml_collections import FrozenConfigDict

from sakiko_jax import stats
from sakiko_jax.engine.scoring import Point
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.repair.baseline import Baseline, Mask, added
from sakiko_jax.studies.repair.verdicts.terms import Channel, rules_of

_CONDITIONS = ("gain", "gain_interval", "hit", "hit_interval", "collateral", "collateral_interval")


def with_ties_held(
    prediction: Int[np.ndarray, "... rows"], rows: Baseline, ties: Mask
) -> Int[np.ndarray, "... rows"]:
    """A numerical tie keeps its baseline decision, except that a break counts."""
    return np.where(ties & ~rows.correct, rows.prediction, prediction)


def choose(
    channel: Channel,
    dev: Baseline,
    fired: Mask,
    point: Point,
    direction: Float[np.ndarray, " D"],
    scale: float,
    config: FrozenConfigDict,
    checkpointed: Checkpointed,
) -> dict[str, Any]:
    """The smallest dose that passes or, with `dose_passed` false, the one with most gain."""
    grid = sorted(set(config.dose.grid))
    strengths = np.array([0, *grid], np.float32) * np.float32(scale)
    scores = np.repeat(dev.scores[None], len(strengths), axis=0)
    if fired.any():
        arms = [(direction, strength) for strength in strengths]
        scores[:, fired] = added("Dose", dev.encoded(fired), point, arms, config, checkpointed)
    ties = scores[0].argmax(axis=-1) != dev.prediction
    curve = []
    for dose, decided in zip(grid, with_ties_held(scores[1:].argmax(-1), dev, ties), strict=True):
        counts = stats.count(dev.gold, dev.prediction, decided, channel, fired)
        judgement = stats.judge(counts, rules=rules_of(config))
        failed = ["exits"] * (counts.exits < config.dose.min_exits)
        failed += [name for name in judgement.paper.failed if name in _CONDITIONS]
        estimates = {name: rate._asdict() for name, rate in judgement.rates._asdict().items()}
        curve.append({"dose": dose, "counts": counts._asdict(), "failed": failed} | estimates)
    passing = [i for i, step in enumerate(curve) if not step["failed"]]
    leads = [stats.Counts(**step["counts"]).lead for step in curve]
    chosen = passing[0] if passing else leads.index(max(leads))
    change = (scores[1 + chosen] - dev.scores)[fired & dev.cell(channel)]
    margins = change[:, channel[0]] - change[:, channel[1]]
    found = {
        "dose": grid[chosen],
        "dose_passed": bool(passing),
        "budget": float(strengths[1 + chosen]),
        "margin_shift": float(np.median(margins)) if len(margins) else 0.0,
        "zero_tolerance": _tolerance(
            scores[0] - dev.scores, config, checkpointed.model.identity.dtype
        ),
        "dose_curve": curve,
    }
    # Generated decisions have no scores: there is no margin, and any change fails the zero arm.
    return found | ({"margin_shift": None, "zero_tolerance": 0.0} if config.readout.parser else {})


def _tolerance(drift: Float[np.ndarray, "rows K"], config: FrozenConfigDict, dtype: str) -> float:
    # Dev may happen to show no drift at all, so the dtype's own rounding is a floor too.
    noise = max(float(np.abs(drift).max()), float(jnp.finfo(dtype).eps))
    return max(config.zero_arm.factor * noise, config.zero_arm.floor)
