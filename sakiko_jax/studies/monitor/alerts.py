"""The two alerts: their thresholds from dev rows, and how well they do on other rows.

"missed_call" fires when the model makes no call and a probe says that one is needed.
"unnecessary_call" fires when it makes one and the probe says that none is. A *false alarm* is an
alert on a turn where the model was right.
"""

import math
from typing import NotRequired, TypedDict

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from sakiko_jax.artifacts.monitor import ALERTS, MISSED_CALL, alert_fires
from sakiko_jax.stats.bootstrap import EstimateFields
from sakiko_jax.stats.classifiers import assess, auroc_lead
from sakiko_jax.studies.resampling import Resample


class Calibrated(TypedDict):
    """What is sealed of one alert.

    Attributes:
      right_turns: The dev turns on which it could have been a false alarm.
      thresholds: By probe, the probability of a tool beyond which it fires. Empty if there are too
        few such turns to promise the false-alarm rate, and then it never fires.
    """

    right_turns: int
    thresholds: dict[str, float]


class AlertRates(TypedDict):
    """One alert, when one probe raises it.

    Attributes:
      caught: The share of the model's errors of this kind on which it fires.
      false_alarms: The share of the right turns on which it fires.
      precision: The share of its alerts that are on errors.
      auroc: How well the probe ranks the errors against the right turns, at any threshold.
      sae_lead: For a baseline probe, the SAE probe's `auroc` less this one's.
    """

    caught: EstimateFields
    false_alarms: EstimateFields
    precision: EstimateFields
    auroc: EstimateFields
    sae_lead: NotRequired[EstimateFields]


class AlertScores(TypedDict):
    """One alert on one split.

    Attributes:
      errors: The turns on which it should fire.
      right_turns: Those on which the model acted alike, and was right.
      probes: By name; empty if the alert has no thresholds, or there is no such turn.
    """

    errors: int
    right_turns: int
    probes: dict[str, AlertRates]


def calibrate(
    dev: pd.DataFrame, p_tool: dict[str, Float[np.ndarray, " rows"]], false_alarms: float
) -> dict[str, Calibrated]:
    """Sets each alert's threshold for each probe.

    With n right turns, the threshold is the k-th most alarming of their probabilities, where
    k = floor(false_alarms * (n + 1)). A new right turn that is exchangeable with them lies beyond
    it with a chance of at most k / (n + 1).

    Args:
      dev: The rows, with `needed`, and `actual` where it is known.
      p_tool: By probe, the probability that each row needs a tool, `[rows]`.
      false_alarms: The rate to allow.

    Returns:
      By the alert's name.

    >>> dev = pd.DataFrame({"needed": [0] * 9, "actual": [0] * 9})
    >>> calibrate(dev, {"sae": np.arange(9) / 10}, false_alarms=0.2)["missed_call"]
    {'right_turns': 9, 'thresholds': {'sae': 0.7}}
    """
    calibrated: dict[str, Calibrated] = {}
    for alert in ALERTS:
        _, right = _errors_and_right_turns(alert, dev)
        k = min(math.floor(round(false_alarms * (right.sum() + 1), 9)), right.sum())
        place = -k if alert == MISSED_CALL else k - 1
        thresholds = {probe: float(np.sort(p[right])[place]) for probe, p in p_tool.items() if k}
        calibrated[alert] = {"right_turns": int(right.sum()), "thresholds": thresholds}
    return calibrated


def least_right_turns(false_alarms: float) -> int:
    """How many right turns `calibrate` needs to set a threshold for this rate.

    >>> least_right_turns(0.05)
    19
    """
    return math.ceil(round(1 / false_alarms, 9)) - 1


def score_alerts(
    records: pd.DataFrame, calibrated: dict[str, Calibrated], resample: Resample
) -> dict[str, AlertScores]:
    """Measures each alert.

    Args:
      records: Of one split, where `actual` is known.
      calibrated: From `calibrate`.
      resample: For the intervals, which are over groups.

    Returns:
      By the alert's name.
    """
    return {
        alert: _scores(
            alert, records[records["actual"] == ALERTS[alert]], x["thresholds"], resample
        )
        for alert, x in calibrated.items()
    }


def _scores(
    alert: str, rows: pd.DataFrame, thresholds: dict[str, float], resample: Resample
) -> AlertScores:
    """On the `rows` where the alert can fire."""
    errors, right = _errors_and_right_turns(alert, rows)
    scores: AlertScores = {
        "errors": int(errors.sum()),
        "right_turns": int(right.sum()),
        "probes": {},
    }
    if rows.empty:
        return scores
    resampler, needed = resample(rows["group"].tolist()), rows["needed"].to_numpy()
    chances = {probe: np.stack(rows[f"{probe}_need"]) for probe in thresholds}
    for probe, threshold in thresholds.items():
        fired = alert_fires(alert, chances[probe][:, 1], threshold)
        scores["probes"][probe] = {
            "caught": resampler.share(fired, errors).to_json(),
            "false_alarms": resampler.share(fired, right).to_json(),
            "precision": resampler.share(errors, fired).to_json(),
            "auroc": assess(needed, chances[probe], resampler)["auroc"],
        }
        if probe != "sae":
            p_tool = chances["sae"][:, 1], chances[probe][:, 1]
            scores["probes"][probe]["sae_lead"] = auroc_lead(needed == 1, *p_tool, resampler)
    return scores


def _errors_and_right_turns(
    alert: str, rows: pd.DataFrame
) -> tuple[Bool[np.ndarray, " rows"], Bool[np.ndarray, " rows"]]:
    """Of the turns on which the alert can fire, those where the model is wrong, and right."""
    can_fire = (rows["actual"] == ALERTS[alert]).to_numpy()
    is_right = (rows["actual"] == rows["needed"]).to_numpy()
    return can_fire & ~is_right, can_fire & is_right
