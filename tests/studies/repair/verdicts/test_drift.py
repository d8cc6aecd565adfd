import numpy as np
import pandas as pd
import pytest
import scipy.stats

import sakiko_jax as sj
from sakiko_jax.studies.repair.verdicts import drift
from tests.studies.repair.verdicts.logs import CHANNEL, log_of


def test_drift_is_flagged_where_it_happens():
    releases = {"v1": log_of(), "v2": log_of(36, 15), "v10": log_of(exposed=50, broken=30)}
    log = pd.concat(x.assign(release=name, id=name + x["id"]) for name, x in releases.items())
    periods = sj.adjudicate(log, CHANNEL, by="release")["periods"]
    assert [(p["period"], p["drift"]) for p in periods] == [
        ("v1", []),
        ("v2", []),
        ("v10", ["broken"]),
    ]
    assert periods[2]["broken"] == pytest.approx(
        {"value": 30 / 211, "low": 0.097, "high": 0.19}, abs=0.006
    )


@pytest.mark.parametrize("day", ["01/02/2026", "1.2.2026", "Feb 1, 2026"])
def test_dates_that_cannot_be_ordered_are_refused(day):
    with pytest.raises(sj.InputError, match="year first"):
        sj.adjudicate(log_of().assign(day=day), by="day")


def days_of_dialogues(broken, dialogues=40, size=10):
    """Every row is correct but one. On each day, so many dialogues break whole."""
    dialogue = np.arange(len(broken) * dialogues * size) // size
    day = dialogue // dialogues
    prediction = np.where(dialogue % dialogues < np.array(broken)[day], "b", "a")
    gold = ["a"] * (len(day) - 1) + ["b"]
    return sj.decision_log(gold, ["a"] * len(day), prediction, group=dialogue).assign(day=day)


def test_drift_counts_a_dialogue_once():
    log = days_of_dialogues([1, 4, 16])
    grouped, naive = (
        sj.adjudicate(x, by="day")["periods"] for x in (log, log.drop(columns="group"))
    )
    assert [p["drift"] for p in naive] == [[], ["broken"], ["broken"]]
    assert [p["drift"] for p in grouped] == [[], [], ["broken"]]
    exact = scipy.stats.binomtest(4, 40).proportion_ci()
    assert [*grouped[1]["broken"].values()] == pytest.approx([0.1, *exact], abs=1e-6)


def test_a_group_that_spans_periods_is_still_one():
    """One user's rows all break, one on each of 30 days. On a last, busy day the user is away."""
    day = np.append(np.arange(60) // 2, [30] * 200)
    is_user = (day < 30) & (np.arange(260) % 2 == 0)
    gold, prediction = ["a"] * 259 + ["b"], np.where(is_user, "b", "a")
    group = np.where(is_user, -1, np.arange(260))
    log = sj.decision_log(gold, ["a"] * 260, prediction, group=group).assign(day=day)
    assert sj.adjudicate(log.drop(columns="group"), by="day")["periods"][-1]["drift"] == ["broken"]
    assert sj.adjudicate(log, by="day")["periods"][-1]["drift"] == []


def false_flags(rate, dialogues, level, logs):
    """How often a second day differs from a first. A dialogue's rows have a correlation of 0.5."""
    stream, group, p_values = np.random.default_rng(0), np.arange(2 * dialogues), []
    for _ in range(logs):
        trials = stream.integers(1, 10, len(group))
        events = stream.binomial(trials, stream.beta(rate, 1 - rate, len(group)))
        cells = {"period": group // dialogues, "group": group, "events": events, "trials": trials}
        p_values.append(drift._p_values(pd.DataFrame(cells))[1])
    return np.mean(np.array(p_values) <= level)


def test_dialogues_with_no_drift_are_seldom_flagged():
    assert false_flags(rate=0.3, dialogues=100, level=0.05, logs=150) <= 0.08
