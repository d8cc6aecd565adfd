"""What a release must keep: the public surface, and the files that users have stored."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sakiko_jax as sj
from sakiko_jax import studies
from sakiko_jax.runs import checkpoints, formats
from sakiko_jax.runs.folder import RunFolder
from tests import surface
from tests.stored import make
from tests.studies.monitor.test_monitor import logs

HERE = Path(__file__).parent
FINISHED = [
    p for p in sorted(HERE.glob("stored/*/*")) if re.fullmatch(r"format-\d+", p.parent.name)
]
UNFINISHED = sorted(HERE.glob("stored/format-*-unfinished/*"))


def for_each(folders, name=None):
    """Parametrises `stored` by the folders of one name, or by all. A format may have only some."""
    chosen = [folder for folder in folders if name in (None, folder.name)]
    return pytest.mark.parametrize("stored", chosen, ids=lambda p: f"{p.parent.name}/{p.name}")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return make.runs(tmp_path_factory.mktemp("inputs"))


def test_the_surface_is_the_pinned_one():
    """A line may be added, or gain an optional parameter. No other change is allowed."""
    assert surface.lines() == (HERE / "surface.txt").read_text(encoding="utf-8").splitlines()


def test_every_study_has_a_stored_run():
    assert {RunFolder(folder).plan()["config"]["study"] for folder in FINISHED} == {*studies.NAMES}


@for_each(FINISHED)
def test_a_stored_run_verifies_reports_and_is_taken_up_again(stored, runs, tmp_path):
    folder = shutil.copytree(stored, tmp_path / "run")
    result = json.loads((folder / "result.json").read_bytes())
    assert sj.verify(folder) == []
    sj.view(folder).save(tmp_path / "page.html")
    assert "<table" in (tmp_path / "page.html").read_text(encoding="utf-8")
    config, model = runs[stored.name]
    again = sj.run(config, folder, model)
    assert (again["plan"], again.get("verdict")) == (result["plan"], result.get("verdict"))
    assert RunFolder(folder).result_format() == result["format"]
    assert json.loads((folder / "result.json").read_bytes()).keys() == result.keys()
    assert sj.verify(folder) == []


@for_each(UNFINISHED)
def test_a_stopped_run_resumes_to_the_same_records(stored, runs, tmp_path, monkeypatch):
    folder = RunFolder(shutil.copytree(stored, tmp_path / "run"))
    finished = RunFolder(
        stored.parent.with_name(stored.parent.name.removesuffix("-unfinished")) / "repair"
    )
    assert sj.verify(folder.root) == []
    if folder.result_path.exists():
        sj.view(folder.root).save(tmp_path / "page.html")
        assert "sealed" in (tmp_path / "page.html").read_text(encoding="utf-8")

    kept = {path.parent.name for path in stored.glob("checkpoints/*/files.json")}
    assert len(kept) == (0 if stored.name == "seal" else 2)
    restore, restored = checkpoints.restore, set()
    monkeypatch.setattr(checkpoints, "restore", lambda p: restored.add(p.name) or restore(p))
    result = sj.run(runs["repair"][0], folder.root)
    assert kept <= restored

    assert (result["plan"], result["verdict"]) == (finished.plan_hash(), "ADMIT")
    assert folder.result_format() == formats.current("result")
    assert sj.verify(folder.root) == []
    records, expected, scores = folder.records(), finished.records(), ["scores", "baseline_scores"]
    decisions = expected.columns.drop(scores)
    pd.testing.assert_frame_equal(records[decisions], expected[decisions])
    for name in scores:
        np.testing.assert_allclose([*records[name]], [*expected[name]], atol=1e-3)


@for_each(FINISHED, "repair")
def test_a_stored_direction_still_fires_where_it_did(stored, runs):
    model = sj.load(runs["repair"][0].model.name)
    direction = sj.load_direction(stored / "direction.safetensors")
    prompts = [
        sj.encode(model, [{"role": "user", "content": f"{t} w0 w0"}]) for t in ("hard", "fetch")
    ]
    assert (direction.verdict, list(direction.fires(model, prompts))) == ("ADMIT", [True, False])


@for_each(FINISHED, "propensity")
def test_a_stored_dial_still_points_where_it_did(stored):
    (vector,) = sj.load_direction(stored).vectors.values()
    assert vector[0] / np.linalg.norm(vector) > 0.99


@for_each(FINISHED, "monitor")
def test_a_stored_monitor_gives_its_recorded_reading(stored, runs):
    monitor = sj.load_monitor(stored, sj.load(runs["monitor"][0].model.name))
    row = pd.read_parquet(stored / "records").iloc[0]
    messages = logs(20, 0)[int(row.trajectory)]["messages"][: 2 * row.turn - 1]
    assert monitor(messages).p_tool == pytest.approx(row.sae_need[1], abs=1e-3)
