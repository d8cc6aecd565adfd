"""Intervals have a width, and respect groups."""

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from experiments import calibration
from experiments import certified_calibration as simulation
from sakiko_jax import stats
from sakiko_jax.report.formats import interval
from sakiko_jax.stats import Counts, gaffke
from sakiko_jax.stats.bootstrap import DIFFERENCE_OF_SHARES
from sakiko_jax.stats.classifiers import assess
from sakiko_jax.stats.gaffke import Shares
from sakiko_jax.stats.intervals import group_rates
from sakiko_jax.stats.licence import LICENCES
from sakiko_jax.stats.means import Resampler

FEW = st.sampled_from([0, 1, 7])


def exact(events, trials):
    return tuple(scipy.stats.binomtest(events, trials).proportion_ci())


def test_no_break_in_121_rows_has_the_exact_interval():
    judgement = stats.judge(Counts(42, 1, 41, 0, 121, 0, 0, 41))
    assert judgement.rates.collateral == pytest.approx((0, *exact(0, 121)))
    assert judgement.rates.target_hit == pytest.approx((1, *exact(41, 41)))
    # The paper's licence still reads the paper's bound.
    assert {c.name: c.observed for c in judgement.conditions}["collateral_interval"] == 0


@given(FEW, FEW, FEW, FEW, FEW, FEW, st.sampled_from([None, 1, 3]))
def test_every_rate_has_a_width(retained, arrived, other, untouched, kept, broken, copies):
    errors, exposed = retained + arrived + other, kept + broken
    counts = Counts(errors, retained, arrived, other, untouched + exposed, exposed, broken, arrived)
    groups = copies and np.array([counts] * copies)
    totals = Counts(*(count * (copies or 1) for count in counts))
    rates = stats.judge(totals, groups=groups, rules=stats.Rules(draws=200)).rates
    for value, low, high in rates:
        assert (value, low, high) == (None,) * 3 or (-1 <= low <= value <= high <= 1 and low < high)


def test_a_resampler_widens_what_cannot_vary_or_gives_no_bounds():
    groups, half = np.arange(40) // 2, np.arange(40) % 2
    draws, unseen = Resampler(groups, seed=0, draws=200), exact(0, 20)[1]
    assert draws.share(half) == pytest.approx((0.5, 0.5 - unseen / 2, 0.5 + unseen / 2))
    nothing = draws.mean(np.zeros(40), limits=DIFFERENCE_OF_SHARES)
    assert nothing == pytest.approx((0, -unseen, unseen))
    assert draws.mean(np.full(40, 0.1)) == (pytest.approx(0.1), None, None)
    assert Resampler(groups, 0, 200, allow_zero_width=True).share(half) == (0.5, 0.5, 0.5)


def test_a_perfect_classifier_is_as_sure_as_its_rarer_class_allows():
    labels = (np.arange(60) < 12).astype(int)
    scores = assess(labels, np.eye(2)[labels], Resampler(np.arange(60) // 2, seed=0, draws=200))
    assert scores["auroc"] == pytest.approx({"value": 1, "low": exact(6, 6)[0], "high": 1})
    assert all(score["low"] < score["high"] for score in scores.values())


def test_no_interval_is_printed_with_equal_ends():
    assert interval({"value": 0.0, "low": 0.0, "high": exact(0, 20_000)[1]}) == (
        "0.000 [0.0000, 0.0002]"
    )
    assert interval({"value": 0.0, "low": 0.0, "high": 0.0}) == "0.000"


@pytest.mark.parametrize("size", [1, 6])
def test_groups_that_move_as_one_have_the_exact_interval_of_so_many_rows(size):
    kinds = [Counts(1, 0, 1, 0, 1, 1, 0, 1), Counts(1, 0, 0, 1, 1, 1, 1, 0)]
    rates = group_rates(size * np.repeat(kinds, [45, 5], axis=0), confidence=0.95)
    assert rates.target_hit == pytest.approx((0.9, *exact(45, 50)), abs=1e-6)
    assert rates.target_gain == pytest.approx(2 * np.array([0.9, *exact(45, 50)]) - 1, abs=1e-6)
    assert rates.collateral == pytest.approx((0.1, *exact(5, 50)), abs=1e-6)


def test_the_pooled_p_value_is_the_chance_that_defines_it():
    events, trials = np.array([0, 0, 1, 0, 2, 0]), np.array([3, 1, 4, 2, 2, 6])
    waits = np.random.default_rng(0).exponential(size=(200_000, 7))
    chance = np.mean(waits @ np.append(0.5 * trials - events, -0.5 * 6) <= 0)
    p_value = gaffke.pooled_p_value(Shares.of_groups(events, trials), 0.5)
    assert p_value == pytest.approx(chance, abs=0.003)


@pytest.mark.parametrize(
    ("odd_group", "failed"),
    [
        (Counts(30, 0, 30, 0, 0, 0, 0, 30), ["group_gain_interval", "group_hit_interval"]),
        (Counts(0, 0, 0, 0, 200, 200, 30, 0), ["group_collateral_bound", "group_exposed_bound"]),
    ],
    ids=["every error is in one dialogue", "every break is in one long dialogue"],
)
def test_strict_is_not_convinced_by_one_dialogue(odd_group, failed):
    fix = int(not odd_group.channel_errors)
    groups = np.array([Counts(fix, 0, fix, 0, 5, 5, 0, fix)] * 200 + [odd_group])
    evidence, strict = calibration.evidence_of(groups), LICENCES["strict"]
    assert strict.rule(evidence, False) == ("DECLINE", failed, [])
    assert strict.in_format(3).rule(evidence, False).verdict == "ADMIT"


def test_on_dialogues_only_the_papers_licence_admits_harm_often():
    harmful = simulation.BOUNDARIES["harm"]
    shares = calibration.licence_rates(harmful, simulation.DIALOGUES, rows=1000, tests=100)
    assert max(shares["strict"], shares["certified"]) <= 0.07 < shares["paper"]
    assert shares["paper_harm"] < 0.9 < min(shares["reported_harm"], shares["reported_gain"])


@pytest.mark.parametrize("layout", [simulation.ROWS, simulation.DIALOGUES], ids=["rows", "groups"])
def test_the_calibrations_shortcuts_agree_with_the_licences(layout):
    test = simulation.sample(simulation.Truth(harm=0.01), layout, 1000, np.random.default_rng(0))
    evidence, certificate = calibration.evidence_of(test), stats.certify(test)
    for name, licence in LICENCES.items():
        admitted = licence.rule(evidence, False).verdict == "ADMIT"
        assert calibration.admits(name, evidence) == admitted
    seen = {c.name: c.observed for c in LICENCES["strict"].conditions(evidence)}
    reported = evidence.reported_rates
    lows = {
        "paper_hit": seen["hit_interval"],
        "strict_hit": min(seen["hit_interval"], seen.get("group_hit_interval", 1)),
        "certified_hit": 1 - certificate.conditions[0].high,
        "reported_hit": reported.target_hit.low,
        "reported_gain": reported.target_gain.low,
    }
    bounds = "collateral_interval", "collateral_bound", "group_collateral_bound"
    highs = {
        "paper_harm": seen["collateral_interval"],
        "strict_harm": max(seen.get(name, 0) for name in bounds),
        "reported_harm": reported.collateral.high,
    }
    for ends, inwards in ((lows, 1e-4), (highs, -1e-4)):
        for name, end in ends.items():
            assert calibration.covered(evidence, *[end + inwards] * 3)[name], name
            assert not calibration.covered(evidence, *[end - inwards] * 3)[name], name
