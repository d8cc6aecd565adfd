"""The zero arm and the random arms, on a few of the test errors that the fix fired on."""

from collections.abc import Sequence
from typing import cast

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float

from sakiko_jax import directions
from sakiko_jax.backends.interface import ignore_progress
from sakiko_jax.data.splits import shuffle_key
from sakiko_jax.engine.prefill import Order, Steering
from sakiko_jax.report.progress import progress_bar
from sakiko_jax.studies.arms import ZERO, Arm, Role, null_arms
from sakiko_jax.studies.repair.agent import records
from sakiko_jax.studies.repair.agent.answers import Answers, graded
from sakiko_jax.studies.repair.agent.entrants import Gated, Tried
from sakiko_jax.studies.repair.agent.inputs import AgentInputs
from sakiko_jax.studies.replies import Reply


def chosen_ids(fired_errors: Sequence[str], most: int, seed: int) -> list[str]:
    """Draws the rows on which every arm is compared. No arm's replies have a say in them.

    Args:
      fired_errors: The ids of the test errors that the fix fired on.
      most: How many to draw.
      seed: The run's.
    """
    return sorted(fired_errors, key=lambda name: shuffle_key(seed, f"control {name}"))[:most]


def lead(gold: str, before: str, after: str) -> int:
    """What an error adds to an arm's lead: 1 if it reached gold, -1 if it went sideways, else 0.

    Args:
      gold: The right action.
      before: The unedited model's, which is another.
      after: The one under the arm.
    """
    return 1 if after == gold else -int(after != before)


def run(test: Answers, shipped: Tried, inputs: AgentInputs) -> list[pd.DataFrame]:
    """Writes replies with a zero vector, and with random ones as long as the fix's.

    A random arm is curtailed: it stops once its remaining rows could not bring it level with the
    real arm. That leaves the p-value as it would have been, and saves most of the work.

    Args:
      test: The test rows and their baseline.
      shipped: The edit, at the setting that ships.
      inputs: The run's.

    Returns:
      Each arm's entries of the decision log. There are none if the fix fired on no error.
    """
    config, gold, before = inputs.config, test.gold, test.before
    fix, dose, real = cast(Gated, shipped.entrant), shipped.setting.value, shipped.outcome
    fired_errors = np.flatnonzero(real.fired & (gold != before)).tolist()
    by_id = {test.rows[i].decision.id: i for i in fired_errors}
    rows = [by_id[name] for name in chosen_ids([*by_id], config.arms.random_rows, config.seed)]
    if not rows:
        return []
    vectors = _random_vectors(fix, dose, inputs)
    to_beat = sum(lead(gold[i], before[i], real.replies[i].action) for i in rows)
    # How far each random arm would end above the real one if all its remaining rows reached gold.
    slack = dict.fromkeys(vectors, len(rows) - to_beat)
    vectors[ZERO] = np.zeros((len(fix.remedies), inputs.model.identity.width))
    replies: dict[Arm, dict[int, Reply]] = {arm: {} for arm in vectors}
    prompts = [test.rows[i].encoded.prompt for i in rows]
    actions: list[str | None] = [remedy.action for remedy in fix.remedies]

    def order(arm: Arm, place: int) -> Order:
        return Order(place, Steering(vectors[arm][actions.index(real.remedies[rows[place]])]))

    with progress_bar("Zero and random arms", 1) as advance:
        for part in inputs.model.prefill(prompts, inputs.sites.observe, ignore_progress):
            waiting = {arm: sorted(part.places) for arm in vectors}
            while batch := _next_round(waiting, slack):
                orders, longest = [order(*pair) for pair in batch], config.readout.max_tokens
                written = part.write(orders, inputs.sites.inject, longest, ignore_progress)
                for (arm, place), (tokens, logits, _) in zip(batch, written, strict=True):
                    i = rows[place]
                    replies[arm][i] = graded(tokens, logits, test.rows[i], inputs)
                    if arm.role == Role.RANDOM:
                        slack[arm] += lead(gold[i], before[i], replies[arm][i].action) - 1
            advance(len(part.places) / len(rows))
    remedies = {i: real.remedies[i] for i in rows}
    logs = {arm: records.arm_log(arm, test, replies[arm], remedies) for arm in vectors}
    logs[ZERO]["drift"] = [_drift(reply, test.baseline[i]) for i, reply in replies[ZERO].items()]
    return list(logs.values())


def _next_round(waiting: dict[Arm, list[int]], slack: dict[Arm, int]) -> list[tuple[Arm, int]]:
    """Takes from each random arm's rows as many as would end it if none of them moved."""
    batch = []
    for arm, places in waiting.items():
        count = max(0, slack[arm] + 1) if arm.role == Role.RANDOM else len(places)
        batch += [(arm, place) for place in places[:count]]
        del places[:count]
    return batch


def _random_vectors(
    fix: Gated, dose: float, inputs: AgentInputs
) -> dict[Arm, Float[np.ndarray, "remedies D"]]:
    count, remedies, width = (
        inputs.config.arms.random,
        len(fix.remedies),
        inputs.model.identity.width,
    )
    units = directions.random(jax.random.key(inputs.config.seed), count * remedies, width)
    norms = np.array([[np.linalg.norm(np.asarray(r.steerings[dose].vector))] for r in fix.remedies])
    vectors = np.asarray(units).reshape(count, remedies, width) * norms
    return dict(zip(null_arms(Role.RANDOM, count), vectors, strict=True))


def _drift(zero: Reply, baseline: Reply) -> float:
    """The largest relative gap between two replies' best logits, while their contexts are equal.

    If rounding breaks a tie the other way, the replies part, but the best logits still agree.
    """
    gaps = []
    steps = zip(zero.tokens, zero.logits, baseline.tokens, baseline.logits, strict=False)
    for token, logit, other_token, other_logit in steps:
        gaps.append(abs(logit - other_logit) / max(1.0, abs(other_logit)))
        if token != other_token:
            break
    return max(gaps)
