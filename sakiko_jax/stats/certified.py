"""The certified licence: three tests that an intervention must all pass to be called a repair.

A group is a set of related rows, such as a dialogue. Groups are taken to be independent, and rows
within one are not. Each condition says that a share, averaged over groups, is below a threshold:

    condition   share                                   threshold
    direction   other wrong / (arrived + other wrong)   1/2
    worth       broken / (fixed + broken)               1 / (1 + rules.worth)
    harm        broken / correct                        rules.max_collateral

A false ADMIT must reject a true null, so each is tested at the full level, `rules.max_p`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypedDict, cast

import numpy as np

from sakiko_jax.errors import InputError
from sakiko_jax.stats import gaffke
from sakiko_jax.stats.binomial import cdf
from sakiko_jax.stats.destinations import Counts
from sakiko_jax.stats.gaffke import Shares
from sakiko_jax.stats.precision import float64
from sakiko_jax.stats.rules import DEFAULT_RULES, Rules, Ruling

if TYPE_CHECKING:
    from jaxtyping import Bool, Int

Groups: TypeAlias = 'Int[np.ndarray, "groups 8"] | Counts'
"""The fields of `Counts` in each group, or one `Counts` for independent rows."""

MAX_GROUPS = 100_000_000
_GUARDED = ("worth", "harm")
_ROUNDING = 1e-12  # A mean of shares that equals its threshold may be computed just below it.
_WIDEST_LEVEL = 0.25  # At a level above 1/e, a bound could cross its estimate.


class Condition(NamedTuple):
    """One test. Lower shares are better, and passing means being surely below the threshold.

    Attributes:
      name: "direction", "worth" or "harm".
      estimate: The mean share over groups; None if no group has a trial.
      low: A one-sided lower bound on that mean, at the level `rules.max_p`.
      high: The upper bound. It is below the threshold when `p_value` passes.
      threshold: What the share must be below.
      p_value: With groups weighted equally.
      guard_p: With rows weighted equally; None for `direction`, which has no guard.
      groups: How many groups have a trial.
      passed: Whether both p-values are at most `rules.max_p`.
      events: The share's numerator, over all rows.
      trials: Its denominator.
      refuted: Whether the estimate itself is on the wrong side, so that more rows would not help.
    """

    name: str
    estimate: float | None
    low: float
    high: float
    threshold: float
    p_value: float
    guard_p: float | None
    groups: int
    passed: bool
    events: int
    trials: int
    refuted: bool


class CertifiedConditionFields(TypedDict):
    """The fields of `Condition`, as they appear in a result."""

    name: str
    estimate: float | None
    low: float
    high: float
    threshold: float
    p_value: float
    guard_p: float | None
    groups: int
    passed: bool
    events: int
    trials: int
    refuted: bool


class CertificateFields(TypedDict):
    """The fields of `Certificate`, as they appear in a result."""

    verdict: str
    failed: list[str]
    conditions: list[CertifiedConditionFields]
    largest_p: float
    groups_needed: int | None
    groups: int
    level: float
    exploratory: bool


class Certificate(NamedTuple):
    """The certified licence's verdict and its evidence.

    Attributes:
      verdict: "ADMIT", "DECLINE", "UNADJUDICABLE" or "VOID".
      failed: The conditions not passed, then "zero_arm" and "integrity" if those checks failed.
      conditions: `direction`, `worth` and `harm`, in that order.
      largest_p: Over the conditions and their guards.
      groups_needed: For an UNADJUDICABLE, the size at which a test with these same shares would
        pass, to compare with `groups`. None for other verdicts, and where no size would do.
      groups: The size of this test, with the groups in which nothing happened.
      level: What every p-value must be at most.
      exploratory: Whether ADMIT was ruled out beforehand.
    """

    verdict: str
    failed: list[str]
    conditions: list[Condition]
    largest_p: float
    groups_needed: int | None
    groups: int
    level: float
    exploratory: bool

    def to_json(self) -> CertificateFields:
        """The same fields as plain JSON values, with each condition a dictionary."""
        conditions = [condition._asdict() for condition in self.conditions]
        return cast(CertificateFields, self._asdict() | {"conditions": conditions})


class _Test(NamedTuple):
    """A condition before its interval, which costs far more than its p-values."""

    name: str
    shares: Shares
    threshold: float
    p_value: float
    guard_p: float | None

    @classmethod
    def run(cls, name: str, shares: Shares, threshold: float) -> _Test:
        guard_p = gaffke.guard_p_value(shares, threshold) if name in _GUARDED else None
        return cls(name, shares, threshold, gaffke.p_value(shares, threshold), guard_p)

    @property
    def largest_p(self) -> float:
        return max(self.p_value, self.guard_p or 0.0)

    @property
    def refuted(self) -> bool:
        if (mean := self.shares.mean) is None:
            # Nothing moved, which is no repair. Having no correct rows only leaves harm unknown.
            return self.name != "harm"
        events, trials = self.shares.totals
        worst = max(mean, events / trials) if self.name in _GUARDED else mean
        return worst >= self.threshold - _ROUNDING

    def passes(self, level: float) -> bool:
        return self.largest_p <= level and self.shares.groups > 0 and not self.refuted


def certify(
    groups: Groups,
    *,
    zero_arm: bool | None = None,
    integrity: bool = True,
    exploratory: bool = False,
    rules: Rules = DEFAULT_RULES,
    rows: int | None = None,
) -> Certificate:
    """Applies the certified licence to one intervention.

    It asks whether errors that move mostly reach gold (`direction`), whether fixes outnumber
    breaks `rules.worth` to one (`worth`), and whether under `rules.max_collateral` of correct rows
    break (`harm`). Each p-value is Gaffke's, which for single rows is the exact binomial one.

    The verdict is VOID if the zero arm or the records failed their checks, and ADMIT if every p is
    at most `rules.max_p`. Otherwise it is DECLINE if an estimate is on the wrong side of its
    threshold or nothing moved, and UNADJUDICABLE if there is only too little evidence.

    Args:
      groups: The fields of `Counts` in each group, [groups, 8], as `count_by` gives them; or one
        `Counts`, if the rows are independent.
      zero_arm: Whether a zero dose reproduced the baseline. None, for no zero arm, can be admitted.
      integrity: Whether the records are complete and consistent.
      exploratory: An exploratory test is never admitted.
      rules: The thresholds: `worth`, `max_collateral` and `max_p`.
      rows: With one `Counts`, the size of the test, which scales `groups_needed`. By default it is
        the channel's errors plus the correct rows.

    Returns:
      The verdict, with each condition's estimate, bounds and p-values.

    Raises:
      InputError: If the counts are impossible, or a threshold is out of range.

    >>> certify(Counts(50, 9, 41, 0, correct=121, exposed=8, broken=0, fixed=41)).verdict
    'ADMIT'
    >>> unsure = certify(Counts(87, 23, 37, 27, correct=214, exposed=9, broken=1, fixed=40))
    >>> unsure.verdict, unsure.failed, round(unsure.largest_p, 3)
    ('UNADJUDICABLE', ['direction'], 0.13)
    """
    tests = _tests(groups, rules)
    verdict, failed, _ = _ruling(tests, zero_arm, integrity, exploratory, rules)
    if isinstance(groups, Counts):
        size = int(rows or groups.channel_errors + groups.correct)
    else:
        size = len(groups)
    unsettled = [test for test in tests if test.name in failed and verdict == "UNADJUDICABLE"]
    return Certificate(
        verdict=verdict,
        failed=failed,
        conditions=[_condition(test, rules.max_p) for test in tests],
        largest_p=max(test.largest_p for test in tests),
        groups_needed=_groups_needed(unsettled, size, rules.max_p) if unsettled else None,
        groups=size,
        level=float(rules.max_p),
        exploratory=bool(exploratory),
    )


def ruling(
    groups: Groups,
    *,
    zero_arm: bool | None = None,
    integrity: bool = True,
    exploratory: bool = False,
    rules: Rules = DEFAULT_RULES,
) -> Ruling:
    """`certify` without the bounds and the forecast, at a small part of its cost.

    Args:
      groups: As for `certify`.
      zero_arm: As for `certify`.
      integrity: As for `certify`.
      exploratory: As for `certify`.
      rules: The thresholds.

    Returns:
      The verdict and the failed conditions.

    Raises:
      InputError: If the counts are impossible, or a threshold is out of range.
    """
    return _ruling(_tests(groups, rules), zero_arm, integrity, exploratory, rules)


@float64()
def all_pass(counts: Counts, rules: Rules) -> Bool[np.ndarray, " tests"]:
    """Whether all three conditions pass, in many tests of independent rows at once.

    For such rows Gaffke's p-value is the binomial tail, which can be computed for a whole array.

    Args:
      counts: With an array [tests] in each field.
      rules: The thresholds.

    Returns:
      For each test, [tests], whether `ruling` would find no failed condition.
    """
    passed = [
        (np.asarray(cdf(events, trials, threshold)) <= rules.max_p) & (events < threshold * trials)
        for events, trials, threshold in _claims(counts, rules).values()
    ]
    return np.all(passed, axis=0)


def seal_chain(settings: Sequence[Groups], rules: Rules = DEFAULT_RULES) -> list[int]:
    """Chooses, on dev rows, which settings of a fix to test and in what order.

    The surest setting, the one whose largest p-value is smallest, goes first. A less sure one
    follows only if its utility, fixed - `rules.worth` · broken, beats that of all before it.

    Args:
      settings: The dev counts of each setting, such as each pair of dose and threshold.
      rules: The thresholds.

    Returns:
      Indices of `settings`, in the order in which `certify_chain` is to test them.

    Raises:
      InputError: If any counts are impossible, or a threshold is out of range.
    """
    largest_p = [max(test.largest_p for test in _tests(groups, rules)) for groups in settings]
    totals = [_totals(groups) for groups in settings]
    utility = [counts.fixed - rules.worth * counts.broken for counts in totals]
    chain: list[int] = []
    for i in sorted(range(len(settings)), key=lambda i: (largest_p[i], -utility[i])):
        if not chain or utility[i] > utility[chain[-1]]:
            chain.append(i)
    return chain


def certify_chain(
    chain: Sequence[Groups],
    *,
    zero_arm: bool | None = None,
    integrity: bool = True,
    exploratory: bool = False,
    rules: Rules = DEFAULT_RULES,
) -> tuple[int, list[Certificate]]:
    """Certifies sealed settings in order on test rows, and stops at the first that fails.

    The order was fixed beforehand, so a bad setting ships only if the first bad one passes. Each
    is therefore tested at the full level. The estimates of the one that ships are a little
    optimistic, since it was chosen for having passed.

    Args:
      chain: The test counts of each setting, in the order that `seal_chain` gave.
      zero_arm: As for `certify`.
      integrity: As for `certify`.
      exploratory: The chain is walked as usual, but nothing is admitted.
      rules: The thresholds.

    Returns:
      The position in `chain` of the last setting that passed, or 0 if the first failed; and the
      certificates of those tested. The verdict is that of the certificate at this position.

    Raises:
      InputError: If the chain is empty, any counts are impossible, or a threshold is out of range.
    """
    if not len(chain):
        raise InputError("The chain has no setting to certify.")
    certificates: list[Certificate] = []
    for position, groups in enumerate(chain):
        certificate = certify(
            groups, zero_arm=zero_arm, integrity=integrity, exploratory=exploratory, rules=rules
        )
        certificates.append(certificate)
        if certificate.failed:
            return max(position - 1, 0), certificates
    return len(chain) - 1, certificates


def _claims(counts: Counts, rules: Rules) -> dict[str, tuple[Any, Any, float]]:
    """Each condition's events, trials and threshold. The fields of `counts` may be arrays."""
    return {
        "direction": (counts.other_wrong, counts.exits, 0.5),
        "worth": (counts.broken, counts.fixed + counts.broken, 1 / (1 + rules.worth)),
        "harm": (counts.broken, counts.correct, float(rules.max_collateral)),
    }


def _tests(groups: Groups, rules: Rules) -> list[_Test]:
    shares_of = Shares.of_rows if isinstance(groups, Counts) else Shares.of_groups
    return [
        _Test.run(name, shares_of(events, trials), threshold)
        for name, (events, trials, threshold) in _claims(_checked(groups), rules).items()
    ]


def _checked(groups: Groups) -> Counts:
    """Checked counts: numbers for independent rows, and for groups an array in each field."""
    table = np.asarray(groups)
    shaped = isinstance(groups, Counts) or table.shape[1:] == (len(Counts._fields),)
    if not shaped or table.dtype.kind not in "iu":
        raise InputError(
            "Give a Counts, or whole numbers of shape (groups, 8) as count_by returns them, not "
            f"{table.dtype} of shape {table.shape}."
        )
    counts = Counts(*table.astype(np.int64).T)
    too_many = (counts.exits > counts.channel_errors) | (counts.broken > counts.correct)
    if np.any(table < 0) or np.any(too_many):
        raise InputError(
            "These counts are impossible: none may be negative, arrived + other_wrong is at most "
            "channel_errors, and broken is at most correct."
        )
    return counts


def _totals(groups: Groups) -> Counts:
    return groups if isinstance(groups, Counts) else Counts(*np.sum(groups, axis=0).tolist())


def _ruling(
    tests: list[_Test], zero_arm: bool | None, integrity: bool, exploratory: bool, rules: Rules
) -> Ruling:
    failed = [test.name for test in tests if not test.passes(rules.max_p)]
    checks = {"zero_arm": zero_arm is None or zero_arm, "integrity": integrity}
    if faults := [name for name, passed in checks.items() if not passed]:
        return Ruling("VOID", failed + faults, [])
    if any(test.refuted for test in tests):
        return Ruling("DECLINE", failed, [])
    return Ruling("UNADJUDICABLE" if failed or exploratory else "ADMIT", failed, [])


def _condition(test: _Test, level: float) -> Condition:
    shares = test.shares
    low, high = gaffke.interval(shares, min(level, _WIDEST_LEVEL))
    events, trials = shares.totals
    return Condition(
        name=test.name,
        estimate=shares.mean,
        low=low,
        high=high,
        threshold=test.threshold,
        p_value=test.p_value,
        guard_p=test.guard_p,
        groups=shares.groups,
        passed=test.passes(level),
        events=events,
        trials=trials,
        refuted=test.refuted,
    )


def _groups_needed(unsettled: list[_Test], size: int, level: float) -> int | None:
    def enough(groups: int) -> bool:
        return all(
            _Test.run(test.name, test.shares.scaled(groups / size), test.threshold).passes(level)
            for test in unsettled
        )

    low, high = size, 2 * size
    while not enough(high):
        if high >= MAX_GROUPS:
            return None
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if enough(middle) else (middle, high)
    return high
