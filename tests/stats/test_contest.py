import dataclasses
import itertools

import numpy as np
import pytest
import scipy.stats

from experiments import contest_calibration as simulation
from sakiko_jax import InputError
from sakiko_jax.stats import Counts, Rules, gaffke
from sakiko_jax.stats.certified import certify_chain
from sakiko_jax.stats.contest import Comparison, compare, holm_levels, winner


def compared(wins, losses):
    """From each group's counts, with one more row in it on which both are right."""
    outcomes = np.repeat(
        np.tile([0, 1, 2], len(wins)), np.c_[wins, losses, [1] * len(wins)].ravel()
    )
    groups = np.repeat(100 - 7 * np.arange(len(wins)), np.add(wins, losses) + 1)
    order = np.random.default_rng(0).permutation(len(groups))
    return compare((outcomes != 1)[order], (outcomes != 0)[order], groups[order])


@pytest.mark.parametrize(("wins", "losses"), [(5, 0), (30, 14), (14, 30), (0, 3), (200, 160)])
def test_single_rows_give_mcnemars_exact_test(wins, losses):
    won = np.arange(wins + losses) < wins
    exact = scipy.stats.binomtest(wins, wins + losses, alternative="greater").pvalue
    assert compared(won * 1, ~won * 1) == (wins, losses, pytest.approx(exact))


@pytest.mark.parametrize("rows", [0, 4])
def test_no_discordant_rows_prove_nothing(rows):
    right = np.arange(rows) % 2 == 0
    assert compare(right, right, np.arange(rows)) == (0, 0, 1.0)


def test_groups_give_the_chance_that_defines_gaffkes_test():
    wins, losses = np.array([3, 1, 3, 2, 0, 6]), np.array([0, 0, 1, 0, 2, 0])
    waits = np.random.default_rng(0).exponential(size=(400_000, 7))
    chance = np.mean(waits @ np.append(0.5 - losses / (wins + losses), -0.5) <= 0)
    assert compared(wins, losses) == (15, 3, pytest.approx(chance, abs=0.002))


def test_winning_most_groups_on_fewer_rows_is_no_win():
    wins, losses = np.array([1] * 30 + [0] * 4), np.array([0] * 30 + [9] * 4)
    assert gaffke.p_value(gaffke.Shares.of_groups(losses, wins + losses), 0.5) < 1e-4
    assert compared(wins, losses).p_value > 0.5


def test_rows_that_do_not_match_are_refused():
    with pytest.raises(InputError, match=r"\(3,\), \(3,\) and \(2,\)"):
        compare(np.ones(3, bool), np.ones(3, bool), np.arange(2))


def test_a_winner_beats_every_other_at_its_share_of_the_level():
    def contest(against_a, against_c):
        even = dict.fromkeys(itertools.permutations("abc", 2), Comparison(5, 5, 0.6))
        ahead = {("b", "a"): Comparison(9, 1, against_a), ("b", "c"): Comparison(9, 1, against_c)}
        return even | ahead

    assert winner(contest(0.016, 0.016), 0.05) == "b"
    assert winner(contest(1e-9, 0.017), 0.05) is None
    assert winner({}, 0.05) is None
    with pytest.raises(InputError, match="both orders"):
        winner({("a", "b"): Comparison(9, 1, 0.01)}, 0.05)


def test_in_simulated_dialogues_only_a_better_entrant_wins_often():
    equal = simulation.wins(simulation.ACCURACY, simulation.DIALOGUES, 0.8, rows=1000, tests=200)
    better = simulation.wins(simulation.BETTER, simulation.DIALOGUES, 0.8, rows=3000, tests=20)
    assert max(equal.values()) <= 0.05 and min(better.values()) >= 0.9


def setting(broken):
    """Only its harm is in doubt."""
    return Counts(200, 0, 200, 0, correct=1000, exposed=1000, broken=broken, fixed=200)


def test_chains_of_one_setting_give_holms_procedure():
    stream, seen = np.random.default_rng(0), set()
    for broken in stream.integers(32, 42, size=(60, 4)).tolist():
        p = scipy.stats.binom.cdf(broken, 1000, 0.05)
        order = np.argsort(p)
        rejected = order[np.maximum.accumulate(p[order] * [4, 3, 2, 1]) <= 0.05]
        levels = holm_levels({str(i): [setting(b)] for i, b in enumerate(broken)}, Rules())
        assert {i for i in range(4) if p[i] <= levels[str(i)]} == set(rejected)
        seen.add(len(rejected))
    assert seen == {0, 1, 2, 3, 4}


def test_a_share_is_passed_on_only_by_a_whole_chain():
    marginal = [setting(38)]  # Its p is 0.043.
    whole = holm_levels({"a": [setting(0), setting(10)], "b": marginal}, Rules())
    halted = holm_levels({"a": [setting(0), setting(50)], "b": marginal}, Rules())
    assert (whole, halted) == ({"a": 0.025, "b": 0.05}, {"a": 0.025, "b": 0.025})
    for levels, verdict in ((whole, "ADMIT"), (halted, "UNADJUDICABLE")):
        rules = dataclasses.replace(Rules(), max_p=levels["b"])
        assert certify_chain(marginal, rules=rules)[1][0].verdict == verdict


def test_an_empty_chain_is_refused():
    with pytest.raises(InputError, match="'b' has no setting"):
        holm_levels({"a": [setting(0)], "b": []}, Rules())
