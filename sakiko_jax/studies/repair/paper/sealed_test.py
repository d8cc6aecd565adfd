"""The sealed test: every arm on the rows that fire, as a decision log."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from sakiko_jax.engine.scoring import Point
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.studies.arms import REAL, ZERO, Arm, Role
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.repair.gates import NO_GATE
from sakiko_jax.studies.repair.paper import baseline
from sakiko_jax.studies.repair.paper.arms import (
    REVERSED,
    SCORE_SHIFT,
    UNGATED,
    WRONG_LAYER,
    sealed_arms,
)
from sakiko_jax.studies.repair.paper.baseline import Addition, Baseline, Mask, scores_with
from sakiko_jax.studies.repair.paper.choices import Choices
from sakiko_jax.studies.repair.paper.dose import with_ties_held
from sakiko_jax.studies.repair.paper.inputs import PaperInputs
from sakiko_jax.studies.repair.paper.routing import Route, winners
from sakiko_jax.studies.repair.paper.treatments import Treatment, unseal
from sakiko_jax.studies.repair.steps import Tested


def run(
    inputs: PaperInputs, choices: Choices, arrays: Arrays, checkpointed: Checkpointed
) -> Tested:
    """Runs the baseline and every arm on the test rows.

    Args:
      inputs: The run's.
      choices: Of its seal.
      arrays: Of its seal.
      checkpointed: The model, and where its work is kept.
    """
    config, test = inputs.config, baseline.on_test(inputs, checkpointed)
    treatments, arms = unseal(choices, arrays, config), sealed_arms(choices, config.arms)
    records = run_arms(test, treatments, arms, inputs, checkpointed)
    return Tested(records, test.table("test", config.readout.actions))


def run_arms(
    test: Baseline,
    treatments: list[Treatment],
    arms: list[Arm],
    inputs: PaperInputs,
    checkpointed: Checkpointed,
) -> pd.DataFrame:
    """Reads the decisions under each arm. A row gets at most one treatment.

    Args:
      test: The baseline of the rows.
      treatments: One for each steered channel.
      arms: To run.
      inputs: The run's.
      checkpointed: The model, and where its work is kept.

    Returns:
      A decision log. The real arm lists every row, an arm with a gate of its own the rows that
      it could have touched, and the others the rows that they did.
    """
    inject, priority = inputs.injected_at, inputs.config.channels.priority
    gated = winners([treatment.route for treatment in treatments], test, priority)
    ungated = winners([Route(treatment.route.gate) for treatment in treatments], test, priority)
    scores = {arm: test.scores.copy() for arm in arms}

    def add(title: str, rows: Mask, points: list[Point], additions: dict[Arm, Addition]) -> None:
        wanted = {arm: addition for arm, addition in additions.items() if arm in scores}
        if wanted and rows.any():
            title = title or f"{len(wanted)} arms on {rows.sum()} rows"
            examples = test.where(rows).examples
            edited = scores_with(title, examples, points, [*wanted.values()], inputs, checkpointed)
            for arm, values in zip(wanted, edited, strict=True):
                scores[arm][rows] = values

    for i, treatment in enumerate(treatments):
        fired, vectors, budget = gated == i, treatment.directions, treatment.budget
        real = vectors[REAL.name]
        additions = {arm: (vectors[arm.name], budget) for arm in arms if arm.name in vectors}
        add("", fired, inject, additions | {ZERO: (real, 0.0), REVERSED: (-real, budget)})
        add("Wrong-layer arm", fired, inputs.wrong_layers, {WRONG_LAYER: (real, budget)})
        add("Ungated arm", (ungated == i) & ~fired, inject, {UNGATED: (real, budget)})
        if UNGATED in scores:  # Where both fire, it is the real arm.
            scores[UNGATED][fired & (ungated == i)] = scores[REAL][fired & (ungated == i)]
        if SCORE_SHIFT in scores and treatment.margin_shift is not None:
            gold, source = treatment.channel
            scores[SCORE_SHIFT][fired, gold] += treatment.margin_shift / 2
            scores[SCORE_SHIFT][fired, source] -= treatment.margin_shift / 2

    touched = {arm: (ungated if arm == UNGATED else gated) != NO_GATE for arm in arms}
    listed = touched | {REAL: np.ones(len(gated), bool)}
    for arm in (arm for arm in arms if arm.name in treatments[0].refits):
        own = [refit for treatment in treatments if (refit := treatment.refits[arm.name])]
        routes = [refit.route for refit in own]
        taken = winners(routes, test, priority) if own else np.full_like(gated, NO_GATE)
        for i, refit in enumerate(own):
            addition = refit.directions[arm.name], refit.budget
            add("Shuffled arm", taken == i, inject, {arm: addition})
        touched[arm], listed[arm] = taken != NO_GATE, ungated != NO_GATE

    ties = scores[ZERO].argmax(axis=-1) != test.prediction
    actions = np.array(inputs.config.readout.actions)
    logs = [_log(arm, test, scores[arm], touched[arm], ties, actions)[listed[arm]] for arm in arms]
    return pd.concat(logs, ignore_index=True)


def _log(
    arm: Arm,
    test: Baseline,
    scores: Float[np.ndarray, "rows K"],
    fired: Mask,
    ties: Mask,
    actions: np.ndarray,
) -> pd.DataFrame:
    # The zero arm is judged on its scores: any decision that it changes is a tie by definition.
    is_zero = arm.role == Role.ZERO
    decided = test.prediction if is_zero else with_ties_held(scores.argmax(-1), test, ties)
    return pd.DataFrame(
        {
            "id": [example.decision.id for example in test.examples],
            "arm": arm.name,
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
