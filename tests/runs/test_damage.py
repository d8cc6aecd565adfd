"""`verify` notices damage to any file, and whatever reads a folder verifies it first."""

import functools
import json
import random
import shutil
import types
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import sakiko_jax as sj
from sakiko_jax import studies
from sakiko_jax.cli import main
from sakiko_jax.runs import checkpoints, files, hosts, unfinished
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import runner, verification
from tests.runs import faults

STORED = Path(__file__).parents[1] / "stored"
NAMES = [f"format-1/{name}" for name in studies.NAMES] + ["format-3/contest"]
ARTIFACTS = {
    "format-1/repair": "direction.safetensors",
    "format-1/propensity": "direction.safetensors",
    "format-1/monitor": "monitor.safetensors",
    "format-3/contest": "fixes/bias.safetensors",
}


@pytest.fixture(scope="module")
def renewed(tmp_path_factory):
    """Gives a stored run with its ledger and outputs as this release writes them."""

    @functools.cache
    def renew(name):
        folder = RunFolder(shutil.copytree(STORED / name, tmp_path_factory.mktemp("new") / "run"))
        entries = folder.ledger.entries()
        shutil.rmtree(folder.root / "ledger")
        for entry in entries:
            vouched = [folder.root / name for name in entry["files"]]
            details = {k: v for k, v in entry.items() if k not in ("previous", "files", "sizes")}
            folder.note(vouches_for=vouched, **details)
        runner._conclude(studies.find(folder.plan()["config"]["study"]), folder)
        return Path(folder.root)

    return renew


@pytest.fixture(params=["earlier", "this"])
def copy_of(request, renewed, tmp_path):
    source = renewed if request.param == "this" else STORED.joinpath
    return lambda name: shutil.copytree(source(name), tmp_path / "run")


@pytest.mark.parametrize("name", NAMES)
def test_every_damage_to_every_file_is_caught(name, renewed, monkeypatch):
    folder, others = renewed(name), [renewed(other) for other in NAMES if other != name]
    # Recomputing is slow, and happens only if the records are whole, so it has one outcome.
    result = verification.computed_result(RunFolder(folder))
    monkeypatch.setattr(verification, "computed_result", lambda _: result)
    assert {"report.html", "ledger/head.json"} <= faults.files_in(folder).keys()
    for file, kind in faults.damages(folder, others, random.Random(name)):
        assert file in " ".join(sj.verify(folder)), kind
    assert sj.verify(folder) == []


@pytest.mark.parametrize(("name", "artifact"), ARTIFACTS.items())
def test_an_edited_artifact_is_refused_wherever_it_is_read(name, artifact, copy_of):
    folder = copy_of(name)
    with safetensors.safe_open(folder / artifact, "numpy") as file:
        tensors, metadata = {key: file.get_tensor(key) for key in file.keys()}, file.metadata()  # noqa: SIM118
    largest = max(tensors, key=lambda key: tensors[key].nbytes)
    safetensors.numpy.save_file(tensors | {largest: -tensors[largest]}, folder / artifact, metadata)
    (problem,) = sj.verify(folder)
    assert problem.startswith(artifact)
    load = {"dir": sj.load_direction, "mon": sj.load_monitor, "fix": sj.load_fix}[artifact[:3]]
    for path in (folder, folder / artifact):
        with pytest.raises(sj.InputError, match=f"does not verify: {artifact}"):
            load(path)


def test_commands_refuse_a_sealed_file_that_is_cut_short(copy_of, tmp_path, capsys):
    folder = copy_of("format-3/contest")
    (cut := folder / "sealed" / "manifest.ocdbt").write_bytes(cut.read_bytes()[:10])
    for command in (
        ["report", folder],
        ["export", folder, tmp_path / "out", "--to", "transformers"],
        ["try", folder, tmp_path / "requests.jsonl"],
        ["adjudicate", folder / "records"],
    ):
        assert main([*map(str, command)]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert "sealed/manifest.ocdbt was changed" in line
    assert ("has only 10 of its" in line) == (folder / "ledger" / "head.json").exists()
    assert not (tmp_path / "out").exists()
    assert sj.load_fix(shutil.copy(folder / "fix.safetensors", tmp_path)).verdict == "ADMIT"


@pytest.mark.parametrize("number", ["NaN", "Infinity"])
def test_a_result_that_is_no_number_is_caught(number, copy_of):
    path = copy_of("format-1/repair") / "result.json"
    path.write_text(json.dumps(json.loads(path.read_bytes()) | {"p_value": float(number)}))
    (problem,) = sj.verify(path.parent)
    assert "does not follow from the records at p_value" in problem


def test_an_earlier_releases_direction_is_checked_by_its_settings(tmp_path):
    path = shutil.copytree(STORED / "format-1/repair", tmp_path / "run") / "direction.safetensors"
    path.write_bytes(path.read_bytes().replace(b'budget\\": 0.1', b'budget\\": 0.9'))
    assert "sakiko_direction.budget (was 0.98" in sj.verify(path.parent)[0]
    path.unlink()
    assert sj.verify(path.parent) == ["direction.safetensors is missing"]


def test_a_file_that_the_run_did_not_write_is_caught(copy_of):
    folder = copy_of("format-1/slices")
    shutil.copy(STORED / "format-3/contest/fix.safetensors", folder)
    with pytest.raises(sj.InputError, match=r"does not verify: fix\.safetensors is not"):
        sj.load_fix(folder)


def test_a_loader_waits_for_no_other_host(monkeypatch):
    monkeypatch.setattr(hosts, "jax", types.SimpleNamespace(process_count=lambda: 2))
    assert sj.load_fix(STORED / "format-3/contest").verdict == "ADMIT"


def test_a_report_is_checked_once_it_is_written_again(copy_of, capsys):
    folder = copy_of("format-1/slices")
    (page := folder / "report.html").write_text("ADMIT")
    has_hashes = (folder / "ledger" / "head.json").exists()
    assert main(["verify", str(folder)]) == has_hashes
    said = "report.html was changed" if has_hashes else "report.html was not checked"
    assert said in capsys.readouterr().out
    assert main(["report", str(folder), "--report", str(page)]) == 0
    assert sj.verify(folder) == [] and "<table" in page.read_text(encoding="utf-8")
    page.write_text("ADMIT")
    assert sj.verify(folder) == ["report.html was changed after the run wrote it"]


def test_the_last_entry_cannot_be_dropped_though_it_vouches_for_nothing(tmp_path):
    folder = RunFolder(tmp_path)
    folder.freeze({"config": {"study": "slices"}})
    folder.note("opened", looks=2)
    (tmp_path / "ledger" / "000001.json").unlink()
    with pytest.raises(sj.InputError, match=r"ledger/000001\.json is missing"):
        folder.freeze({"config": {"study": "slices"}})


def test_damaged_work_is_named_and_never_resumed_from(tmp_path, capsys):
    def with_work(name, number):
        folder = RunFolder(tmp_path / name)
        folder.freeze({"config": {"study": "slices"}})
        checkpoints.save(folder.checkpoints / "piece", {"x": np.full(3, number)})
        files.write_json(folder.checkpoints / "replies" / f"{name}.json", {"text": name})
        unfinished.keep_shard(folder.root, "shard.parquet", pd.DataFrame({"x": [number]}))
        return folder

    def kept(folder):
        return {
            "piece": checkpoints.exists(folder.checkpoints / "piece"),
            "replies": (folder.checkpoints / "replies" / "ours.json").exists(),
            "shard": bool(unfinished.kept_shards(folder.root)),
        }

    with_work("ours", 1), with_work("other", 2)
    for name, kind in faults.damages(tmp_path / "ours", [tmp_path / "other"], random.Random(0)):
        if not name.startswith(("checkpoints", "development")):
            continue
        copy = RunFolder(shutil.copytree(tmp_path / "ours", faults.emptied(tmp_path / "copy")))
        # Work whose record is gone was never done, as far as anyone can tell.
        is_unseen = kind == "delete" and name.endswith(".json")
        assert bool(sj.verify(copy.root)) != is_unseen, (name, kind)
        copy.discard_damaged_work()
        assert ("done again" in capsys.readouterr().err) != is_unseen
        assert kept(copy) == {part: part not in name for part in kept(copy)}, (name, kind)
        assert sj.verify(copy.root) == []


def test_an_earlier_releases_checkpoint_that_is_cut_is_named(tmp_path):
    stored = min(STORED.glob("format-1-unfinished/test/checkpoints/*/"))
    piece = shutil.copytree(stored, tmp_path / stored.name)
    for name in ("_METADATA", "manifest.ocdbt"):
        (piece / name).write_bytes((stored / name).read_bytes()[:20])
        with pytest.raises(sj.InputError, match=f"{stored.name} cannot be read"):
            checkpoints.restore(piece)
        shutil.copy(stored / name, piece)


def test_a_folder_that_is_refused_keeps_its_checkpoints(config, tmp_path):
    (tmp_path / "plan.json").write_text("{}")
    (tmp_path / "checkpoints").mkdir()
    (mine := tmp_path / "checkpoints" / "mine.json").write_text("{}")
    with pytest.raises(sj.InputError, match="no format number"):
        sj.run(config, tmp_path)
    assert mine.exists()
