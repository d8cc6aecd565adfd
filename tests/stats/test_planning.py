import numpy as np
import pytest
import scipy.stats

from experiments import calibration
from sakiko_jax import InputError, stats
from sakiko_jax.stats import bootstrap_limit, certified, planning
from sakiko_jax.stats.licence import LICENCES


def scenario(**changes):
    rates = {"hit": 0.6, "exit": 0.6, "exposure": 0.5, "harm": 0.01}
    return stats.Scenario(**rates | {"channel_share": 0.2, "correct_share": 0.4} | changes)


def test_the_published_exact_binomial_figures():
    hits = 0.73, 0.68, 0.63, 0.60, 0.58, 0.55
    assert [planning.exits_for_exact_test(hit) for hit in hits] == [30, 49, 93, 158, 245, 620]
    assert [planning.exposed_to_bound_harm(breaks) for breaks in range(4)] == [59, 93, 124, 153]


@pytest.mark.parametrize("licence", ["paper", "strict"])
@pytest.mark.parametrize(
    ("rows", "rates"), [(400, {"hit": 0.7}), (4000, {"hit": 0.55, "harm": 0.03})]
)
def test_the_planner_rules_as_the_licence_does(licence, rows, rates):
    tests = scenario(**rates).sample(rows, 120)
    judged = (calibration.evidence_of(stats.Counts(*row)) for row in tests.tolist())
    real = np.array([LICENCES[licence].rule(e, False).verdict == "ADMIT" for e in judged])
    assert 0.1 < real.mean() < 0.9
    assert (planning.admits(tests, LICENCES[licence], stats.Rules()) == real).mean() > 0.96


def test_the_planner_certifies_as_the_licence_does():
    tests = scenario(hit=0.7, harm=0.03).sample(400, 200)
    real = [certified.ruling(stats.Counts(*row)).verdict == "ADMIT" for row in tests.tolist()]
    assert 0.1 < np.mean(real) < 0.9
    rules = stats.Rules(min_gain=0.1)
    assert planning.admits(tests, LICENCES["certified"], rules).tolist() == real
    with pytest.raises(InputError, match="only a minimum gain of zero"):
        planning.admits(tests, LICENCES["paper"], rules)


@pytest.mark.parametrize("licence", ["paper", "strict"])
def test_no_size_is_enough_for_an_edit_that_lowers_accuracy(licence):
    lowering = scenario(hit=1.0, exposure=1.0, harm=0.03, channel_share=0.01, correct_share=0.9)
    assert stats.rows_needed(lowering, licence) is None
    assert planning.rows_to_admit(lowering, LICENCES[licence].in_format(1), stats.Rules()) < 5000


@pytest.mark.parametrize("fates", [(35, 38, 14), (0, 9, 4), (60, 2, 1), (300, 390, 340)])
def test_the_bootstraps_limit_is_a_sum_of_binomials(fates):
    errors, moved = sum(fates), sum(fates[1:])
    exits = np.arange(errors + 1)
    weights = scipy.stats.binom.pmf(exits, errors, moved / errors)
    expected = weights @ scipy.stats.binom.cdf(exits // 2, exits, fates[1] / moved)
    counts = stats.Counts(*np.array([[errors, *fates, 0, 0, 0, 0]]).T)
    assert bootstrap_limit.chance_of_low_hit(counts, 0.5) == pytest.approx([expected], abs=1e-6)


def test_the_licence_needs_more_exits_than_the_exact_test():
    rows = stats.rows_needed(scenario())
    assert rows * 0.2 * 0.6 == pytest.approx(190, rel=0.08)
    assert stats.power(scenario(), rows) >= 0.8 > stats.power(scenario(), int(0.85 * rows))


def test_no_size_is_enough_for_a_useless_or_harmful_edit():
    assert stats.rows_needed(scenario(hit=0.5)) is None
    assert stats.rows_needed(scenario(harm=0.08), "strict") is None


def test_rates_must_be_shares():
    with pytest.raises(InputError, match="hit is a share"):
        scenario(hit=60)
