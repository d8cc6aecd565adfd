"""The table of estimators, and the evidence that they are fitted on."""

import numpy as np
import pytest
from sklearn.decomposition import PCA

import sakiko_jax as sj
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import configs
from sakiko_jax.studies.repair.config import check
from sakiko_jax.studies.repair.estimators import ESTIMATORS, Contrast, Estimator, Gradients
from sakiko_jax.studies.repair.presets import PRESETS, preset_of

VALUES = np.random.default_rng(0).normal(size=(30, 5)).astype(np.float32)
ROWS = Contrast(VALUES, references=np.arange(30) < 10, errors=np.arange(30) >= 18)
GAP = VALUES[:10].mean(axis=0) - VALUES[18:].mean(axis=0)
COMPONENT = PCA(1).fit(np.concatenate([VALUES[:10], VALUES[18:]])).components_[0]


@pytest.mark.parametrize(
    ("name", "evidence", "expected"),
    [
        ("difference_of_means", ROWS, GAP),
        ("class_mean", ROWS, VALUES[:10].mean(axis=0) - VALUES.mean(axis=0)),
        ("principal_component", ROWS, COMPONENT * np.sign(COMPONENT @ GAP)),
        ("gradient", Gradients(VALUES), (VALUES.T / np.linalg.norm(VALUES, axis=1)).sum(axis=1)),
    ],
)
def test_each_entry_gives_its_formula(name, evidence, expected):
    assert isinstance(evidence, ESTIMATORS[name].evidence)
    unit = expected / np.linalg.norm(expected)
    np.testing.assert_allclose(ESTIMATORS[name].fit(evidence), unit, atol=1e-5)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_one_preset_gathers_the_evidence_for_each_entry(name):
    (preset,) = (p for p in PRESETS if ESTIMATORS[name].evidence in p.evidence)
    assert preset_of(configs.resolve("own_data", {"direction.estimator": name})) is preset


def test_one_more_line_of_the_table_is_a_working_estimator(config, tmp_path, monkeypatch):
    fitted = []

    def difference_of_medians(rows):
        medians = [np.median(rows.values[mask], axis=0) for mask in (rows.references, rows.errors)]
        fitted.append(sj.directions.unit(medians[0] - medians[1]))
        assert rows.settings.estimator == "medians"
        return 50 * fitted[-1]  # Its length must give it no edge over the nulls.

    config.direction.estimator, config.dose.grid = "medians", (4.0,)
    config.arms.update(random=0, shuffled=2)
    with pytest.raises(sj.InputError, match=r"direction\.estimator must be one of gradient"):
        sj.freeze(config, tmp_path)
    with monkeypatch.context() as patch:
        patch.setitem(ESTIMATORS, "medians", Estimator(Contrast, difference_of_medians))
        result = sj.run(config, tmp_path)
        assert sj.verify(tmp_path) == []
    assert result["counts"]["arrived"] == result["counts"]["channel_errors"] > 0
    real, _, *shuffled = RunFolder(tmp_path).sealed_arrays()["0-directions"]
    np.testing.assert_allclose([real, *shuffled], fitted, atol=1e-6)
    assert len({tuple(vector) for vector in (real, *shuffled)}) == 3
    with pytest.raises(sj.InputError, match="used the estimator 'medians'"):
        sj.verify(tmp_path)


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("own_data", {"direction.transition": "a:b"}, "only for direction.estimator=class_mean"),
        ("agent_log", {"direction.estimator": "class_mean"}, "class_mean runs in the paper's"),
    ],
)
def test_a_setting_for_another_estimator_is_named(name, overrides, message):
    with pytest.raises(sj.InputError, match=message):
        check(configs.resolve(name, overrides))
