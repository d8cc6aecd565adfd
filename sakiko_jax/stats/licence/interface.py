"""What a licence is: a list of criteria, and the rule that turns their outcomes into a verdict.

A criterion is written once. `Licence.rule` applies it to a real test, `Licence.admits` to the
planner's simulated ones, and reports take their words from it.
"""

from __future__ import annotations

import abc
import dataclasses
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np

from sakiko_jax.stats.licence.evidence import Evidence, SimulatedTests
from sakiko_jax.stats.licence.statistics import Statistic
from sakiko_jax.stats.rules import Rules, Ruling

if TYPE_CHECKING:
    from jaxtyping import Bool

_RELATIONS: dict[str, Callable[[Any, float], Any]] = {
    ">": operator.gt,
    ">=": operator.ge,
    "<=": operator.le,
}


class Condition(NamedTuple):
    """The outcome of one criterion in one test.

    Attributes:
      name: The criterion's.
      passed: None if it was not evaluated.
      observed: The statistic; None if it is undefined, or the criterion has none.
      needs: What the statistic must be, such as "> 0.5"; empty if there is none.
      strict_only: Whether the strict licence asks for it and the paper's does not.
    """

    name: str
    passed: bool | None
    observed: float | None = None
    needs: str = ""
    strict_only: bool = False


@dataclasses.dataclass(frozen=True, kw_only=True)
class Criterion(abc.ABC):
    """One thing that a licence asks of a test: a `Comparison` or a `Check`.

    Attributes:
      name: In results. Licences may share a criterion, but different ones need different names.
      meaning: What is measured, for the report's table.
      failure: What its failing means, as a sentence with no full stop.
      missing: Why it could not be evaluated, as a clause.
      since_format: The first format of result that was judged with it.
      earlier: What took its place in the formats before that; None if nothing did.
    """

    name: str
    meaning: str
    failure: str
    missing: str = "the test lacks what it needs"
    since_format: int = 1
    earlier: Criterion | None = None

    def in_format(self, result_format: int) -> Criterion | None:
        """This criterion as it was when results of that format were written, if it was at all."""
        if self.since_format <= result_format:
            return self
        return self.earlier and self.earlier.in_format(result_format)

    @abc.abstractmethod
    def evaluate(self, evidence: Evidence) -> Condition | None:
        """Its outcome in a real test; None if it does not apply to such a test."""

    @abc.abstractmethod
    def simulate(self, tests: SimulatedTests) -> Bool[np.ndarray, " tests"] | bool:
        """Whether it passes in each simulated test, or in all of them."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Comparison(Criterion):
    """A statistic must be on one side of a threshold. An undefined statistic fails.

    Attributes:
      statistic: What is measured.
      relation: How it must compare with the threshold.
      threshold: A number, or the name of a field of `Rules`.
      evaluable: Whether a test could have passed at all. If not, it is not evaluated.
    """

    statistic: Statistic
    relation: Literal[">", ">=", "<="]
    threshold: float | str
    evaluable: Callable[[Evidence], bool] = lambda evidence: True

    def evaluate(self, evidence: Evidence) -> Condition | None:
        """Measures and compares. None if the statistic needs groups, and the test has none."""
        if self.statistic.needs_groups and evidence.groups is None:
            return None
        observed, threshold = self.statistic.measure(evidence), self._threshold(evidence.rules)
        passed = observed is not None and bool(_RELATIONS[self.relation](observed, threshold))
        needs = f"{self.relation} {threshold:g}"
        return Condition(self.name, passed if self.evaluable(evidence) else None, observed, needs)

    def simulate(self, tests: SimulatedTests) -> Bool[np.ndarray, " tests"] | bool:
        """Compares in each simulated test. A statistic with no `margin` is taken to pass."""
        if self.statistic.margin is None:
            return True
        margin = self.statistic.margin(tests, self._threshold(tests.rules))
        return _RELATIONS[self.relation](margin, 0)

    def _threshold(self, rules: Rules) -> float:
        return getattr(rules, self.threshold) if isinstance(self.threshold, str) else self.threshold


@dataclasses.dataclass(frozen=True, kw_only=True)
class Check(Criterion):
    """A check on the run itself, whose failure makes it VOID. The planner assumes that it passes.

    Attributes:
      passed: Whether it did; None if it could not be made.
    """

    passed: Callable[[Evidence], bool | None]

    def evaluate(self, evidence: Evidence) -> Condition:
        """Whether the run passed."""
        return Condition(self.name, self.passed(evidence))

    def simulate(self, tests: SimulatedTests) -> bool:
        """True, since a simulated run has no faults."""
        return True


@dataclasses.dataclass(frozen=True)
class Licence:
    """A set of conditions under which an intervention may be called a repair.

    Attributes:
      criteria: All must pass for an ADMIT.
      since_format: The first format of result in which every result gives this licence's ruling.
        With None, only a result that it binds gives it. A new licence keeps None, since `verify`
        recomputes stored results, and they would not match with one more ruling.
      judges_whole_change: With no channel named, whether it judges all errors pooled. If not, it
        judges the largest channel, as an exploratory test.
      needs_unopened_rows: Whether a test is exploratory if another plan had opened its rows.
      has_certificate: Whether the result's `certified` explains its verdict, not its criteria.
    """

    criteria: tuple[Criterion, ...]
    since_format: int | None = None
    judges_whole_change: bool = False
    needs_unopened_rows: bool = False
    has_certificate: bool = False

    def conditions(self, evidence: Evidence) -> list[Condition]:
        """The outcome of each criterion that applies to this test."""
        outcomes = (criterion.evaluate(evidence) for criterion in self.criteria)
        return [condition for condition in outcomes if condition is not None]

    def rule(self, evidence: Evidence, exploratory: bool) -> Ruling:
        """Gives the first verdict that applies.

            VOID            a `Check` failed
            DECLINE         "net_gain" failed: lost accuracy needs no more errors to be seen
            UNADJUDICABLE   "support" failed: there are too few errors to judge
            DECLINE         another criterion failed
            UNADJUDICABLE   a criterion was not evaluated, or the test is exploratory
            ADMIT           otherwise

        Args:
          evidence: The test.
          exploratory: Whether anything was chosen with the test's rows in sight.

        Returns:
          The verdict, with the conditions that stood in the way of an ADMIT.
        """
        conditions = self.conditions(evidence)
        failed = [c.name for c in conditions if c.passed is not None and not c.passed]
        not_evaluated = [c.name for c in conditions if c.passed is None]
        if any(isinstance(c, Check) and c.name in failed for c in self.criteria):
            verdict = "VOID"
        elif "support" in failed and "net_gain" not in failed:
            verdict = "UNADJUDICABLE"
        elif failed:
            verdict = "DECLINE"
        else:
            verdict = "UNADJUDICABLE" if not_evaluated or exploratory else "ADMIT"
        return Ruling(verdict, failed, not_evaluated)

    def admits(self, tests: SimulatedTests) -> Bool[np.ndarray, " tests"]:
        """Whether `rule` would admit each of `tests`, given a bootstrap of very many draws."""
        admitted = np.ones(len(tests), bool)
        for criterion in self.criteria:
            if admitted.any():
                admitted &= criterion.simulate(tests)
        return admitted

    def reads(self, threshold: str) -> bool:
        """Whether a criterion has this field of `Rules`, such as "min_errors", as its threshold."""
        return any(isinstance(c, Comparison) and c.threshold == threshold for c in self.criteria)

    def can_plan(self, rules: Rules) -> bool:
        """Whether `admits` works under these rules. It simulates only a minimum gain of zero."""
        return not (rules.min_gain and self.reads("min_gain"))

    def bounds(self) -> set[str]:
        """The names of the criteria on an end of an interval, which more rows would tighten."""
        return {c.name for c in self.criteria if isinstance(c, Comparison) and c.statistic.is_bound}

    def in_format(self, result_format: int) -> Self:
        """This licence as it was when results of that format were written."""
        criteria = (criterion.in_format(result_format) for criterion in self.criteria)
        return dataclasses.replace(self, criteria=tuple(filter(None, criteria)))
