"""Run folders under a later release: new config keys, edited configs and new formats."""

import dataclasses
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from ml_collections import ConfigDict

import sakiko_jax as sj
from sakiko_jax.cli import main
from sakiko_jax.ranges import COUNT, PATH, Key, list_of
from sakiko_jax.runs import files, formats
from sakiko_jax.runs.first_configs import FIRST_CONFIGS
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import configs
from sakiko_jax.studies.repair import protocol as repair
from tests import planted

STORED = Path(__file__).parents[1] / "stored"
CHANNEL = "--config.channels.primary=ask:call"


@pytest.fixture
def old_run(tmp_path):
    return shutil.copytree(STORED / "format-1" / "slices", tmp_path / "old")


@pytest.fixture
def table_flags(tmp_path):
    """The overrides of `own_table` that `old_run` was made with."""
    rows = [
        {"topic": row["topic"], "wrong": row["topic"] in ("hard", "murky")}
        for row in planted.rows()[::3]
    ]
    path = planted.write_rows(tmp_path / "table.jsonl", rows)
    return [f"--config.data.path={path}", "--config.columns.error=wrong"]


def add_config_keys(monkeypatch):
    earlier = repair.STUDY.keys
    later = earlier | {
        "channels": earlier["channels"] | {"novel": Key(3, COUNT)},
        "novelty": {"sizes": Key((1, 2), list_of(COUNT)), "path": Key("", PATH)},
    }
    monkeypatch.setattr(repair, "STUDY", dataclasses.replace(repair.STUDY, keys=later))


def edit_bundled(name, line, tmp_path, monkeypatch):
    text = configs.bundled()[name].read_text().replace("def get_config", "def earlier")
    later = f"def get_config():\n    config = earlier()\n    {line}\n    return config\n"
    (path := tmp_path / "edited.py").write_text(text + later)
    paths = configs.bundled() | {name: path}
    monkeypatch.setattr(configs, "bundled", lambda: paths)


def rewrite(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_a_new_key_is_read_at_its_default_and_refused_at_another(config, tmp_path, monkeypatch):
    frozen = sj.freeze(config, tmp_path)
    stored = (tmp_path / "plan.json").read_bytes()
    add_config_keys(monkeypatch)
    assert sj.freeze(config, tmp_path) == frozen
    read = RunFolder(tmp_path).plan()["config"]
    assert (read["channels"]["novel"], read["novelty"]) == (3, {"sizes": [1, 2]})
    with pytest.raises(sj.InputError, match=r"config\.novelty\.sizes \(was \[1, 2\], now \[5\]\)"):
        sj.freeze(configs.resolve(config, {"novelty.sizes": "5"}), tmp_path)
    assert (tmp_path / "plan.json").read_bytes() == stored


def test_terms_for_a_log_gain_keys_but_no_sections(tmp_path, monkeypatch, capsys):
    command = ["freeze", "own_log", "--workdir", str(tmp_path), CHANNEL]
    assert main(command) == 0
    sections = RunFolder(tmp_path).plan()["config"].keys()
    add_config_keys(monkeypatch)
    assert main(command) == 0
    first, second = capsys.readouterr().out.split()
    read = RunFolder(tmp_path).plan()["config"]
    assert (second, read.keys(), read["channels"]["novel"]) == (first, sections, 3)
    assert main([*command, "--config.channels.novel=4"]) == 2


def test_a_plan_with_a_newer_releases_key_asks_for_an_upgrade(tmp_path, monkeypatch, capsys):
    command = ["freeze", "own_log", "--workdir", str(tmp_path), CHANNEL]
    with monkeypatch.context() as later_release:
        add_config_keys(later_release)
        assert main(command) == 0
    assert main(command) == 2
    message = capsys.readouterr().err
    assert "channels.novel" in message and "upgrade" in message


def test_a_run_resumes_after_its_bundled_config_is_edited(
    table_flags, tmp_path, monkeypatch, capsys
):
    def run(name, folder, *flags):
        code = main(["run", name, "--workdir", str(tmp_path / folder), *table_flags, *flags])
        return code, capsys.readouterr().err

    edit_bundled("own_table", "config.janus.decoys = 50", tmp_path, monkeypatch)
    assert main(["freeze", "own_table", "--workdir", str(tmp_path / "run"), *table_flags]) == 0
    monkeypatch.undo()
    code, said = run("own_table", "run")
    assert code == 0 and "own_table has changed since" in said
    assert RunFolder(tmp_path / "run").plan()["config"]["janus"]["decoys"] == 50
    code, said = run("own_table", "new")
    assert code == 0 and "has changed" not in said
    assert RunFolder(tmp_path / "new").plan()["config"]["janus"]["decoys"] == 200

    code, said = run("own_table", "run", "--config.seed=1")
    assert code == 2 and "restore: config.seed (was 0, now 1)\n" in said
    code, said = run(str(configs.bundled()["own_table"]), "run")
    assert code == 2 and "config.janus.decoys (was 50, now 200)" in said
    planted.write_rows(
        tmp_path / "table.jsonl", [{"topic": "a", "wrong": i % 2} for i in range(99)]
    )
    code, said = run("own_table", "run")
    assert code == 2 and "restore: data.rows" in said


def test_a_name_resumes_from_python_too(tmp_path, monkeypatch):
    edit_bundled("own_log", "config.channels.primary = 'ask:call'", tmp_path, monkeypatch)
    frozen = sj.freeze("own_log", tmp_path / "run")
    monkeypatch.undo()
    assert sj.freeze("own_log", tmp_path / "run") == frozen


def test_a_dropped_override_is_refused_and_none_is_kept(table_flags, tmp_path, capsys):
    command = ["freeze", "own_table", "--workdir", str(tmp_path / "run"), *table_flags]
    assert main([*command, "--config.seed=7"]) == 0
    assert "table.jsonl" not in (tmp_path / "run" / "ledger" / "000000.json").read_text()
    assert main(command) == 2
    assert "config.seed (was 7, now 0)" in capsys.readouterr().err


def test_the_first_releases_run_outlives_an_edit_to_its_config(
    old_run, table_flags, tmp_path, monkeypatch, capsys
):
    edit_bundled("own_table", "config.janus.decoys = 50", tmp_path, monkeypatch)
    assert main(["run", "own_table", "--workdir", str(old_run), *table_flags]) == 0
    assert main(["run", "own_table", "--workdir", str(old_run), "--config.seed=1", *table_flags])
    assert "restore: config.seed (was 0, now 1)\n" in capsys.readouterr().err


@pytest.mark.parametrize("name", FIRST_CONFIGS)
def test_the_first_releases_configs_still_resolve(name):
    assert configs.resolve(ConfigDict(FIRST_CONFIGS[name])).study == configs.resolve(name).study


@pytest.mark.parametrize("kind", formats.UPGRADES)
def test_raising_one_kinds_format_leaves_old_runs_whole(kind, old_run, monkeypatch):
    monkeypatch.setitem(formats.UPGRADES, kind, (*formats.UPGRADES[kind], lambda x: x))
    assert sj.verify(old_run) == []


def test_upgrades_run_in_order_on_reading_and_leave_the_hash(old_run, monkeypatch):
    folder = RunFolder(old_run)
    published = json.loads((old_run / "result.json").read_text())["plan"]
    steps = (lambda plan: plan | {"steps": [2]}, lambda plan: plan | {"steps": [*plan["steps"], 3]})
    monkeypatch.setitem(formats.UPGRADES, "plan", steps)
    monkeypatch.setitem(formats.UPGRADES, "table", (lambda table: table.assign(added=1),))
    assert (folder.plan()["steps"], folder.plan_hash()) == ([2, 3], published)
    assert (folder.records()["added"] == 1).all()
    files.write_table(old_run / "new.parquet", pd.DataFrame({"x": [1]}))
    assert list(files.read_table(old_run / "new.parquet")) == ["x"]


@pytest.mark.parametrize("name", ["result.json", "ledger/000003.json"])
def test_a_newer_file_asks_for_an_upgrade_and_is_left_alone(name, old_run, table_flags, capsys):
    rewrite(old_run / name, format=99)
    written = (old_run / name).read_bytes()
    for command in (["verify"], ["run", "own_table", *table_flags, "--workdir"]):
        assert main([*command, str(old_run)]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert "format 99" in line and "upgrade" in line and "damaged" not in line
    assert (old_run / name).read_bytes() == written


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 99}', "format 99.*upgrade"),
        ('{"format": "1"}', "no format number"),
        ("[]", "no format number"),
        ('{"format": 1}', "names no study"),
    ],
)
def test_a_plan_that_cannot_be_read_says_why(text, message, tmp_path):
    (tmp_path / "plan.json").write_text(text)
    with pytest.raises(sj.InputError, match=message):
        RunFolder(tmp_path).plan()


def test_a_new_result_cannot_pass_for_an_old_one(table_flags, tmp_path):
    command = ["run", "own_table", "--workdir", str(tmp_path / "run"), *table_flags]
    assert main(command) == 0
    rewrite(tmp_path / "run" / "result.json", format=1)
    (problem,) = sj.verify(tmp_path / "run")
    assert "has format 1, but the ledger says" in problem
    assert main(command) == 0
    assert sj.verify(tmp_path / "run") == []


def test_a_run_at_the_seal_has_its_old_format_until_it_goes_on(config, tmp_path):
    folder = RunFolder(shutil.copytree(STORED / "format-1-unfinished" / "seal", tmp_path / "run"))
    assert folder.result_format() == 1
    config.arms.random = 19
    assert sj.run(config, folder.root, development_only=True)["stopped_at"] == "seal"
    assert folder.result_format() == formats.current("result")
    assert sj.verify(folder.root) == []


def test_a_damaged_result_is_computed_again(old_run, table_flags):
    (old_run / "result.json").write_text("{")
    (problem,) = sj.verify(old_run)
    assert "cannot be read" in problem
    assert main(["run", "own_table", "--workdir", str(old_run), *table_flags]) == 0
    assert sj.verify(old_run) == []
