"""A log whose rows come in groups."""

import numpy as np
import pytest
import scipy.stats

import sakiko_jax as sj
from sakiko_jax.studies.repair.verdicts import log, report, summary
from sakiko_jax.studies.repair.verdicts.assessment import assess
from sakiko_jax.studies.repair.verdicts.terms import Terms
from tests.studies.repair.verdicts.logs import CHANNEL, log_of


def in_dialogues():
    """Of ten rows each: eight are fixed whole, one breaks whole, and forty-nine are untouched."""
    rows = log_of(80, 0, 80, 500, 500, 10)
    return rows.assign(group=rows["id"].str[:2])


def test_intervals_and_mcnemar_count_each_dialogue_once(tmp_path, capsys):
    result = sj.adjudicate(in_dialogues(), CHANNEL, report=tmp_path / "r.html")
    assert (result["verdict"], result["rows"], result["groups"]) == ("ADMIT", 580, 58)
    assert result["mcnemar_p"] == pytest.approx(scipy.stats.binomtest(1, 9).pvalue)
    exact = scipy.stats.binomtest(1, 50).proportion_ci()
    assert [*result["collateral"].values()] == pytest.approx([0.02, *exact], abs=1e-6)
    summary.show(result)
    page = (tmp_path / "r.html").read_text()
    for text in (" ".join(capsys.readouterr().out.split()), page):
        assert "licence ignores groups" in text
        assert "Go by the certified verdict, which is UNADJUDICABLE." in text


def test_groups_of_one_row_change_nothing():
    rows = log_of()
    alone = sj.adjudicate(rows, CHANNEL)
    assert sj.adjudicate(rows.assign(group=rows["id"]), CHANNEL) == alone
    assert "ignores groups" not in report.render(alone)


@pytest.mark.parametrize("result_format", [1, 3])
def test_an_earlier_format_keeps_its_figures_and_says_that_they_ignore_groups(result_format):
    coded = log.code(in_dialogues())
    terms = Terms(sj.stats.Rules(), "paper", False, True, result_format=result_format)
    stored = assess(coded, [(0, 1)], terms) | {"preregistered": True}
    assert stored["mcnemar_p"] == pytest.approx(scipy.stats.binomtest(10, 90).pvalue, rel=1e-6)
    assert stored["target_hit"] == {"value": 1, "low": 1, "high": 1}
    assert "take rows to be independent" in report.render(stored)


def test_the_papers_bound_of_zero_is_pointed_out_where_it_matters():
    for correct, is_said in ((20, True), (211, False)):
        page = report.render(sj.adjudicate(log_of(correct=correct), CHANNEL))
        assert ("bootstrap bounds harm at 0" in page) == is_said
        assert (f"{1 - 0.05 ** (1 / correct):.1%}." in page) == is_said


def test_shuffled_labels_stay_with_groups_of_their_size():
    groups = np.repeat(np.arange(12), [1, 2, 3] * 4)
    donors = sj.stats.selection.shuffle_by_group(groups, np.random.RandomState(0))
    assert sorted(donors) == list(range(24)) and (groups[donors] != groups).any()
    assert len({*zip(groups, groups[donors], strict=True)}) == 12
