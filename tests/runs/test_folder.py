"""Freezing, resuming and verifying, mostly through the command line."""

import json
import subprocess
import sys
import time

import pandas as pd
import pytest

import sakiko_jax as sj
from sakiko_jax import studies
from sakiko_jax.cli import main
from sakiko_jax.runs import files, row_uses
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import configs
from tests import planted


@pytest.fixture
def config_file(planted_files, tmp_path):
    path = tmp_path / "plan.py"
    path.write_text(
        "from tests import planted\n"
        f"def get_config(): return planted.config_for(*{tuple(map(str, planted_files))})\n"
    )
    return str(path)


def test_a_killed_run_resumes_to_the_same_result(config_file, tmp_path, audit, capsys, monkeypatch):
    monkeypatch.setenv("SAKIKO_LEDGER", str(tmp_path / "ledger"))
    workdir = tmp_path / "run"
    command = ["run", config_file, "--workdir", str(workdir), "--json"]
    command.append("--config.execution.checkpoint_tokens=2000")
    with subprocess.Popen([sys.executable, "-m", "sakiko_jax", *command]) as process:
        while (
            not RunFolder(workdir).ledger.find("opened")
            or len(list(workdir.glob("checkpoints/*"))) < 12
        ):
            assert process.poll() is None
            time.sleep(0.02)
        process.kill()
    assert not RunFolder(workdir).ledger.find("finished")
    seal = files.file_digest(workdir / "seal.json")
    assert main(command) == 0
    result = json.loads(capsys.readouterr().out)
    for key in ("plan", "channels", "arms", "transitions"):
        assert result[key] == audit[1][key]
    assert files.file_digest(workdir / "seal.json") == seal
    events = [entry["event"] for entry in RunFolder(workdir).ledger.entries()]
    assert events == ["frozen", "sealed", "opened", "resumed", "finished"]
    assert main(["verify", str(workdir)]) == 0


def edit_a_record(workdir):
    path = workdir / "records" / "00000.parquet"
    records = files.read_table(path)
    records.loc[0, "prediction"] = "direct"
    files.write_table(path, records)


def replace(name, old, new):
    def change(workdir):
        text = (workdir / name).read_text()
        assert old in text
        (workdir / name).write_text(text.replace(old, new))

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (edit_a_record, "records/00000.parquet was changed"),
        (lambda w: (w / "records" / "00000.parquet").unlink(), "is missing"),
        (lambda w: pd.DataFrame().to_parquet(w / "records" / "x.parquet"), "not in the ledger"),
        (replace("result.json", '"ADMIT"', '"VOID"'), "does not follow"),
        (replace("plan.json", '"min_hit": 0.5', '"min_hit": 0.1'), "plan.json was changed"),
        (replace("seal.json", '"dose"', '"dose "'), "seal.json was changed"),
        (replace("ledger/000002.json", '"looks"', '"look"'), "entry before"),
        (lambda w: (w / "ledger" / "000003.json").unlink(), "not in the ledger"),
        (lambda w: (w / "ledger" / "000001.json").write_text("{"), "damaged"),
    ],
)
def test_verify_notices_any_change(audit_copy, capsys, change, message):
    change(audit_copy)
    assert main(["verify", str(audit_copy)]) == 1
    assert message in " ".join(capsys.readouterr().out.split())


def test_a_changed_plan_is_refused_with_its_keys_and_nothing_is_lost(
    config_file, audit_copy, capsys
):
    before = {path: path.read_bytes() for path in audit_copy.rglob("*.json")}
    assert (
        main(["run", config_file, "--workdir", str(audit_copy), "--config.dose.min_exits", "3"])
        == 2
    )
    assert "config.dose.min_exits (was 10, now 3)" in capsys.readouterr().err
    assert before == {path: path.read_bytes() for path in audit_copy.rglob("*.json")}


def test_changed_rows_change_the_plan(config, audit_copy, tmp_path):
    rows = planted.rows()
    rows[0]["messages"][0]["content"] += " w1"
    config.data.path = str(planted.write_rows(tmp_path / "r.jsonl", rows))
    with pytest.raises(sj.InputError, match=r"data\.rows; data\.tokens"):
        sj.run(config, audit_copy)


def test_a_folder_has_one_writer_and_keeps_other_peoples_files(config, tmp_path):
    with RunFolder(tmp_path).writing(), pytest.raises(sj.InputError, match="Another process"):
        sj.freeze(config, tmp_path)
    (tmp_path / "result.json").write_text("mine")
    with pytest.raises(sj.InputError, match="Use a new folder"):
        sj.run(config, tmp_path)
    assert (tmp_path / "result.json").read_text() == "mine"


def test_the_users_ledger_counts_plans_that_share_a_row(tmp_path, monkeypatch):
    monkeypatch.setenv("SAKIKO_HOME", str(tmp_path))
    opened = [("a", "xy"), ("a", "xy"), ("b", "yz"), ("c", "w"), ("d", "xz")]
    row_uses.register("a", list("xw"), "fitted")
    found = [
        row_uses.register(plan, [*rows]) or row_uses.others(plan, [*rows]) for plan, rows in opened
    ]
    assert found == [(0, 0), (0, 0), (1, 0), (0, 1), (2, 1)]


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config.dose.gird=1", "Unknown config key dose.gird. Try dose.grid"),
        ("--config.seed.x=1", "Unknown config key seed.x"),
        ("--config.dose=1", "holds other keys"),
        ("--config.seed=x", "type int"),
        (
            "--config.dose.grid=0,1",
            "dose.grid must be one or more values, each a finite",
        ),
        ("--config.data.splits=0.5,0.5,0.5", "add up to 1"),
        ("--config.sites.inject_layer=3", "sites.inject_layer: Layer 3 is out of range"),
        ("--config.channels.primary=direct:direct", "must differ"),
        ("--config.channels.primary=ask:direct", "must be GOLD:SOURCE"),
        ("--config.data.max_tokens=4", "rows.jsonl, line 661: the row 'chat-0' has 5 tokens"),
        ("--config.data.path=nowhere.jsonl", "nowhere.jsonl is not a file"),
        ("--config.readout.candidates.direct=NO", "cannot_answer and direct are the same"),
        ("--config.model.dtype=int4", "model.dtype must be one of auto, float32"),
        ("--seed=1", "Unknown argument --seed=1"),
    ],
)
def test_bad_input_gets_one_message_before_any_work(config_file, tmp_path, capsys, flag, message):
    assert main(["run", config_file, "--workdir", str(tmp_path / "run"), flag]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "run").exists()


def test_an_unknown_gold_label_is_named(config, tmp_path):
    rows = planted.rows()
    rows[4]["gold"] = "refuse"
    config.data.path = str(planted.write_rows(tmp_path / "r.jsonl", rows))
    with pytest.raises(sj.InputError, match="line 5: the gold label 'refuse'"):
        sj.freeze(config, tmp_path / "run")


@pytest.mark.parametrize("name", configs.bundled())
def test_bundled_configs_resolve_and_give_their_command(name):
    assert configs.resolve(name).study in studies.NAMES
    assert f" {name} --workdir" in configs.bundled()[name].read_text()


def test_the_quickstart_freezes_with_no_weights_loaded(tmp_path, capsys, monkeypatch):
    monkeypatch.delattr("sakiko_jax.models.loading.load")
    assert main(["freeze", "quickstart", "--workdir", str(tmp_path)]) == 0
    assert capsys.readouterr().out.strip() == RunFolder(tmp_path).plan_hash()
    assert RunFolder(tmp_path).plan()["sites"]["inject"] == ["mlp_out", 16]
