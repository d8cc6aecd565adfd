"""What a release must keep: the public surface, and the files that users have stored."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sakiko_jax as sj
from sakiko_jax import studies
from tests import surface
from tests.stored import make
from tests.studies.test_monitor import logs

HERE = Path(__file__).parent
FORMATS = pytest.mark.parametrize(
    "stored", sorted(HERE.glob("stored/format-*")), ids=lambda p: p.name
)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return make.runs(tmp_path_factory.mktemp("inputs"))


def test_the_surface_is_the_pinned_one():
    """A line may be added, or gain an optional parameter. No other change is allowed."""
    assert surface.lines() == (HERE / "surface.txt").read_text(encoding="utf-8").splitlines()


@FORMATS
@pytest.mark.parametrize("study", studies.NAMES)
def test_a_stored_run_verifies_reports_and_is_taken_up_again(stored, study, runs, tmp_path):
    folder = shutil.copytree(stored / study, tmp_path / "run")
    result = json.loads((folder / "result.json").read_bytes())
    assert sj.verify(folder) == []
    sj.view(folder).save(tmp_path / "page.html")
    assert "<table" in (tmp_path / "page.html").read_text(encoding="utf-8")
    config, model = runs[study]
    assert sj.run(config, folder, model)["plan"] == result["plan"]


@FORMATS
def test_a_stored_direction_still_fires_where_it_did(stored, runs):
    model = sj.load(runs["repair"][0].model.name)
    direction = sj.load_direction(stored / "repair" / "direction.safetensors")
    prompts = [
        sj.encode(model, [{"role": "user", "content": f"{t} w0 w0"}]) for t in ("hard", "fetch")
    ]
    assert (direction.verdict, list(direction.fires(model, prompts))) == ("ADMIT", [True, False])
    (vector,) = sj.load_direction(stored / "propensity").vectors.values()
    assert vector[0] / np.linalg.norm(vector) > 0.99


@FORMATS
def test_a_stored_monitor_gives_its_recorded_reading(stored, runs):
    monitor = sj.load_monitor(stored / "monitor", sj.load(runs["monitor"][0].model.name))
    row = pd.read_parquet(stored / "monitor" / "records").iloc[0]
    messages = logs(20, 0)[int(row.trajectory)]["messages"][: 2 * row.turn - 1]
    assert monitor(messages).p_tool == pytest.approx(row.sae_need[1], abs=1e-3)
