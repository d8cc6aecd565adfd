"""What removing features does to the need probe, and to the model, from a run's records."""

from typing import NotRequired, TypedDict

import numpy as np
import pandas as pd
from jaxtyping import Float

from sakiko_jax import stats
from sakiko_jax.stats.bootstrap import EstimateFields
from sakiko_jax.studies.resampling import Resample

_THRESHOLD = 0.5  # The probability from which a call is predicted.


class Ablated(TypedDict):
    """What removing one set of features does to the probability of a call.

    Attributes:
      flips: The rows in which it crosses one half.
      change: Its mean absolute change.
    """

    flips: int
    change: float


class AblatedInModel(Ablated):
    """The same for the model's own probability of opening a call.

    Attributes:
      fixed: The flips to what was required.
      broken: The flips away from it.
      rows: That were scored.
    """

    fixed: int
    broken: int
    rows: int


class Written(TypedDict):
    """What the model writes once one set of features is removed from it.

    Attributes:
      changed: The share of rows in which a call comes or goes.
      calls_before: The replies that attempt a call with nothing removed.
      calls: Those that do now.
      fixed: The changes to what was required.
      broken: The changes away from it.
    """

    changed: EstimateFields
    calls_before: int
    calls: int
    fixed: int
    broken: int


class Ablations(TypedDict):
    """In each list, the top features come first, and then each random set.

    Attributes:
      probe: With the features zeroed in the need probe.
      model: With their directions removed in the model; empty if `ablation.rows` is 0.
        From format 5, its random sets match the top one in activity.
      written: The same sets as `model`, judged on whole replies, if any were written.
    """

    probe: list[Ablated]
    model: list[AblatedInModel]
    written: NotRequired[list[Written]]


def ablations(test: pd.DataFrame, resample: Resample) -> Ablations:
    """Both ablations, from the `test` records with their `p_tool`."""
    measured: Ablations = {"probe": _ablated_in_probe(test), "model": _ablated_in_model(test)}
    if "ablated_calls" in test:
        measured["written"] = _written(test[test["ablated_calls"].notna()], resample)
    return measured


def _written(rows: pd.DataFrame, resample: Resample) -> list[Written]:
    before, *by_set = np.stack(rows["ablated_calls"]).astype(int).T
    required, resampler = rows["needed"].to_numpy(), resample(rows["group"].tolist())

    def effect(after: Float[np.ndarray, " rows"]) -> Written:
        transitions = stats.transitions(required, before, after)
        return {
            "changed": resampler.share(after != before).to_json(),
            "calls_before": int(before.sum()),
            "calls": int(after.sum()),
            "fixed": transitions.error_to_correct,
            "broken": transitions.correct_to_error,
        }

    return [effect(after) for after in by_set]


def _ablated_in_probe(test: pd.DataFrame) -> list[Ablated]:
    before = test["p_tool"].to_numpy()
    return [_ablated(before, after) for after in np.stack(test["ablated_in_probe"]).T]


def _ablated_in_model(test: pd.DataFrame) -> list[AblatedInModel]:
    if "ablated_in_model" not in test:
        return []
    rows = test[test["ablated_in_model"].notna()]
    required, before = rows["needed"].to_numpy(), np.exp(rows["opener"].to_numpy(float))

    def effect(after: Float[np.ndarray, " rows"]) -> AblatedInModel:
        calls_before, calls_after = ((p >= _THRESHOLD).astype(int) for p in (before, after))
        transitions = stats.transitions(required, calls_before, calls_after)
        return {
            "fixed": transitions.error_to_correct,
            "broken": transitions.correct_to_error,
            **_ablated(before, after),
            "rows": len(rows),
        }

    return [effect(after) for after in np.exp(np.stack(rows["ablated_in_model"]).astype(float)).T]


def _ablated(before: Float[np.ndarray, " rows"], after: Float[np.ndarray, " rows"]) -> Ablated:
    flipped = (after >= _THRESHOLD) != (before >= _THRESHOLD)
    return {"flips": int(flipped.sum()), "change": float(np.abs(after - before).mean())}
