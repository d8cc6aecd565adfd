"""The paper's and the strict licence: when an intervention may be called a repair.

The third licence is in `certified`.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sakiko_jax.errors import InputError
from sakiko_jax.stats.binomial import clopper_pearson_upper
from sakiko_jax.stats.destinations import Counts
from sakiko_jax.stats.intervals import Bootstrap, Rates, destination_rates, rates

if TYPE_CHECKING:
    from jaxtyping import Int

LICENCES = ("paper", "strict", "certified")
VERDICTS = ("ADMIT", "DECLINE", "UNADJUDICABLE", "VOID")
_RELATIONS = {">": operator.gt, ">=": operator.ge, "<=": operator.le}


@dataclasses.dataclass(frozen=True)
class Rules:
    """The licences' thresholds, and the bootstrap behind the paper's intervals.

    The certified licence reads only `max_p`, `max_collateral` and `worth`.

    Attributes:
      min_errors: The fewest errors in the channel that can be judged.
      min_gain: What target gain, and its lower bound, must exceed.
      max_p: The level of each test: against random arms, and of each certified condition.
      min_hit: What target hit, and its lower bound, must exceed.
      max_collateral: The share of correct rows that may break.
      min_coverage: The share of the channel that the strict licence wants repaired.
      draws: Of the bootstrap.
      confidence: Of the bootstrap's intervals and the strict licence's exact bounds.
      seed: Of the bootstrap.
      worth: How many fixes one break costs; at least 1.
    """

    min_errors: int = 30
    min_gain: float = 0.0
    max_p: float = 0.05
    min_hit: float = 0.5
    max_collateral: float = 0.05
    min_coverage: float = 0.10
    draws: int = 10_000
    confidence: float = 0.95
    seed: int = 0
    worth: float = 2.0

    @property
    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self.draws, self.confidence, self.seed)


class Condition(NamedTuple):
    name: str
    passed: bool | None  # None: not evaluated.
    observed: float | None = None
    needs: str = ""
    strict_only: bool = False


class Ruling(NamedTuple):
    verdict: str
    failed: list[str]
    not_evaluated: list[str]


class Judgement(NamedTuple):
    rates: Rates
    p_value: float | None
    conditions: list[Condition]
    paper: Ruling
    strict: Ruling


def null_p_value(real: float, nulls: Sequence[float]) -> float | None:
    """(1 + null arms that did at least as well) / (1 + null arms); None with no null arms."""
    return (1 + sum(bool(n >= real) for n in nulls)) / (1 + len(nulls)) if len(nulls) else None


def judge(
    counts: Counts,
    randoms: Sequence[Counts] = (),
    *,
    zero_arm: bool | None = None,
    integrity: bool = True,
    exploratory: bool = False,
    groups: Int[np.ndarray, "groups 8"] | None = None,
    rules: Rules = Rules(),
) -> Judgement:
    """Applies the paper's and the strict licence to one channel.

    Under both, an intervention that breaks more rows than it fixes is declined, however few the
    channel's errors are.

    Args:
      counts: Of the real arm.
      randoms: Of each random arm.
      zero_arm: Whether the zero dose reproduced the baseline; None if there was none.
      integrity: Whether the records are complete and consistent.
      exploratory: An exploratory run is never admitted.
      groups: The real arm's `count_by` group, where rows are not independent.
      rules: The thresholds.

    Returns:
      The rates with their intervals, every condition, and each licence's ruling.

    Raises:
      InputError: If the counts are impossible.

    >>> counts = Counts(87, 35, 38, 14, correct=211, exposed=6, broken=0, fixed=40)
    >>> nothing = counts._replace(retained=87, arrived=0, other_wrong=0, fixed=0)
    >>> judgement = judge(counts, [nothing] * 59, zero_arm=True)
    >>> judgement.paper.verdict, judgement.strict.failed
    ('ADMIT', ['exposed_bound'])
    """
    _check(counts)
    estimates = rates(counts, rules.bootstrap)
    hit, gain, collateral = estimates.target_hit, estimates.target_gain, estimates.collateral
    p_value = null_p_value(counts.lead, [random.lead for random in randoms])
    specificity = _condition("specificity", p_value, "<=", rules.max_p)
    if 1 / (1 + len(randoms)) > rules.max_p:  # Too few arms for any result to pass.
        specificity = specificity._replace(passed=None)
    paper = [
        _condition("support", counts.channel_errors, ">=", rules.min_errors),
        _condition("gain", gain.value, ">", rules.min_gain),
        _condition("gain_interval", gain.low, ">", rules.min_gain),
        specificity,
        _condition("hit", hit.value, ">", rules.min_hit),
        _condition("hit_interval", hit.low, ">", rules.min_hit),
        _condition("collateral", collateral.value, "<=", rules.max_collateral),
        _condition("collateral_interval", collateral.high, "<=", rules.max_collateral),
        _condition("net_gain", counts.net_gain, ">=", 0),
        Condition("zero_arm", zero_arm),
        Condition("integrity", integrity),
    ]
    extra = [
        *_harm_bounds("", counts, rules),
        _condition("coverage", estimates.coverage.value, ">=", rules.min_coverage),
        *([] if groups is None else _group_conditions(groups, rules)),
    ]
    strict = paper + [condition._replace(strict_only=True) for condition in extra]
    return Judgement(
        estimates, p_value, strict, _ruling(paper, exploratory), _ruling(strict, exploratory)
    )


def without_net_gain(judgement: Judgement, exploratory: bool) -> Judgement:
    """The judgement by the rules that wrote results of format 1, which ignore net gain."""
    strict = [condition for condition in judgement.conditions if condition.name != "net_gain"]
    paper = [condition for condition in strict if not condition.strict_only]
    return judgement._replace(
        conditions=strict, paper=_ruling(paper, exploratory), strict=_ruling(strict, exploratory)
    )


def _check(counts: Counts) -> None:
    adds_up = counts.retained + counts.exits == counts.channel_errors
    if min(counts) < 0 or not adds_up or not counts.broken <= counts.exposed <= counts.correct:
        raise InputError(
            f"{counts} is impossible: retained + arrived + other_wrong must equal channel_errors, "
            "and broken <= exposed <= correct."
        )


def _condition(name: str, observed: float | None, relation: str, threshold: float) -> Condition:
    passed = observed is not None and bool(_RELATIONS[relation](observed, threshold))
    return Condition(name, passed, observed, f"{relation} {threshold:g}")


def _harm_bounds(prefix: str, counts: Counts, rules: Rules) -> list[Condition]:
    return [
        _condition(
            prefix + name,
            clopper_pearson_upper(counts.broken, trials, rules.confidence),
            "<=",
            rules.max_collateral,
        )
        for name, trials in (
            ("collateral_bound", counts.correct),
            ("exposed_bound", counts.exposed),
        )
    ]


def _group_conditions(groups: Int[np.ndarray, "groups 8"], rules: Rules) -> list[Condition]:
    with_errors = groups[groups[:, 0] > 0, 1:4]
    units = with_errors if len(with_errors) else np.zeros((1, 3), int)
    hit, gain, _ = destination_rates(*np.unique(units, axis=0, return_counts=True), rules.bootstrap)
    groups_with_any = Counts(*np.count_nonzero(groups, axis=0).tolist())
    return [
        _condition("group_gain_interval", gain.low, ">", rules.min_gain),
        _condition("group_hit_interval", hit.low, ">", rules.min_hit),
        *_harm_bounds("group_", groups_with_any, rules),
    ]


def _ruling(conditions: list[Condition], exploratory: bool) -> Ruling:
    failed = [c.name for c in conditions if c.passed is not None and not c.passed]
    not_evaluated = [c.name for c in conditions if c.passed is None]
    if "zero_arm" in failed or "integrity" in failed:
        verdict = "VOID"
    elif "support" in failed and "net_gain" not in failed:
        verdict = "UNADJUDICABLE"
    elif failed:
        verdict = "DECLINE"
    else:
        verdict = "UNADJUDICABLE" if not_evaluated or exploratory else "ADMIT"
    return Ruling(verdict, failed, not_evaluated)
