"""From a decision log to destination counts, intervals and verdicts."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from jaxtyping import Int

from sakiko_jax import stats
from sakiko_jax.stats import Counts, certified, planning
from sakiko_jax.stats.licence import null_p_value, without_net_gain
from sakiko_jax.stats.precision import ratio
from sakiko_jax.studies.repair.verdicts.log import REAL, Log, as_own_channel
from sakiko_jax.studies.repair.verdicts.result import Assessment
from sakiko_jax.studies.repair.verdicts.terms import Channel, Terms

NULL_FAMILIES = ("random", "covariance", "shuffled")
_MAX_MATRIX = 30  # With more actions than this, a confusion matrix is of no use to a reader.


def family_of(arm: str) -> str | None:
    return next((name for name in NULL_FAMILIES if arm.partition("_")[0] == name), None)


def assess(log: Log, channels: Sequence[Channel], terms: Terms) -> Assessment:
    """The result of judging a log.

    Its top level is the first channel's. With no channel named, the certified licence judges the
    whole change, which pools every error; and if that licence binds, so does the top level.
    """
    table, whole = _counts(log, channels)
    judged = [_judge(log, channel, table[:, i], terms) for i, channel in enumerate(channels)]
    top, by_arm, real = judged[0], table[:, 0], log.real
    if terms.licence == "certified" and not terms.channel_named:
        top, by_arm = _judge(log, None, whole, terms), whole
    if terms.result_format > 1:
        scope, counts = (channels[0], table[:, 0]) if terms.channel_named else (None, whole)
        top = _with_certificate(top, log, scope, counts, terms)
    fates = stats.transitions(real.gold, real.baseline, real.prediction)
    errors = sum(fates[:3])
    primary = {arm: Counts(*row) for arm, row in zip(log.arms, by_arm.tolist(), strict=True)}
    matrices = None
    if len(log.actions) <= _MAX_MATRIX:
        matrices = {
            name: stats.confusion(real.gold, decided, len(log.actions)).tolist()
            for name, decided in (("baseline", real.baseline), ("real", real.prediction))
        }
    assessment = top | {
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
        **_fresh_test(top, primary[REAL], len(real.gold), terms),
    }
    return cast(Assessment, assessment)


def _counts(
    log: Log, channels: Sequence[Channel]
) -> tuple[Int[np.ndarray, "arms channels 8"], Int[np.ndarray, "arms 8"]]:
    """Every arm's counts in one pass: for each channel, and with all errors pooled."""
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
    return table[:, :-1], np.hstack([table[..., :4].sum(axis=1), table[:, 0, 4:]])


def _by_group(log: Log, channel: Channel | None) -> Int[np.ndarray, "groups 8"] | None:
    """The real arm's counts, for one channel or all errors; None if the log has no groups."""
    if log.groups is None:
        return None
    real, groups = log.real, int(log.groups.max()) + 1
    decisions = (real.gold, real.baseline, real.prediction) if channel else as_own_channel(real)
    return stats.count_by(log.groups, groups, *decisions, channel or (0, 1), real.fired)


def _certified_terms(log: Log, channel: Channel | None, terms: Terms) -> dict[str, Any]:
    selected = channel is not None and not terms.channel_named
    return {
        "zero_arm": terms.zero_arm,
        "integrity": not log.problems,
        "exploratory": terms.exploratory or terms.second_look or selected,
        "rules": terms.rules,
    }


def _with_certificate(
    judged: dict[str, Any],
    log: Log,
    channel: Channel | None,
    by_arm: Int[np.ndarray, "arms 8"],
    terms: Terms,
) -> dict[str, Any]:
    counts, groups = Counts(*by_arm[log.arms.index(REAL)].tolist()), _by_group(log, channel)
    certificate = stats.certify(
        counts if groups is None else groups,
        rows=len(log.real.gold),
        **_certified_terms(log, channel, terms),
    )
    ruling = {"verdict": certificate.verdict, "failed": certificate.failed, "not_evaluated": []}
    return judged | {
        "licences": judged["licences"] | {"certified": ruling},
        "certified": certificate.to_json(),
    }


def _judge(
    log: Log, channel: Channel | None, by_arm: Int[np.ndarray, "arms 8"], terms: Terms
) -> dict[str, Any]:
    """Every licence's ruling on one channel or, with None, on the whole change."""
    arms = {name: Counts(*row) for name, row in zip(log.arms, by_arm.tolist(), strict=True)}
    nulls = {f: [c for name, c in arms.items() if family_of(name) == f] for f in NULL_FAMILIES}
    counts, groups = arms[REAL], _by_group(log, channel)
    exploratory = terms.exploratory or not terms.channel_named
    judgement = stats.judge(
        counts,
        nulls.pop("random"),
        zero_arm=terms.zero_arm,
        integrity=not log.problems,
        exploratory=exploratory,
        groups=groups,
        rules=terms.rules,
    )
    if terms.result_format == 1:
        judgement = without_net_gain(judgement, exploratory)
    rulings = {"paper": judgement.paper._asdict(), "strict": judgement.strict._asdict()}
    if terms.result_format > 1:
        options = _certified_terms(log, channel, terms)
        ruling = certified.ruling(counts if groups is None else groups, **options)
        rulings["certified"] = ruling._asdict()
        if terms.licence == "certified":
            exploratory = options["exploratory"]
    return {
        "channel": channel and {"gold": log.actions[channel[0]], "source": log.actions[channel[1]]},
        **rulings[terms.licence],
        "exploratory": exploratory,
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
    forecast = (
        stats.rows_needed if terms.result_format > 1 else planning.rows_needed_without_net_gain
    )
    needed = forecast(stats.Scenario.observed(counts, rows), terms.licence, terms.rules)
    return {"short_of_rows": True, "rows_needed": needed}
