"""The working range, and the search for a strength, on known curves."""

import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from sakiko_jax.studies.propensity import calibration


def test_the_working_range_stops_at_the_first_break():
    broken = {-2: 0.0, -1: 0.5, 0: 0.1, 1: 0.15, 2: 0.3, 3: 0.0}
    assert calibration.working_range(broken, 0.1) == (0, 1)


@given(st.floats(0.15, 0.85), st.floats(-0.3, 0.3), st.floats(0.3, 0.6))
def test_the_search_meets_a_target_though_its_guide_is_off(target, error, spread):
    truth = scipy.stats.logistic(0, spread).cdf
    guide = {x: truth(x + error) for x in (-3, -2, -1, 0, 1, 2, 3)}
    (strength,) = calibration.search(guide, [target], lambda xs: {x: truth(x) for x in xs})
    assert truth(strength) == pytest.approx(target, abs=0.02)


def test_the_search_measures_once_and_stays_within_its_guide():
    asked = []

    def measure(strengths):
        asked.extend(strengths)
        return {x: 0.5 * x for x in strengths}

    assert calibration.search({0: 0.0, 1: 0.8}, [0.7, 0.9, 0.7], measure) == [1, None, 1]
    assert asked == [pytest.approx(0.875), 1]
