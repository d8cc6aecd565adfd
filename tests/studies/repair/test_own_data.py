"""Someone's own labelled requests: their action names, the preflight and the cross-fit."""

import json

import numpy as np
import pandas as pd
import pytest

import sakiko_jax as sj
from sakiko_jax.chat import parsers
from sakiko_jax.cli import main
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import configs
from sakiko_jax.studies.repair.paper import development
from sakiko_jax.studies.repair.paper.inputs import PaperInputs
from sakiko_jax.studies.repair.paper.preflight import Preflight
from sakiko_jax.studies.repair.paper.preflight_summary import show_preflight
from sakiko_jax.studies.repair.paper.result import PaperResult
from tests import planted
from tests.typed import assert_typed


def own_config(tmp_path, golds):
    tools = [{"name": name, "parameters": {"type": "object"}} for name in ("find", "find_all")]
    rows = [
        {"messages": [{"role": "user", "content": f"Task {i}"}], "tools": tools, "gold": gold}
        for i, gold in enumerate(golds * 4)
    ]
    return configs.resolve("own_data", {"data.path": str(planted.write_rows(tmp_path / "r", rows))})


def test_action_names_come_from_the_file_with_default_candidates(tmp_path):
    inputs = PaperInputs.read(
        own_config(tmp_path, ["Ask user", "find", "find_all", "refuse"]), None
    )
    assert inputs.readout.shared_candidates == {
        "Ask user": "Could you please",
        "find": '<tool_call>\n{"name": "find",',
        "find_all": '<tool_call>\n{"name": "find_all",',
        "refuse": "I'm sorry",
    }
    standard = PaperInputs.read(own_config(tmp_path, ["tool_call", "cannot_answer"]), None)
    assert len(standard.config.readout.actions) == 4


def test_an_action_with_no_default_asks_for_its_candidate(tmp_path):
    with pytest.raises(sj.InputError, match=r"--config\.readout\.candidates\.escalate=TEXT"):
        PaperInputs.read(own_config(tmp_path, ["call", "escalate"]), None)


def test_a_preflight_reads_no_test_row_and_the_audit_reuses_it(config, tmp_path, capsys):
    class Watched(planted.Altered):
        def score_and_capture(self, prompts, *rest):
            seen.extend(prompts)
            return super().score_and_capture(prompts, *rest)

    rows = [row | {"logged": row["gold"]} for row in planted.rows()]
    config.data.path = str(planted.write_rows(tmp_path / "r.jsonl", rows))
    seen, model = [], Watched(config)
    found = sj.preflight(config, tmp_path, model)
    sizes = found["split_sizes"]
    assert len(seen) == sizes["train"] + sizes["dev"] == found["logged_rows"]
    assert found["agreement"] == found["accuracy"] == pytest.approx(520 / 860, abs=0.03)
    assert found["channel"]["supported"]
    assert found["rows_needed"]["verdict"] == pytest.approx(30 / (200 / 860) / 0.3, rel=0.1)
    assert found["seconds"] > 0
    assert_typed(found, Preflight)
    show_preflight(found)
    assert "WARNING" in capsys.readouterr().out

    seen.clear()
    config.dose.min_exits = 5  # Nothing was frozen.
    result = sj.run(config, tmp_path, model, development_only=True)
    assert not seen
    assert result["development"]["agreement"] == found["agreement"]
    assert "WARNING" in (tmp_path / "report.html").read_text()
    config.seed = 1
    with pytest.raises(sj.InputError, match="would read test rows"):
        sj.preflight(config, tmp_path, model)


def test_a_preflight_leaves_someone_elses_checkpoints_alone(config, tmp_path):
    (tmp_path / "checkpoints").mkdir()
    with pytest.raises(sj.InputError, match="Use a new folder"):
        sj.preflight(config, tmp_path)


def test_a_cross_fit_tests_each_row_once_on_choices_that_never_saw_it(
    config, tmp_path, monkeypatch
):
    real, fits = development.develop_channel, []

    def watched(channel, train, dev, *rest, **options):
        fits.append({row.decision.id for row in train.examples + dev.examples})
        return real(channel, train, dev, *rest, **options)

    monkeypatch.setattr(development, "develop_channel", watched)
    config.data.update(folds=4, sample=200)
    config.arms.update(random=19, controls=("reversed",))
    with pytest.raises(sj.InputError, match="seals no rows"):
        sj.run(config, tmp_path, development_only=True)
    result = sj.run(config, tmp_path)
    folds = list(RunFolder(tmp_path).plan()["splits"].values())
    assert all(
        seen.isdisjoint(fold) and len(seen) + len(fold) == 200
        for seen, fold in zip(fits, folds, strict=True)
    )
    records = pd.read_parquet(tmp_path / "records")
    assert sorted(records.query("arm == 'real'")["id"]) == sorted(np.concatenate(folds))
    assert {a["name"] for a in result["arms"] if not a["family"]} == {"zero", "real", "reversed"}
    assert (result["verdict"], result["exploratory"], result["failed"]) == (
        "UNADJUDICABLE",
        True,
        [],
    )
    assert result["counts"]["arrived"] > 0.9 * result["counts"]["channel_errors"] > 30
    assert main(["verify", str(tmp_path)]) == 0
    assert_typed(result, PaperResult)
    assert sj.adjudicate(tmp_path)["exploratory"]
    assert json.loads((tmp_path / "result.json").read_text())["folds"] == 4


def test_a_preflight_for_a_cross_fit_counts_every_row_as_tested(config, tmp_path):
    config.data.folds, config.licence.min_gain = 4, 0.1
    needed = sj.preflight(config, tmp_path)["rows_needed"]
    assert needed["verdict"] == pytest.approx(30 / (200 / 860), rel=0.1)
    assert "admit" not in needed


def test_a_parser_is_found_in_the_working_folder(tmp_path, monkeypatch):
    (tmp_path / "beside_the_data.py").write_text("def read(text): return text.upper()")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", [])
    assert parsers.find("beside_the_data:read").read("a", []) == "A"


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: sj.plan(hits=0.7), "Unknown rate hits"),
        (lambda: sj.plan(channel="a:b"), "give that log"),
        (lambda: sj.slices(pd.DataFrame(), "wrong", decoy=3), "Unknown setting decoy"),
        (lambda: sj.slices(pd.DataFrame({"wrong": [1]}), "wrong", ignore="pred"), "'pred'"),
    ],
)
def test_a_slip_is_named(call, cause):
    with pytest.raises(sj.InputError, match=cause):
        call()
