"""From a coded log to its counts, intervals and each licence's verdict."""

import dataclasses
from collections.abc import Sequence
from typing import cast

from sakiko_jax import stats
from sakiko_jax.stats import Counts, contest, planning
from sakiko_jax.stats.certified import CertificateFields
from sakiko_jax.stats.destinations import Transitions
from sakiko_jax.stats.licence import LICENCES, Licence
from sakiko_jax.stats.licence.evidence import Evidence
from sakiko_jax.stats.licence.judgement import conditions_of
from sakiko_jax.stats.precision import ratio
from sakiko_jax.stats.selection import null_p_value
from sakiko_jax.studies.arms import NULL_ROLES, Role
from sakiko_jax.studies.repair.verdicts import counting
from sakiko_jax.studies.repair.verdicts.log import Log
from sakiko_jax.studies.repair.verdicts.result import (
    ArmSummary,
    Assessment,
    ChannelAssessment,
    ChannelNames,
    ConditionFields,
    Confusion,
    LaterFields,
    RulingFields,
    TransitionsFields,
    counts_fields,
    rates_fields,
)
from sakiko_jax.studies.repair.verdicts.terms import Channel, Terms

_MAX_MATRIX = 30  # With more actions than this, a confusion matrix is of no use to a reader.


def assess(log: Log, channels: Sequence[Channel], terms: Terms) -> Assessment:
    """Judges a log under every licence that its result reports.

    The result's top level is the first channel's. With no channel named, a licence such as the
    certified one judges the whole change, which pools every error; and if that licence binds, the
    top level is the whole change's too.

    Args:
      log: The decisions.
      channels: Those to judge; at least one.
      terms: The licence that binds, its thresholds, and what is known about the run.

    Returns:
      The verdict and everything behind it.
    """
    judge = _Judge(log, channels, terms)
    assessed = [judge.assess(channel) for channel in channels]
    scope = terms.scope(LICENCES[terms.licence], channels[0])
    top = judge.assess(None) if scope is None else assessed[0].copy()
    # A licence that does not bind may judge the whole change where the binding one does not.
    top["licences"] = top["licences"] | {
        name: judge.ruling(name, None, judge.evidence(None))
        for name, licence in judge.licences.items()
        if scope is not None and terms.scope(licence, channels[0]) is None
    }
    later: LaterFields = {}
    for licence in judge.licences.values():
        if licence.has_certificate:
            later["certified"] = judge.certificate(licence, terms.scope(licence, channels[0]))
    real = log.real
    if terms.result_format >= 4:
        later["groups"] = log.units
    transitions = stats.transitions(real.gold, real.baseline, real.prediction)
    errors = int((real.baseline != real.gold).sum())
    confusion = _confusion(log)
    short_of_rows = _short_of_rows(top, terms)
    return {
        **top,
        **later,
        "licence": terms.licence,
        "stopped_at": None,
        "channels": assessed,
        "rows": len(real.gold),
        "transitions": cast(TransitionsFields, transitions._asdict()),
        "repair_rate": ratio(transitions.error_to_correct, errors),
        "lateral_drift": ratio(transitions.error_to_other_error, errors),
        "mcnemar_p": judge.mcnemar_p(transitions),
        "actions": log.actions if confusion else None,
        "confusion": confusion,
        "arms": list(map(_arm_summary, log.arms, log.roles, judge.counts[scope])),
        "integrity_problems": log.problems,
        "short_of_rows": short_of_rows,
        "rows_needed": judge.rows_needed(scope) if short_of_rows else None,
    }


class _Judge:
    """Applies the licences to one log. A `scope` is a channel, or None for the whole change."""

    def __init__(self, log: Log, channels: Sequence[Channel], terms: Terms) -> None:
        self.is_old, self.primary = terms.result_format < 4, channels[0]
        if not self.is_old and log.units == len(log.real.gold):  # No two rows share a group.
            log = dataclasses.replace(log, groups=None)
        self.log, self.terms, self.licences = log, terms, terms.reported_licences()
        self.counts = counting.by_arm(log, channels)

    def is_exploratory(self, licence: Licence, scope: Channel | None) -> bool:
        # Each channel that could be admitted would be one more chance of a false ADMIT.
        is_secondary = scope not in (None, self.primary) and not self.is_old
        return is_secondary or self.terms.is_exploratory(licence, scope)

    def mcnemar_p(self, transitions: Transitions) -> float:
        """With groups, the contest's comparison, of which McNemar's test is a special case."""
        real, groups = self.log.real, self.log.groups
        if groups is None or self.is_old:
            return stats.mcnemar(transitions.error_to_correct, transitions.correct_to_error)
        right = real.baseline == real.gold, real.prediction == real.gold
        one_sided = (contest.compare(a, b, groups).p_value for a, b in (right, right[::-1]))
        return min(1.0, 2 * min(one_sided))

    def evidence(self, scope: Channel | None) -> Evidence:
        by_arm = self.counts[scope]
        return Evidence(
            counts=by_arm[self.log.real_arm],
            randoms=[by_arm[arm] for arm in self.log.arms_with(Role.RANDOM)],
            zero_arm=self.terms.zero_arm,
            integrity=not self.log.problems,
            groups=counting.by_group(self.log, scope),
            rules=self.terms.rules,
        )

    def ruling(self, name: str, scope: Channel | None, evidence: Evidence) -> RulingFields:
        licence = self.licences[name]
        ruling = licence.rule(evidence, self.is_exploratory(licence, scope))
        return cast(RulingFields, ruling._asdict())

    def assess(self, scope: Channel | None) -> ChannelAssessment:
        evidence, binding = self.evidence(scope), self.terms.licence
        rulings = {name: self.ruling(name, scope, evidence) for name in self.licences}
        conditions = conditions_of(list(self.licences.values()), evidence)
        return {
            "channel": self._names(scope),
            **rulings[binding],
            "exploratory": self.is_exploratory(self.licences[binding], scope),
            "p_value": evidence.p_value,
            "harder_nulls": self._harder_nulls(scope),
            "net_gain": evidence.counts.net_gain,
            "counts": counts_fields(evidence.counts),
            **rates_fields(evidence.rates if self.is_old else evidence.reported_rates),
            "licences": rulings,
            "conditions": [cast(ConditionFields, condition._asdict()) for condition in conditions],
        }

    def certificate(self, licence: Licence, scope: Channel | None) -> CertificateFields:
        evidence = self.evidence(scope)
        return stats.certify(
            evidence.units,
            zero_arm=evidence.zero_arm,
            integrity=evidence.integrity,
            exploratory=self.is_exploratory(licence, scope),
            rules=evidence.rules,
            rows=len(self.log.real.gold),
        ).to_json()

    def rows_needed(self, scope: Channel | None) -> int | None:
        """The size of a fresh test, if this one's estimates are the truth."""
        counts, rows = self.counts[scope][self.log.real_arm], len(self.log.real.gold)
        scenario = stats.Scenario.observed(counts, rows)
        return planning.rows_to_admit(scenario, self.licences[self.terms.licence], self.terms.rules)

    def _names(self, scope: Channel | None) -> ChannelNames | None:
        if scope is None:
            return None
        return {"gold": self.log.actions[scope[0]], "source": self.log.actions[scope[1]]}

    def _harder_nulls(self, scope: Channel | None) -> dict[str, float | None]:
        leads = [counts.lead for counts in self.counts[scope]]
        return {
            role.value: null_p_value(leads[self.log.real_arm], [leads[arm] for arm in arms])
            for role in NULL_ROLES
            if role is not Role.RANDOM and (arms := self.log.arms_with(role))
        }


def _short_of_rows(ruling: RulingFields, terms: Terms) -> bool:
    """Whether a DECLINE rests on bounds alone, and the planner can say what more rows would do."""
    licence = LICENCES[terms.licence]
    on_bounds_alone = set(ruling["failed"]) <= licence.bounds()
    return ruling["verdict"] == "DECLINE" and on_bounds_alone and licence.can_plan(terms.rules)


def _confusion(log: Log) -> Confusion | None:
    real, actions = log.real, len(log.actions)
    if actions > _MAX_MATRIX:
        return None
    return {
        "baseline": stats.confusion(real.gold, real.baseline, actions).tolist(),
        "real": stats.confusion(real.gold, real.prediction, actions).tolist(),
    }


def _arm_summary(name: str, role: Role, counts: Counts) -> ArmSummary:
    return {
        "name": name,
        "family": role.value if role in NULL_ROLES else None,
        "counts": counts_fields(counts),
        "target_gain": ratio(counts.lead, counts.channel_errors),
        "net_gain": counts.net_gain,
    }
