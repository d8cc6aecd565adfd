import time

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import beta, binom

from sakiko_jax.stats import gaffke
from sakiko_jax.stats.gaffke import Shares

SIX = Shares.of_groups(np.array([0, 0, 1, 0, 2, 0]), np.array([3, 1, 4, 2, 2, 6]))
seeded = settings(derandomize=True, deadline=None, max_examples=60)
group = st.integers(1, 9).flatmap(lambda t: st.tuples(st.integers(0, t), st.just(t)))
groups = st.lists(group, min_size=1, max_size=80)
thresholds = st.floats(0.001, 0.999)


def shares_of(pairs):
    return Shares.of_groups(*np.array(pairs).T)


def test_known_values():
    assert gaffke.p_value(SIX, 0.5) == pytest.approx(0.1388889, abs=1e-7)
    assert gaffke.guard_p_value(SIX, 0.5) == pytest.approx(0.1016667, abs=1e-7)
    for clean, p in ((59, 0.0484945), (58, 0.0510469)):
        for length in (1, 4):
            shares = shares_of([(0, length)] * clean)
            assert gaffke.p_value(shares, 0.05) == pytest.approx(p, abs=1e-7)


@pytest.mark.parametrize(
    ("events", "trials", "threshold"),
    [
        (0, 1, 0.5),
        (3, 9, 1 / 3),
        (27, 64, 0.5),
        (5, 900, 0.5),
        (0, 1_000_000, 3e-6),
        (999_999, 1_000_000, 1 - 1e-6),
        (49_700, 1_000_000, 0.05),
        (51_000, 1_000_000, 0.05),
    ],
)
def test_every_method_gives_the_binomial_tail_for_single_rows(events, trials, threshold):
    expected = pytest.approx(binom.cdf(events, trials, threshold), rel=1e-7, abs=0)
    weights = np.array([threshold, threshold - 1])
    repeats = np.array([trials - events, events + 1.0])
    assert gaffke.p_value(Shares.of_rows(events, trials), threshold) == expected
    assert gaffke.by_integral(weights, repeats) == expected
    if trials < 1000:
        assert gaffke.by_recursion(weights, repeats) == expected


@pytest.mark.parametrize("size", [12, 150])
def test_the_p_values_are_the_chances_that_define_them(size):
    stream = np.random.default_rng(size)
    trials = stream.integers(1, 8, size)
    events = stream.binomial(trials, 0.3)
    shares, threshold = Shares.of_groups(events, trials), events.sum() / trials.sum() + 0.02
    draws, imagined = stream.exponential(size=(40_000, size)), stream.exponential(size=40_000)
    by_group = draws @ (threshold - events / trials) <= (1 - threshold) * imagined
    by_row = draws @ (threshold * trials - events) <= (1 - threshold) * trials.mean() * imagined
    assert 0.05 < by_group.mean() < 0.95
    assert gaffke.p_value(shares, threshold) == pytest.approx(by_group.mean(), abs=0.01)
    assert gaffke.guard_p_value(shares, threshold) == pytest.approx(by_row.mean(), abs=0.01)


@seeded
@given(groups, thresholds, st.integers(1, 6))
def test_the_integral_agrees_with_the_recursion(pairs, threshold, copies):
    shares = shares_of([*pairs, (0, 1)] * copies)
    weights = np.append(threshold * shares.trials - shares.events, threshold - 1)
    repeats = np.append(shares.repeats, 1)
    exact = gaffke.by_recursion(weights, repeats)
    assert gaffke.by_integral(weights, repeats) == pytest.approx(exact, rel=1e-8, abs=1e-290)


@seeded
@given(groups, thresholds, thresholds)
def test_p_falls_with_a_looser_threshold_or_a_clean_group(pairs, first, second):
    tight, loose = sorted((first, second))
    p = gaffke.p_value(shares_of(pairs), tight)
    assert 0 <= gaffke.p_value(shares_of(pairs), loose) <= p + 1e-9 <= 1 + 2e-9
    assert gaffke.p_value(shares_of([*pairs, (0, 3)]), tight) <= p + 1e-9


@seeded
@given(groups)
def test_an_interval_holds_its_estimate_and_ends_where_the_test_passes(pairs):
    shares = shares_of(pairs)
    low, high = gaffke.interval(shares, 0.05)
    assert 0 <= low <= shares.mean <= high <= 1 and low < high
    assert high == 1 or gaffke.p_value(shares, high) == pytest.approx(0.05, abs=1e-5)


def test_single_rows_get_the_clopper_pearson_interval():
    expected = beta.ppf(0.05, 7, 134), beta.ppf(0.95, 8, 133)
    assert gaffke.interval(Shares.of_rows(7, 140), 0.05) == pytest.approx(expected, abs=1e-8)
    assert gaffke.interval(Shares.of_rows(0, 0), 0.05) == (0, 1)


def test_a_large_log_takes_seconds_and_matches_the_normal_limit():
    stream = np.random.default_rng(0)
    trials = stream.geometric(0.1, 300_000)
    events = stream.binomial(trials, 0.05)
    start = time.process_time()
    shares = Shares.of_groups(events, trials)
    low, high = gaffke.interval(shares, 0.05)
    assert time.process_time() - start < 5
    reach = 1.645 * np.std(events / trials) / np.sqrt(len(trials))
    assert (shares.mean - low, high - shares.mean) == pytest.approx((reach, reach), rel=0.02)
