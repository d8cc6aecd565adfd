"""The corrected holdout test, and how findings recur on other splits."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import sakiko_jax as sj
from sakiko_jax.stats.decoys import Slices, holdout_p_values
from sakiko_jax.studies.repair.failures import failure_slices
from sakiko_jax.studies.slices import stability, summarise


def table_of(lift, rows, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.random((rows, 6)) < 0.4).add_prefix("d")
    return table.assign(wrong=rng.random(rows) < 0.3 + lift * table["d0"])


def test_p_values_are_fishers_corrected_by_holm():
    sizes, errors, signs = np.array([20, 30, 25]), np.array([15, 6, 14]), np.array([1, -1, 1])
    first, second, third = (
        2
        * scipy.stats.fisher_exact(
            [[e, m - e], [40 - e, 60 - m + e]], "greater" if sign > 0 else "less"
        ).pvalue
        for m, e, sign in zip(sizes, errors, signs, strict=True)
    )
    slices = Slices(sizes, errors, 100, 40)
    assert first < second < third
    assert holdout_p_values(slices, signs, np.ones(3)) == pytest.approx(
        [3 * first, 2 * second, third]
    )
    assert holdout_p_values(slices, -signs, np.ones(3)).tolist() == [1, 1, 1]
    assert holdout_p_values(slices, signs, np.full(3, 3.0)).min() > 0.05


def test_a_strong_slice_passes_on_every_split_and_noise_on_none():
    strong, noise = (sj.slices(table_of(lift, 600), "wrong") for lift in (0.5, 0))
    assert strong["stability"]["slices"][0] == {"name": "d0", "confirmed": 20, "significant": 20}
    assert summarise(strong).headline.startswith("Rows fail more often where d0")
    assert noise["stability"]["any_significant"] == 0


def test_stability_counts_what_those_seeds_confirm_and_a_weak_slice_is_not_called_proven():
    table = table_of(0.25, 160)
    by_seed = [sj.slices(table, "wrong", seed=seed, pairs=False) for seed in range(21)]
    found = [next((x for x in r["confirmed"] if x["name"] == "d0"), None) for r in by_seed]
    (counted,) = (x for x in by_seed[0]["stability"]["slices"] if x["name"] == "d0")
    assert 0 < counted["confirmed"] == sum(map(bool, found[1:])) < 20
    assert counted["significant"] == sum(x["holdout_p"] <= 0.05 for x in found[1:] if x)
    unproven = [
        r
        for r in by_seed
        if r["confirmed"] and all(x["holdout_low"] < 0 < x["holdout_high"] for x in r["confirmed"])
    ]
    assert unproven
    for result in unproven:
        summary = summarise(result)
        assert summary.headline.endswith("so this may be luck.")
        assert summary.table.rows[0][summary.table.header.index("Corrected test")].startswith(
            "fails"
        )


def test_a_large_table_is_split_once_and_says_so(monkeypatch):
    monkeypatch.setattr(stability, "MOST_WORK", 100)
    monkeypatch.setattr("sakiko_jax.studies.slices.summary.MOST_WORK", 100)
    result = sj.slices(table_of(0.5, 200), "wrong")
    assert result["stability"] is None
    assert any("Other splits are not tried" in line for line in summarise(result).lines)


def test_a_repair_is_screened_for_the_errors_that_remain_and_the_rows_that_broke():
    rng = np.random.default_rng(0)
    service, was_wrong = rng.choice(["bank", "hotel", "train"], 900), rng.random(900) < 0.5
    is_wrong = np.where(was_wrong, service == "bank", service == "hotel") & (rng.random(900) < 0.9)
    rows = pd.DataFrame(
        {
            "id": [f"r{i}" for i in range(900)],
            "gold": "ask",
            "baseline": np.where(was_wrong, "call", "ask"),
            "group": None,
            "tools": [["get"]] * 900,
            "prompt_tokens": 10,
            "metadata": [f'{{"service": "{name}"}}' for name in service],
        }
    )
    screens = failure_slices(rows, rows.assign(prediction=np.where(is_wrong, "call", "ask")), 0, 5)
    worse = {
        name: [x["name"] for x in screen["confirmed"] if x["holdout_lift"] > 0]
        for name, screen in screens.items()
    }
    assert worse == {"baseline": [], "remaining": ["service = bank"], "broken": ["service = hotel"]}


def test_a_sure_slice_with_a_small_lift_is_named_though_not_confirmed():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"long": rng.random(6000) < 0.4})
    result = sj.slices(table.assign(wrong=rng.random(6000) < 0.01 + 0.07 * table["long"]), "wrong")
    summary = summarise(result)
    assert summary.headline.endswith("by 0.1 or more.")
    assert any("too small for the paper's rule: long (+0.0" in line for line in summary.lines)
