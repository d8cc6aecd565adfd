import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from sakiko_jax import InputError, stats
from sakiko_jax.stats import Counts
from sakiko_jax.stats.binomial import fisher
from sakiko_jax.stats.bootstrap import Bootstrap
from sakiko_jax.stats.intervals import rates
from sakiko_jax.stats.licence import LICENCES
from sakiko_jax.stats.licence.evidence import Evidence


def counts_of(n, a, o, b, c, exposed):
    return Counts(n, n - a - o, a, o, c, exposed, b, a)


def judge(counts, randoms=59, **options):
    still = counts._replace(retained=counts.channel_errors, arrived=0, other_wrong=0)
    return stats.judge(counts, [still] * randoms, **{"zero_arm": True} | options)


QWEN_8B = counts_of(87, 38, 14, 0, 211, 6)
INTERVALS = ["gain_interval", "hit_interval"]


@pytest.mark.parametrize(
    ("counts", "hit", "gain", "verdict", "failed"),
    [
        (QWEN_8B, (0.731, 0.604, 0.846), (0.276, 0.115, 0.425), "ADMIT", []),
        (
            counts_of(124, 37, 27, 1, 214, 50),
            (0.578, 0.456, 0.697),
            (0.081, -0.048, 0.202),
            "DECLINE",
            INTERVALS,
        ),
        (
            counts_of(96, 17, 10, 1, 223, 11),
            (0.630, 0.444, 0.815),
            (0.073, -0.031, 0.177),
            "DECLINE",
            INTERVALS,
        ),
    ],
)
def test_the_papers_verdicts_and_intervals(counts, hit, gain, verdict, failed):
    judgement = judge(counts)
    assert judgement.paper == (verdict, failed, [])
    assert judgement.p_value == 1 / 60
    assert judgement.rates.target_hit == pytest.approx(hit, abs=0.015)
    assert judgement.rates.target_gain == pytest.approx(gain, abs=0.015)


def test_strict_declines_what_six_exposed_rows_cannot_show():
    assert stats.clopper_pearson_upper(0, 211) == pytest.approx(0.0141, abs=5e-5)
    assert judge(QWEN_8B).strict == ("DECLINE", ["exposed_bound"], [])
    assert judge(QWEN_8B._replace(exposed=59)).strict.verdict == "ADMIT"
    assert judge(QWEN_8B._replace(exposed=58)).strict.verdict == "DECLINE"
    assert judge(QWEN_8B._replace(exposed=0)).strict.failed == ["exposed_bound"]


@pytest.mark.parametrize(
    ("counts", "options", "verdict", "not_evaluated"),
    [
        (counts_of(10, 0, 9, 0, 9, 0), {"zero_arm": False}, "VOID", []),
        (QWEN_8B, {"integrity": False}, "VOID", []),
        (counts_of(29, 0, 9, 0, 99, 9), {}, "UNADJUDICABLE", []),
        (counts_of(30, 30, 0, 0, 99, 9), {}, "ADMIT", []),
        (counts_of(30, 0, 0, 0, 99, 9), {"randoms": 0}, "DECLINE", ["specificity"]),
        (QWEN_8B, {"randoms": 18}, "UNADJUDICABLE", ["specificity"]),
        (QWEN_8B, {"randoms": 19}, "ADMIT", []),
        (QWEN_8B, {"zero_arm": None}, "UNADJUDICABLE", ["zero_arm"]),
        (QWEN_8B, {"exploratory": True}, "UNADJUDICABLE", []),
        (counts_of(87, 80, 0, 0, 0, 0), {}, "DECLINE", []),
    ],
)
def test_the_first_verdict_that_applies(counts, options, verdict, not_evaluated):
    ruling = judge(counts, **options).paper
    assert (ruling.verdict, ruling.not_evaluated) == (verdict, not_evaluated)


@pytest.mark.parametrize("errors", [30, 20], ids=["supported", "too few errors"])
def test_an_edit_that_breaks_more_than_it_fixes_is_declined(errors):
    harmful = counts_of(errors, errors, 0, errors + 1, 2000, 2000)
    judgement = judge(harmful)
    assert judgement.paper.verdict == judgement.strict.verdict == "DECLINE"
    assert judgement.paper.failed[-1] == "net_gain"
    assert judge(harmful, integrity=False).paper.verdict == "VOID"
    even = judge(harmful._replace(broken=errors))
    assert even.paper.verdict == ("ADMIT" if errors == 30 else "UNADJUDICABLE")
    still = harmful._replace(retained=errors, arrived=0)
    evidence = Evidence(harmful, [still] * 59, True, True, None, stats.Rules())
    for name in ("paper", "strict"):
        assert LICENCES[name].in_format(1).rule(evidence, False) == getattr(even, name)


def test_thresholds_are_exact():
    assert "collateral" not in judge(counts_of(87, 38, 14, 7, 140, 99)).paper.failed
    assert "hit" in judge(counts_of(87, 21, 21, 0, 140, 99)).paper.failed
    assert "coverage" not in judge(counts_of(70, 7, 0, 0, 140, 99)).strict.failed
    tied = stats.judge(QWEN_8B, [QWEN_8B] * 3 + [counts_of(87, 0, 0, 0, 211, 6)] * 56)
    assert (tied.p_value, tied.paper.failed) == (4 / 60, ["specificity"])


def test_a_zero_denominator_is_undefined():
    estimates = rates(counts_of(40, 0, 0, 0, 10, 0), Bootstrap())
    assert estimates.target_hit == estimates.collateral_exposed == (None, None, None)
    assert rates(counts_of(0, 0, 0, 0, 0, 0), Bootstrap()).target_gain == (None, None, None)


def test_impossible_counts_are_refused():
    with pytest.raises(InputError, match="impossible"):
        stats.judge(QWEN_8B._replace(broken=7))


def test_groups_that_move_together_count_as_one():
    # Six groups of twenty: four arrive and two go sideways.
    groups = np.array([counts_of(20, 20, 0, 0, 30, 30)] * 4 + [counts_of(20, 0, 20, 0, 30, 30)] * 2)
    judgement = judge(Counts(*groups.sum(axis=0).tolist()), groups=groups)
    assert judgement.paper.verdict == "ADMIT"
    names = "gain_interval", "hit_interval", "collateral_bound", "exposed_bound"
    assert judgement.strict.failed == [f"group_{name}" for name in names]


def test_intervals_agree_with_scipys_bootstrap_of_rows():
    fates = np.repeat([0, 1, -1], [150, 170, 80])
    theirs = scipy.stats.bootstrap((fates,), np.mean, method="percentile", rng=0)
    ours = rates(counts_of(400, 170, 80, 0, 1, 1), Bootstrap()).target_gain
    assert ours[1:] == pytest.approx(theirs.confidence_interval, abs=0.006)


@given(st.lists(st.tuples(*[st.integers(0, 2)] * 3, st.booleans()), min_size=12, max_size=12))
def test_counts_agree_with_a_plain_loop(table):
    gold, baseline, prediction, fired = np.array(table).T
    errors = [p for g, b, p, _ in table if (g, b) == (0, 1)]
    correct = [(p != g, f) for g, b, p, f in table if g == b]
    broken, fixed = sum(b for b, _ in correct), sum(b != g == p for g, b, p, _ in table)
    exposed = sum(b or f for b, f in correct)
    expected = len(errors), *map(errors.count, (1, 0, 2)), len(correct), exposed, broken, fixed
    assert stats.count(gold, baseline, prediction, (0, 1), fired) == expected
    same, other = (sum(g != b and g != p and (p == b) == s for g, b, p, _ in table) for s in (1, 0))
    fates = stats.transitions(gold, baseline, prediction)
    assert fates == (fixed, same, other, broken, len(correct) - broken)
    matrix = metrics.confusion_matrix(gold, prediction, labels=range(3))
    np.testing.assert_array_equal(stats.confusion(gold, prediction, 3), matrix)


@given(st.sampled_from([1, 7, 211, 10_000, 3_000_000]), st.floats(0, 1))
def test_exact_bounds_and_tests_agree_with_scipy(n, share):
    k = round(n * share)
    bound = scipy.stats.binomtest(k, n, alternative="less").proportion_ci(0.95).high
    assert stats.clopper_pearson_upper(k, n) == pytest.approx(bound, rel=1e-5)
    k = max(0, round(n / 2 - share * n**0.5))
    assert stats.mcnemar(k, n - k) == pytest.approx(scipy.stats.binomtest(k, n).pvalue, rel=1e-4)
    table = [[k, n - k], [n, n]]
    tails = [scipy.stats.fisher_exact(table, side).pvalue for side in ("less", "greater")]
    assert fisher(k, n, n, 2 * n) == pytest.approx(min(1, 2 * min(tails)), rel=1e-5)


@given(st.integers(0, 1000))
def test_auc_agrees_with_scikit_learn(seed):
    labels, scores = np.arange(30) < 12, np.random.default_rng(seed).integers(0, 6, 30)
    assert stats.roc_auc(labels, scores) == pytest.approx(metrics.roc_auc_score(labels, scores))
