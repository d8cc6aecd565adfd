"""The paper's and the strict licence side by side, from counts alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from sakiko_jax.stats.destinations import Counts
from sakiko_jax.stats.intervals import Rates
from sakiko_jax.stats.licence import paper, strict
from sakiko_jax.stats.licence.evidence import Evidence
from sakiko_jax.stats.licence.interface import Condition, Licence
from sakiko_jax.stats.rules import DEFAULT_RULES, Rules, Ruling

if TYPE_CHECKING:
    from jaxtyping import Int

_STRICT_ONLY = {criterion.name for criterion in strict.CRITERIA}


class Judgement(NamedTuple):
    """What `judge` returns.

    Attributes:
      rates: The real arm's, with intervals that respect any groups and never have zero width.
        The paper's conditions read a plain bootstrap of rows, so their bounds may be tighter.
      p_value: Against the random arms; None if there are none.
      conditions: The paper's, and then those that only the strict licence has.
      paper: The ruling of the paper's licence.
      strict: That of the strict licence.
    """

    rates: Rates
    p_value: float | None
    conditions: list[Condition]
    paper: Ruling
    strict: Ruling


def judge(
    counts: Counts,
    randoms: Sequence[Counts] = (),
    *,
    zero_arm: bool | None = None,
    integrity: bool = True,
    exploratory: bool = False,
    groups: Int[np.ndarray, "groups 8"] | None = None,
    rules: Rules = DEFAULT_RULES,
) -> Judgement:
    """Applies the paper's and the strict licence to one channel.

    The paper's (SAKIKO, arXiv 2609.36138) asks that the errors that move mostly reach gold, by more
    than luck or a random direction would give, and that few correct rows break. The strict one
    adds exact bounds on harm and a least share of errors repaired, and counts a group of related
    rows as one. Under both, an intervention that breaks more rows than it fixes is declined,
    however few the channel's errors are.

    Args:
      counts: Of the real arm, as `count` gives them.
      randoms: Of each arm that used a random direction. At the default level, ADMIT needs 19.
      zero_arm: Whether a zero dose reproduced the baseline; None if there was none.
      integrity: Whether the records are complete and consistent.
      exploratory: An exploratory run is never admitted.
      groups: The real arm's `count_by` group, [groups, 8], where rows are not independent.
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
    evidence = Evidence(counts, randoms, zero_arm, integrity, groups, rules)
    return Judgement(
        evidence.reported_rates,
        evidence.p_value,
        conditions_of([paper.LICENCE, strict.LICENCE], evidence),
        paper.LICENCE.rule(evidence, exploratory),
        strict.LICENCE.rule(evidence, exploratory),
    )


def conditions_of(licences: Sequence[Licence], evidence: Evidence) -> list[Condition]:
    """The conditions of several licences in one list, in which a shared one occurs once."""
    by_name = {c.name: c for licence in licences for c in licence.conditions(evidence)}
    return [c._replace(strict_only=c.name in _STRICT_ONLY) for c in by_name.values()]
