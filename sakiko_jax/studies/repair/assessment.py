"""From a decision log to destination counts, intervals and verdicts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from sakiko_jax import stats
from sakiko_jax.stats import Counts
from sakiko_jax.stats.licence import LICENCES, null_p_value
from sakiko_jax.stats.precision import ratio
from sakiko_jax.studies.repair.log import REAL, Log, as_own_channel
from sakiko_jax.studies.repair.terms import Channel, Terms

NULL_FAMILIES = ("random", "covariance", "shuffled")
_MAX_MATRIX = 30  # With more actions than this, a confusion matrix is of no use to a reader.


def family_of(arm: str) -> str | None:
    return next((name for name in NULL_FAMILIES if arm.partition("_")[0] == name), None)


def assess(log: Log, channels: Sequence[Channel], terms: Terms) -> dict[str, Any]:
    """The result. Its top level is the first channel's."""
    table = _counts(log, channels)
    judged = [_judge(log, channel, table[:, i], terms) for i, channel in enumerate(channels)]
    real = log.real
    fates = stats.transitions(real.gold, real.baseline, real.prediction)
    errors = sum(fates[:3])
    primary = {arm: Counts(*row) for arm, row in zip(log.arms, table[:, 0].tolist(), strict=True)}
    matrices = None
    if len(log.actions) <= _MAX_MATRIX:
        matrices = {
            name: stats.confusion(real.gold, decided, len(log.actions)).tolist()
            for name, decided in (("baseline", real.baseline), ("real", real.prediction))
        }
    return judged[0] | {
        "licence": terms.licence,
        "stopped_at": None,
        "channels": judged,
        "rows": len(real.gold),
        "transitions": fates._asdict(),
        "repair_rate": ratio(fates.error_to_correct, errors),
        "lateral_drift": ratio(fates.error_to_other_error, errors),
        "mcnemar_p": stats.mcnemar(fates.error_to_correct, fates.correct_to_error),
        "actions": log.actions if matrices else None,
        "confusion": matrices,
        "arms": [_arm(name, counts) for name, counts in primary.items()],
        "integrity_problems": log.problems,
        **_fresh_test(judged[0], primary[REAL], len(real.gold), terms),
    }


def _counts(log: Log, channels: Sequence[Channel]) -> Int[np.ndarray, "arms channels 8"]:
    """All arms and channels in one pass."""
    entries, actions, slots = log.entries, len(log.actions), len(channels) + 1
    cells, inverse = np.unique(entries.gold * actions + entries.baseline, return_inverse=True)
    place = {channel: i for i, channel in enumerate(channels)}
    slot = np.array([place.get(divmod(int(cell), actions), slots - 1) for cell in cells])[inverse]
    parts = entries.arm * slots + slot
    recoded = as_own_channel(entries)
    table = stats.count_by(parts, len(log.arms) * slots, *recoded, (0, 1), entries.fired)
    table = table.reshape(len(log.arms), slots, -1).astype(int)
    table[..., 4:] = table[..., 4:].sum(axis=1, keepdims=True)
    # A row that an arm does not list kept its baseline decision.
    table[..., [0, 4]] = table[log.arms.index(REAL)][:, [0, 4]]
    table[..., 1] = table[..., 0] - table[..., 2] - table[..., 3]
    return table[:, :-1]


def _judge(
    log: Log, channel: Channel, by_arm: Int[np.ndarray, "arms 8"], terms: Terms
) -> dict[str, Any]:
    arms = {name: Counts(*row) for name, row in zip(log.arms, by_arm.tolist(), strict=True)}
    nulls = {f: [c for name, c in arms.items() if family_of(name) == f] for f in NULL_FAMILIES}
    counts, real, groups = arms[REAL], log.real, None
    if log.groups is not None:
        decisions = real.gold, real.baseline, real.prediction
        groups = stats.count_by(
            log.groups, int(log.groups.max()) + 1, *decisions, channel, real.fired
        )
    judgement = stats.judge(
        counts,
        nulls.pop("random"),
        zero_arm=terms.zero_arm,
        integrity=not log.problems,
        exploratory=terms.exploratory,
        groups=groups,
        rules=terms.rules,
    )
    rulings = {name: getattr(judgement, name)._asdict() for name in LICENCES}
    return {
        "channel": {"gold": log.actions[channel[0]], "source": log.actions[channel[1]]},
        **rulings[terms.licence],
        "exploratory": terms.exploratory,
        "p_value": judgement.p_value,
        "harder_nulls": {
            family: null_p_value(counts.lead, [null.lead for null in members])
            for family, members in nulls.items()
            if members
        },
        "net_gain": counts.net_gain,
        "counts": counts._asdict(),
        **{name: estimate._asdict() for name, estimate in judgement.rates._asdict().items()},
        "licences": rulings,
        "conditions": [condition._asdict() for condition in judgement.conditions],
    }


def _arm(name: str, counts: Counts) -> dict[str, Any]:
    return {
        "name": name,
        "family": family_of(name),
        "counts": counts._asdict(),
        "target_gain": ratio(counts.lead, counts.channel_errors),
        "net_gain": counts.net_gain,
    }


def _fresh_test(judged: dict[str, Any], counts: Counts, rows: int, terms: Terms) -> dict[str, Any]:
    """For a DECLINE on intervals alone: a fresh test's size, if the estimates are the truth."""
    on_intervals = all(name.endswith(("_interval", "_bound")) for name in judged["failed"])
    if judged["verdict"] != "DECLINE" or not on_intervals or terms.rules.min_gain:
        return {"short_of_rows": False, "rows_needed": None}
    needed = stats.rows_needed(stats.Scenario.observed(counts, rows), terms.licence, terms.rules)
    return {"short_of_rows": True, "rows_needed": needed}
