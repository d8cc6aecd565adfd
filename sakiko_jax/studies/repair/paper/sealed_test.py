"""The sealed test: every arm on the rows that fire, as a decision log."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from ml_collections import FrozenConfigDict

from sakiko_jax.engine.scoring import Point
from sakiko_jax.probes import Probe
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.studies.arms import Arm, Role
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.repair.baseline import Baseline, Mask, Sites, added
from sakiko_jax.studies.repair.config import CONTROLS
from sakiko_jax.studies.repair.gates import NOBODY, Router, winners
from sakiko_jax.studies.repair.paper.dose import with_ties_held

Scores = Float[np.ndarray, "rows K"]


@dataclasses.dataclass(frozen=True)
class Treatment:
    """One channel's sealed choices."""

    gold: int
    router: Router
    directions: dict[str, Float[np.ndarray, " D"]]
    budget: float
    margin_shift: float | None  # None for generated decisions, which have no scores to shift.


def arm_names(choices: dict[str, Any], controls: Sequence[str]) -> list[str]:
    """The arms of a sealed plan. All but `score_shift` run the model."""
    primary = choices["channels"][0]
    shift = ["score_shift"] * (primary["margin_shift"] is not None)
    names = ["zero", "real", "reversed", "wrong_layer", "ungated", *shift, *primary["directions"]]
    return [name for name in dict.fromkeys(names) if name in controls or name not in CONTROLS]


def arms_of(choices: dict[str, Any], controls: Sequence[str]) -> list[Arm]:
    names = arm_names(choices, controls)
    return [Arm(n, Role.CONTROL if n in CONTROLS else Role(n.partition("_")[0])) for n in names]


def unseal(choices: dict[str, Any], arrays: Arrays, actions: Sequence[str]) -> list[Treatment]:
    def treatment(i: int, chosen: dict[str, Any]) -> Treatment:
        probe = Probe(arrays[f"{i}-router_weight"], arrays[f"{i}-router_bias"][0])
        return Treatment(
            actions.index(chosen["gold"]),
            Router(actions.index(chosen["source"]), probe, chosen["router"]["threshold"]),
            dict(zip(chosen["directions"], arrays[f"{i}-directions"], strict=True)),
            chosen["budget"],
            chosen["margin_shift"],
        )

    return [treatment(i, c) for i, c in enumerate(choices["channels"]) if c["steered"]]


def run_arms(
    test: Baseline,
    treatments: list[Treatment],
    names: list[str],
    sites: Sites,
    config: FrozenConfigDict,
    checkpointed: Checkpointed,
) -> pd.DataFrame:
    priority = config.channels.priority
    gated = winners([t.router for t in treatments], test, priority)
    ungated = winners([t.router.ungated() for t in treatments], test, priority)
    scores = {name: test.scores.copy() for name in names}

    def add(title: str, rows: Mask, point: Point, arms: dict[str, tuple[Any, float]]) -> None:
        arms = {name: arm for name, arm in arms.items() if name in scores}
        if arms and rows.any():
            title = title or f"{len(arms)} arms on {rows.sum()} rows"
            edited = added(title, test.encoded(rows), point, [*arms.values()], config, checkpointed)
            for name, values in zip(arms, edited, strict=True):
                scores[name][rows] = values

    for i, treatment in enumerate(treatments):
        fired, real, budget = gated == i, treatment.directions["real"], treatment.budget
        arms = {name: (direction, budget) for name, direction in treatment.directions.items()}
        arms |= {"zero": (real, 0.0), "reversed": (-real, budget)}
        add("", fired, sites.inject, arms)
        add("Wrong-layer arm", fired, sites.observe, {"wrong_layer": (real, budget)})
        add("Ungated arm", (ungated == i) & ~fired, sites.inject, {"ungated": (real, budget)})
        if "ungated" in scores:
            scores["ungated"][fired & (ungated == i)] = scores["real"][fired & (ungated == i)]
        if "score_shift" in scores and treatment.margin_shift is not None:
            scores["score_shift"][fired, treatment.gold] += treatment.margin_shift / 2
            scores["score_shift"][fired, treatment.router.source] -= treatment.margin_shift / 2

    ties = scores["zero"].argmax(axis=-1) != test.prediction
    touched = {name: (ungated if name == "ungated" else gated) != NOBODY for name in names}
    actions = np.array(config.readout.actions)
    logs = [_log(name, test, scores[name], touched[name], ties, actions) for name in names]
    return pd.concat(logs, ignore_index=True)


def _log(
    arm: str, test: Baseline, scores: Scores, fired: Mask, ties: Mask, actions: np.ndarray
) -> pd.DataFrame:
    """The real arm lists every row; the others list the rows that they touched."""
    # The zero arm is judged on its scores: any decision that it changes is a tie by definition.
    decided = test.prediction if arm == "zero" else with_ties_held(scores.argmax(-1), test, ties)
    log = pd.DataFrame(
        {
            "id": [example.decision.id for example in test.examples],
            "arm": arm,
            "gold": actions[test.gold],
            "baseline": actions[test.prediction],
            "prediction": actions[decided],
            "fired": fired,
            "group": pd.array([example.decision.group for example in test.examples], "string"),
            "tie": ties,
            "scores": list(scores),
            "baseline_scores": list(test.scores),
        }
    )
    return log if arm == "real" else log[fired]
