"""Sweeps, on the tiny model with a planted fault."""

import copy
import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import sakiko_jax as sj
from sakiko_jax import stats
from sakiko_jax.backends.ported import PortedModel
from sakiko_jax.cli import main
from sakiko_jax.runs import files
from sakiko_jax.studies.arms import rotations
from sakiko_jax.studies.sweep.cost import Cost
from sakiko_jax.studies.sweep.result import SweepResult
from tests import oracle, planted
from tests.typed import assert_typed

STORED = sorted(Path(__file__).parents[2].glob("stored/*/sweep/result.json"))


@pytest.fixture(scope="module")
def swept(planted_files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    config = planted.sweep_config(*planted_files, folder)
    return config, folder / "run", sj.run(config, folder / "run")


def test_every_cell_equals_hooks_on_pytorch(tiny):
    model, reference = tiny("llama")
    vector, rows = (
        np.random.default_rng(0).normal(size=oracle.WIDTH),
        ([[5, 6, 7]], [[[8, 9], [3]]]),
    )
    options = {"ops": ("clamp", "ablate"), "strengths": (2, -1), "batching": sj.Batching(32)}
    scores = sj.sweep(model, *rows, vector, site="mlp_out", random=1, **options)
    assert scores["score"].dims == ("layer", "op", "strength", "direction", "row", "candidate")
    np.testing.assert_allclose(scores["baseline"], oracle.score(reference, *rows), atol=1e-4)
    for layer, op, strength in scores["score"].stack(cell=scores["score"].dims[:3])["cell"].values:
        with oracle.hooked(reference, "mlp_out", layer, oracle.change_for(op, vector, strength)):
            expected = oracle.score(reference, *rows)
        real, random = scores["score"].sel(layer=layer, op=op, strength=strength)
        np.testing.assert_allclose(real, expected, atol=1e-4)
        assert np.abs(random - expected).max() > 1e-3


def test_more_layers_compile_nothing_more(tiny, compilations):
    model, rows = tiny("llama")[0], ([[5, 6, 7]], [[[8]]], np.ones(oracle.WIDTH))
    options = {"strengths": (1, 2), "random": 2, "batching": sj.Batching(8)}
    sj.sweep(model, *rows, layers=[1], **options)
    assert (first := len(compilations))
    sj.sweep(model, *rows, **options)
    assert len(compilations) == first


def test_random_directions_keep_the_norms_and_angles_and_point_anywhere():
    vectors = np.random.default_rng(0).normal(size=(3, 8)) + 1
    drawn = np.array(rotations(vectors, 2000, seed=0))
    np.testing.assert_allclose(drawn @ drawn.mT, np.tile(vectors @ vectors.T, (2000, 1, 1)))
    assert np.abs(drawn.mean(axis=0)).max() < 0.15


def test_under_the_null_only_best_against_best_keeps_its_level():
    gains = np.random.default_rng(0).normal(size=(2000, 20, 30))
    assert np.mean([stats.best_cell_p(g[0], g[1:]) <= 0.05 for g in gains]) < 0.065
    naive = [stats.best_cell_p([g[0].max()], g[1:, g[0].argmax()]) for g in gains]
    assert np.mean(np.less_equal(naive, 0.05)) > 0.4


def test_a_helpful_direction_is_confirmed(swept):
    _, workdir, result = swept
    assert_typed(result, SweepResult)
    assert result["verdict"] == "CONFIRMED"
    assert result["test"]["fixed"] > 10 > result["test"]["broken"]
    assert sj.verify(workdir) == []
    dev = pd.read_parquet(workdir / "development")
    assert len(dev) == result["split_sizes"]["dev"] * len(result["cells"]) * 20
    best = result["best"]
    cell = dev.query("direction == 0 & layer == @best['layer'] & strength == @best['strength']")
    right = {name: (cell[name] == cell["gold"]).mean() for name in ("prediction", "baseline")}
    assert best["gain"] == pytest.approx(right["prediction"] - right["baseline"])
    assert set(dev["id"]).isdisjoint(pd.read_parquet(workdir / "records")["id"])


def test_stored_results_have_their_declared_fields():
    assert STORED
    for path in STORED:
        assert_typed(files.read_json(path), SweepResult)


def test_a_stopped_sweep_redoes_no_shard_and_ends_the_same(swept, tmp_path):
    config, _, result = swept

    class Stopping(PortedModel):
        def score_each(self, *args):
            for scored in super().score_each(*args):
                if len(done) == 3:
                    raise KeyboardInterrupt
                done.append(scored)
                yield scored

    done = []
    stopping = Stopping.named(config.model.name, "", "auto", sj.Batching(64), ())
    with pytest.raises(KeyboardInterrupt):
        sj.run(config, tmp_path, stopping)
    written = {path: path.stat().st_mtime_ns for path in tmp_path.glob("development/*")}
    assert len(written) == 3
    resumed = sj.run(config, tmp_path)
    assert all(resumed[key] == result[key] for key in ("plan", "cells", "best", "test"))
    assert written == {path: path.stat().st_mtime_ns for path in written}
    shard = next(iter(written))
    files.write_table(shard, files.read_table(shard).assign(gain=1.0))
    assert "was changed" in sj.verify(tmp_path)[0]


def test_a_tokens_log_probability_needs_no_labels_and_runs_compare(swept, tmp_path, capsys):
    config = copy.deepcopy(swept[0])
    rows = [{"messages": row["messages"]} for row in planted.rows()[::40]]
    config.data.path = str(planted.write_rows(tmp_path / "r.jsonl", rows))
    config.readout.update(token="CALL", goal="lower")
    config.sweep.random = 3
    result = sj.run(config, tmp_path / "run")
    assert_typed(result, SweepResult)
    assert result["verdict"] == "UNADJUDICABLE"
    assert result["test"]["gain"]["low"] > 0
    assert (
        main(["report", str(swept[1]), str(tmp_path / "run"), "--report", f"{tmp_path}/c.html"])
        == 0
    )
    assert "readout.token" in capsys.readouterr().out
    assert "UNADJUDICABLE" in (tmp_path / "c.html").read_text()
    # Other tests of this process may have opened the same rows.
    marks = [", exploratory" * (each["looks"] > 1) for each in (swept[2], result)]
    assert sj.view(swept[1], tmp_path / "run").table.loc["Verdict"].tolist() == [
        "CONFIRMED" + marks[0],
        "UNADJUDICABLE" + marks[1],
    ]


def flags(config, workdir):
    given = {"model.name": config.model.name, "data.path": config.data.path}
    given |= {"direction.path": config.direction.path, "readout.token": "NO"}
    return [
        "run",
        "own_sweep",
        "--workdir",
        str(workdir),
        *(f"--config.{k}={v}" for k, v in given.items()),
    ]


def test_a_dry_run_loads_no_weights_and_writes_nothing(swept, tmp_path, capsys, monkeypatch):
    monkeypatch.delattr("sakiko_jax.models.loading.load")
    assert main([*flags(swept[0], tmp_path / "run"), "--dry-run", "--json"]) == 0
    cost = json.loads(capsys.readouterr().out)
    assert_typed(cost, Cost)
    assert cost["arms"] == planted.LAYERS * 9 * 60
    assert cost["records"] == 430 * (cost["arms"] + 60)
    assert cost["seconds"] > 0
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("sweep.layers=3", "Layer 3 is out of range"),
        ("sweep.ops=add,scale", "one of add, clamp, ablate"),
        ("sweep.strengths=()", "one or more values"),
        ("direction.path=", "the direction's file"),
        ("direction.site=attn_out", "is for the site resid_post"),
    ],
)
def test_bad_input(swept, tmp_path, capsys, flag, message):
    assert main([*flags(swept[0], tmp_path), f"--config.{flag}"]) == 2
    assert message in capsys.readouterr().err


def test_rows_that_fitted_the_direction_are_no_test_of_it(swept, audit, tmp_path):
    config = copy.deepcopy(swept[0])
    config.direction.path = str(audit[0])
    config.sweep.update(layers=(1,), random=0)
    fitted = pd.read_parquet(audit[0] / "rows" / "development.parquet")["id"]
    result = sj.run(config, tmp_path)
    assert (
        result["fitted_elsewhere"]
        >= pd.read_parquet(tmp_path / "records")["id"].isin(fitted).sum()
        > 0
    )
    assert "another plan was fitted on" in (tmp_path / "report.html").read_text()


def test_changed_weights_change_the_plan(swept, tmp_path):
    model = sj.load(swept[0].model.name)
    assert sj.freeze(swept[0], tmp_path, model) == swept[2]["plan"]
    with pytest.raises(sj.InputError, match=r"model\.revision"):
        sj.freeze(swept[0], tmp_path, jax.tree.map(lambda x: 2 * x, model))


def test_equal_prompts_keep_their_own_records(swept, tmp_path):
    config, row = copy.deepcopy(swept[0]), planted.rows()[0]
    config.data.path = str(planted.write_rows(tmp_path / "r", [row | {"id": i} for i in range(24)]))
    config.sweep.update(layers=(1,), random=0)
    config.execution.checkpoint_tokens = 200
    assert_typed(sj.run(config, tmp_path, development_only=True), SweepResult)
    assert pd.read_parquet(tmp_path / "development")["id"].nunique() == 12
