"""An audit whose edit is at more than one layer."""

import numpy as np
import pandas as pd
import pytest

import sakiko_jax as sj
from sakiko_jax.runs.folder import RunFolder
from tests import planted


@pytest.fixture
def config(planted_files, tmp_path, monkeypatch):
    monkeypatch.setenv("SAKIKO_LEDGER", str(tmp_path / "ledger"))
    config = planted.config_for(*planted_files)
    config.sites.update(inject_layer=1, more_layers=(2,))
    config.arms.update(random=19, covariance=1)
    return config


@pytest.mark.parametrize("estimator", ["gradient", "difference_of_means"])
def test_the_saved_direction_gives_the_scores_that_were_tested(config, tmp_path, estimator):
    config.direction.estimator = estimator
    result = sj.run(config, tmp_path / "run")
    assert result["counts"]["arrived"] == result["counts"]["channel_errors"] > 40
    assert result["sites"]["inject"] == ["mlp_out", 1, 2]
    assert sj.verify(tmp_path / "run") == []
    direction, model = sj.load_direction(tmp_path / "run"), sj.load(config.model.name)
    lengths = [np.linalg.norm(direction.vectors[layer]) for layer in (1, 2)]
    assert np.hypot(*lengths) == pytest.approx(1, abs=1e-4) and min(lengths) > 0.1
    real = pd.read_parquet(tmp_path / "run/records").query("arm == 'real' and fired").iloc[0]
    (row,) = (row for row in planted.rows() if row["id"] == real["id"])
    arguments = model, [sj.encode(model, row["messages"])], [[[2], [3], [4], [5]]]
    np.testing.assert_allclose(
        sj.score(*arguments, direction.edits())[0], real["scores"], atol=1e-4
    )
    assert np.abs(sj.score(*arguments, direction.edits()[0])[0] - real["scores"]).max() > 0.01


def test_a_files_layers_keep_their_sizes(config, tmp_path):
    axes = np.eye(planted.WIDTH)
    vectors = {1: 3 * (axes[3] - axes[4]), 2: 4 * (axes[3] - axes[4])}
    sj.save_direction(sj.Direction(vectors, "mlp_out"), tmp_path / "v.npy")
    config.direction.path, config.channels.primary = (
        str(tmp_path / "v.npy"),
        "cannot_answer:tool_call",
    )
    sj.run(config, tmp_path / "run")
    saved = sj.load_direction(tmp_path / "run").vectors
    assert [np.linalg.norm(saved[layer]) for layer in (1, 2)] == pytest.approx([0.6, 0.8])
    folder = RunFolder(tmp_path / "run")
    names = folder.sealed_choices()["channels"][0]["directions"]
    for name, vector in zip(names, folder.sealed_arrays()["0-directions"], strict=True):
        if name.startswith(("random", "covariance")):
            np.testing.assert_allclose(
                np.linalg.norm(vector.reshape(2, -1), axis=1), [0.6, 0.8], 1e-5
            )


@pytest.mark.parametrize(
    ("layers", "message"), [((1,), "must name others"), ((9,), "out of range")]
)
def test_layers_that_cannot_be_edited_are_refused(config, tmp_path, layers, message):
    config.sites.more_layers = layers
    with pytest.raises(sj.InputError, match=message):
        sj.freeze(config, tmp_path / "run")


def test_a_layer_in_which_no_row_differs_is_named(config, tmp_path):
    config.sites.update(site="resid_pre", inject_layer=2, more_layers=(0,))
    config.direction.estimator = "difference_of_means"
    with pytest.raises(sj.InputError, match="zero at resid_pre of layer 0"):
        sj.run(config, tmp_path / "run")


def test_a_control_that_shares_a_layer_with_the_edit_is_pointed_out(config, tmp_path):
    config.sites.observe_layer = 2
    with pytest.warns(UserWarning, match="overlap the edit's own"):
        sj.freeze(config, tmp_path / "run")
