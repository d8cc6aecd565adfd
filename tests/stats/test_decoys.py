import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from experiments import calibration
from sakiko_jax.stats.decoys import (
    Slices,
    decoy_floor,
    draw_decoys,
    false_discovery_proportion,
    lift,
    lift_interval,
)


def test_lift_is_a_difference_of_error_rates():
    slices = Slices(np.array([20, 80]), np.array([10, 20]), 100, 30)
    np.testing.assert_allclose(lift(slices), [0.25, -0.25])
    standardised = lift(slices, standardised=True)
    assert standardised[0] == -standardised[1] == pytest.approx(0.25 / np.sqrt(1 / 20 + 1 / 80))


def test_the_lift_interval_is_newcombes():
    # Example (a) of Newcombe (1998): 56/70 against 48/80.
    bounds = lift_interval(Slices(np.array([70]), np.array([56]), 150, 104))
    np.testing.assert_allclose(bounds[:, 0], [0.0524, 0.3339], atol=1e-4)


def test_decoys_are_distributed_as_real_permutations():
    rng, errors = np.random.default_rng(0), np.arange(120) < 45
    sizes = np.array([60, 9, 100])
    drawn = draw_decoys(Slices(sizes, sizes * 0, 120, 45), 4000).errors
    for size, decoys in zip(sizes, drawn.T, strict=True):
        permuted = [rng.permutation(errors)[:size].sum() for _ in range(4000)]
        assert scipy.stats.ks_2samp(decoys, permuted).pvalue > 0.01


@given(st.integers(0, 1000), st.sampled_from([0.1, 0.5]))
def test_the_floor_follows_its_definition(seed, q):
    rng = np.random.default_rng(seed)
    real, decoys = rng.integers(-12, 13, 9) / 10, rng.integers(-8, 9, (20, 9)) / 10
    fdp = [(abs(decoys) >= t).sum() / (20 * (abs(real) >= t).sum()) for t in abs(real)]
    np.testing.assert_allclose(false_discovery_proportion(real, decoys), fdp)
    passing = [t for t, f in zip(abs(real), fdp, strict=True) if f <= q]
    assert decoy_floor(real, decoys, q) == min(passing, default=None)


def test_null_tables_rarely_report_and_rare_descriptors_blind_only_raw_lift():
    assert calibration.janus_rates(40, "standardised", lift=0.0)["any_confirmed"] <= 0.1
    found = {
        scale: calibration.janus_rates(8, scale, lift=0.2, rare=100)["planted_confirmed"]
        for scale in ("standardised", "paper")
    }
    assert found["standardised"] >= 0.75
    assert found["paper"] <= 0.5
