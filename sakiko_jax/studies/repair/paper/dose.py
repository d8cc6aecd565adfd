"""The dose, the comparator's shift and the zero arm's tolerance, from dev rows."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from ml_collections import FrozenConfigDict

from sakiko_jax import stats
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.repair.paper.baseline import Baseline, Mask, scores_with
from sakiko_jax.studies.repair.paper.choices import DoseChoice, DoseOnDev
from sakiko_jax.studies.repair.paper.inputs import PaperInputs
from sakiko_jax.studies.repair.verdicts.result import counts_fields, rates_fields
from sakiko_jax.studies.repair.verdicts.terms import Channel, rules_of

_CONDITIONS = ("gain", "gain_interval", "hit", "hit_interval", "collateral", "collateral_interval")


def with_ties_held(
    prediction: Int[np.ndarray, "... rows"], rows: Baseline, ties: Mask
) -> Int[np.ndarray, "... rows"]:
    """Gives an edit no credit for an error that rounding alone can change. A break still counts.

    Args:
      prediction: The decisions under an edit, `[..., rows]`.
      rows: Their baseline.
      ties: The rows whose decision changes even at a dose of zero, `[rows]`.

    Returns:
      `prediction`, with each tied error put back to its baseline decision.
    """
    return np.where(ties & ~rows.correct, rows.prediction, prediction)


def choose(
    channel: Channel,
    dev: Baseline,
    fired: Mask,
    direction: Float[np.ndarray, " D"],
    scale: float,
    inputs: PaperInputs,
    checkpointed: Checkpointed,
) -> DoseChoice:
    """Tries every dose of the grid on dev.

    Args:
      channel: To repair.
      dev: The baseline of the dev rows.
      fired: Those that the gate fires on, `[rows]`.
      direction: The real one, `[D]`.
      scale: The length of the added vector at a dose of 1.
      inputs: For the grid and the conditions.
      checkpointed: The model, and where its work is kept.

    Returns:
      The smallest dose that passes or, with `dose_passed` false, the one with most gain.
    """
    config, grid = inputs.config, sorted(set(inputs.config.dose.grid))
    strengths = np.array([0, *grid], np.float32) * np.float32(scale)
    scores = np.repeat(dev.scores[None], len(strengths), axis=0)
    if fired.any():
        rows, additions = dev.where(fired).examples, [(direction, x) for x in strengths]
        points = inputs.injected_at
        scores[:, fired] = scores_with("Dose", rows, points, additions, inputs, checkpointed)
    at_zero, at_doses = scores[0], scores[1:]
    ties = at_zero.argmax(axis=-1) != dev.prediction
    counts = [
        stats.count(dev.gold, dev.prediction, decided, channel, fired)
        for decided in with_ties_held(at_doses.argmax(axis=-1), dev, ties)
    ]
    curve = [_judged(dose, counted, config) for dose, counted in zip(grid, counts, strict=True)]
    passing = [i for i, tried in enumerate(curve) if not tried["failed"]]
    chosen = passing[0] if passing else int(np.argmax([counted.lead for counted in counts]))
    # Generated decisions have no margin, and any change of one fails the zero arm.
    margin_shift, tolerance = None, 0.0
    if inputs.readout.IS_CONTINUOUS:
        change = (at_doses[chosen] - dev.scores)[fired & dev.cell(channel)]
        margins = change[:, channel[0]] - change[:, channel[1]]
        margin_shift = float(np.median(margins)) if len(margins) else 0.0
        tolerance = _tolerance(at_zero - dev.scores, config, inputs.model.identity.dtype)
    return {
        "scale": scale,
        "dose": grid[chosen],
        "dose_passed": bool(passing),
        "budget": float(strengths[1 + chosen]),
        "margin_shift": margin_shift,
        "zero_tolerance": tolerance,
        "dose_curve": curve,
    }


def _judged(dose: float, counts: stats.Counts, config: FrozenConfigDict) -> DoseOnDev:
    judgement = stats.judge(counts, rules=rules_of(config))
    failed = ["exits"] if counts.exits < config.dose.min_exits else []
    failed += [name for name in judgement.paper.failed if name in _CONDITIONS]
    return {
        **rates_fields(judgement.rates),
        "dose": dose,
        "counts": counts_fields(counts),
        "failed": failed,
    }


def _tolerance(drift: Float[np.ndarray, "rows K"], config: FrozenConfigDict, dtype: str) -> float:
    # Dev may happen to show no drift at all, so the dtype's own rounding is a floor too.
    noise = max(float(np.abs(drift).max()), float(jnp.finfo(dtype).eps))
    return max(config.zero_arm.factor * noise, config.zero_arm.floor)
