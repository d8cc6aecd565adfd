"""The zero arm and the random arms, on a few of the test errors that the fix fired on."""

from collections.abc import Sequence

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float

from sakiko_jax import directions
from sakiko_jax.data.splits import shuffle_key
from sakiko_jax.engine.prefill import Order
from sakiko_jax.engine.scheduling import Reply
from sakiko_jax.report.progress import progress_bar
from sakiko_jax.studies.repair.agent import records
from sakiko_jax.studies.repair.agent.answers import Answers, Written, read
from sakiko_jax.studies.repair.agent.fix import Fix, Outcome
from sakiko_jax.studies.repair.agent.inputs import Inputs

ZERO = "zero"


def random_names(count: int) -> list[str]:
    return [f"random_{i:02}" for i in range(count)]


def chosen_ids(fired_errors: Sequence[str], most: int, seed: int) -> list[str]:
    """The rows on which every arm is compared. No arm's replies have a say in them."""
    return sorted(fired_errors, key=lambda name: shuffle_key(seed, f"control {name}"))[:most]


def lead(gold: str, before: str, after: str) -> int:
    """What an error adds to an arm's lead: 1 if it reached gold, -1 if it went sideways."""
    return 1 if after == gold else -int(after != before)


def run(test: Answers, fix: Fix, dose: float, real: Outcome, inputs: Inputs) -> list[pd.DataFrame]:
    """Each control arm's log.

    A random arm is curtailed: it stops once its remaining rows could not bring it level with the
    real arm. That leaves the p-value as it would have been, and saves most of the work.
    """
    config, gold, before = inputs.config, test.gold, test.before
    places = {
        test.rows[i].decision.id: int(i) for i in np.flatnonzero(real.fired & (gold != before))
    }
    rows = [places[name] for name in chosen_ids([*places], config.arms.random_rows, config.seed)]
    if not rows:
        return []
    units = _random_units(config.arms.random, len(fix.remedies), inputs)
    norms = np.array([[dose * np.linalg.norm(remedy.vector)] for remedy in fix.remedies])
    vectors = dict(zip(random_names(len(units)), units * norms, strict=True))
    to_beat = sum(lead(gold[i], before[i], real.replies[i].action) for i in rows)
    # How far each arm would end above the real one if all its remaining rows reached gold.
    slack = dict.fromkeys(vectors, len(rows) - to_beat)
    vectors[ZERO] = np.zeros((len(fix.remedies), inputs.model.identity.width))
    written: dict[str, dict[int, Written]] = {arm: {} for arm in vectors}
    prompts = [test.rows[i].encoded.prompt for i in rows]

    def order(arm: str, place: int) -> Order:
        return Order(place, vectors[arm][real.remedy[rows[place]]])

    with progress_bar("Zero and random arms", 1) as advance:
        for part in inputs.model.prefill(prompts, inputs.sites.observe, lambda _: None):
            waiting = {arm: sorted(part.places) for arm in vectors}
            while batch := _next_round(waiting, slack):
                orders, longest = [order(*pair) for pair in batch], config.readout.max_tokens
                replies = part.write(orders, inputs.sites.inject, longest, lambda _: None)
                for (arm, place), reply in zip(batch, replies, strict=True):
                    i = rows[place]
                    written[arm][i] = read(reply, test.rows[i], inputs)
                    if arm in slack:
                        slack[arm] += lead(gold[i], before[i], written[arm][i].action) - 1
            advance(len(part.places) / len(rows))
    remedies = {i: fix.remedies[real.remedy[i]].action for i in rows}
    logs = {arm: records.arm_log(arm, test, own, remedies) for arm, own in written.items()}
    logs[ZERO]["drift"] = [
        _drift(w.reply, test.baseline[i].reply) for i, w in written[ZERO].items()
    ]
    return list(logs.values())


def _next_round(waiting: dict[str, list[int]], slack: dict[str, int]) -> list[tuple[str, int]]:
    """Takes from each arm's rows as many as would end it if none of them moved."""
    batch = []
    for arm, places in waiting.items():
        count = max(0, slack[arm] + 1) if arm in slack else len(places)
        batch += [(arm, place) for place in places[:count]]
        del places[:count]
    return batch


def _random_units(count: int, remedies: int, inputs: Inputs) -> Float[np.ndarray, "count R D"]:
    key, width = jax.random.key(inputs.config.seed), inputs.model.identity.width
    return np.asarray(directions.random(key, count * remedies, width)).reshape(-1, remedies, width)


def _drift(zero: Reply, baseline: Reply) -> float:
    """The largest relative gap between two replies' best logits, while their contexts are equal.

    If rounding breaks a tie the other way, the replies part, but the best logits still agree.
    """
    gaps = []
    for token, logit, other_token, other_logit in zip(*zero, *baseline, strict=False):
        gaps.append(abs(logit - other_logit) / max(1.0, abs(other_logit)))
        if token != other_token:
            break
    return max(gaps)
