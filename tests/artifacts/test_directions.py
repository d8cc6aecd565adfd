"""Directions out of an audit, through files, and into another."""

import dataclasses
import json

import gguf
import numpy as np
import pandas as pd
import pytest
import torch

import sakiko_jax as sj
from sakiko_jax.artifacts.direction import GATE_LOST
from sakiko_jax.cli import main
from sakiko_jax.runs.folder import RunFolder
from tests import oracle, planted

BATCHING = sj.Batching(block=32)
ROWS = [[4, 5, 6, 7]], [[[8, 9], [10]]]
VECTOR = np.random.default_rng(0).normal(size=oracle.WIDTH).astype(np.float32)


def test_an_audited_direction_fires_and_steers_as_it_was_tested(audit, planted_files):
    direction, model = sj.load_direction(audit[0]), sj.load(planted_files[0])
    assert direction.verdict == "ADMIT"
    real = pd.read_parquet(audit[0] / "records").query("arm == 'real'").iloc[::8]
    messages = {row["id"]: row["messages"] for row in planted.rows()}
    prompts = [sj.encode(model, messages[name]) for name in real["id"]]
    assert direction.fires(model, prompts).tolist() == real["fired"].tolist()
    replies = model.tokenizer.batch_decode(direction.generate(model, prompts, max_tokens=1))
    assert replies == [planted.REPLIES[action] for action in real["prediction"]]
    assert (real["prediction"] != real["baseline"]).any()


def test_an_export_says_that_the_gate_is_lost(audit, planted_files, tmp_path, capsys):
    command = ["export", str(audit[0]), str(tmp_path / "v.gguf"), "--model", str(planted_files[0])]
    assert main(command) == 0
    assert "verdict does not carry over" in capsys.readouterr().err
    reader, direction = gguf.GGUFReader(tmp_path / "v.gguf"), sj.load_direction(audit[0])
    assert reader.fields["controlvector.model_hint"].contents() == "llama"
    (tensor,) = reader.tensors
    assert tensor.name == "direction.1"
    np.testing.assert_allclose(tensor.data, direction.budget * direction.vectors[1], rtol=1e-6)
    assert main(command) == 2


def test_a_file_that_lost_its_gate_says_so_wherever_it_goes(audit, planted_files, tmp_path):
    direction = sj.load_direction(audit[0])
    assert direction.caveat == ""
    for name in ("v.gguf", "v.pt"):
        with pytest.warns(UserWarning, match="does not carry over. That verdict was ADMIT"):
            sj.save_direction(direction, tmp_path / name, planted_files[0])
    (hook,) = torch.load(tmp_path / "v.pt", weights_only=True).values()
    assert (hook["sakiko_verdict"], hook["sakiko_caveat"]) == ("ADMIT", GATE_LOST)
    with pytest.warns(UserWarning, match="does not carry over"):
        sj.save_direction(sj.load_direction(tmp_path / "v.gguf"), tmp_path / "back.safetensors")
    back = sj.load_direction(tmp_path / "back.safetensors")
    assert (back.gate, back.verdict, back.caveat) == (None, "ADMIT", GATE_LOST)


def test_a_direction_carries_the_verdict_if_rows_had_own_candidates(config, tmp_path, monkeypatch):
    monkeypatch.setenv("SAKIKO_LEDGER", str(tmp_path / "ledger"))
    rows = [row | {"candidates": planted.REPLIES} for row in planted.rows()]
    config.data.path = str(planted.write_rows(tmp_path / "rows.jsonl", rows))
    config.arms.random, config.arms.controls = 1, ()
    result, direction = sj.run(config, tmp_path / "run"), sj.load_direction(tmp_path / "run")
    assert direction.verdict == result["verdict"]
    assert "the audit's rows had their own" in direction.caveat


@pytest.mark.parametrize("site", ["resid_pre", "mlp_out", "resid_post"])
def test_an_export_does_the_same_from_a_blocks_output(tiny, tmp_path, site):
    model, reference = tiny("granite")
    direction = sj.Direction({2: VECTOR}, site, 1.5, model.folder)
    with oracle.hooked(reference, site, 2, oracle.change_for("add", VECTOR, 1.5)):
        expected = oracle.score(reference, *ROWS)
    for name in ("v.gguf", "v.safetensors", "v.pt"):
        sj.save_direction(direction, tmp_path / name)
    for name in ("v.gguf", "v.safetensors"):
        edits = sj.load_direction(tmp_path / name).edits()
        np.testing.assert_allclose(sj.score(model, *ROWS, edits, batching=BATCHING), expected, 1e-4)
    ((module, hook),) = torch.load(tmp_path / "v.pt", weights_only=True).items()
    layer = int(module.removeprefix("layers."))
    with oracle.hooked(reference, "resid_post", layer, lambda h: h + hook["steering_vector"]):
        np.testing.assert_allclose(oracle.score(reference, *ROWS), expected, 1e-4)


@pytest.mark.parametrize(
    ("family", "site", "layer", "message"),
    [
        ("gemma2", "mlp_out", 1, "no shift"),
        ("llama", "attn_out", 1, "no shift"),
        ("llama", "resid_post", 0, "no slot"),
    ],
)
def test_an_export_that_would_change_the_edit_is_refused(
    tiny, tmp_path, family, site, layer, message
):
    direction = sj.Direction({layer: VECTOR}, site)
    with pytest.raises(sj.InputError, match=message):
        sj.save_direction(direction, tmp_path / "v.gguf", tiny(family)[0].folder)


@pytest.mark.parametrize(
    ("name", "content", "site", "message"),
    [
        ("v.svec", '{"directions": {"1": [0, 0]}}', "resid_pre", "is zero"),
        ("v.svec", '{"directions": {"1": [1], "2": [1, 2]}}', "resid_pre", "one width"),
        ("v.svec", "[]", "resid_pre", "not a whole .svec"),
        ("v.gguf", "GGUF", None, "not a whole .gguf"),
        ("v.safetensors", "", None, "not a whole .safetensors"),
        ("v.npy", "", None, "not a whole .npy"),
        ("v.npz", "", None, "must end in"),
    ],
)
def test_a_bad_file_is_named(tmp_path, name, content, site, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(sj.InputError, match=message):
        sj.load_direction(tmp_path / name, site)


def test_a_direction_made_elsewhere_is_audited_as_it_is(audit, config, tmp_path):
    good = sj.load_direction(audit[0])
    vectors = {0: torch.ones(planted.WIDTH), 1: torch.tensor(7 * good.vectors[1])}
    torch.save(vectors, tmp_path / "v.pt")
    config.direction.path = str(tmp_path / "v.pt")
    config.channels.primary = "cannot_answer:tool_call"
    assert sj.run(config, tmp_path / "a")["counts"] == audit[1]["counts"]

    sj.save_direction(dataclasses.replace(good, budget=-1.0), tmp_path / "v.safetensors")
    config.direction.path = str(tmp_path / "v.safetensors")
    assert sj.run(config, tmp_path / "b")["stopped_at"] == "dose"
    with pytest.raises(sj.InputError, match=r"different plan.*direction"):
        sj.run(config, tmp_path / "a")

    sj.save_direction(sj.Direction({1: VECTOR}, "mlp_out"), tmp_path / "narrow.safetensors")
    config.direction.path = str(tmp_path / "narrow.safetensors")
    with pytest.raises(sj.InputError, match="has width 32"):
        sj.freeze(config, tmp_path / "c")


def test_an_audit_adds_a_svec_before_the_block(config, tmp_path):
    (tmp_path / "v.svec").write_text(json.dumps({"directions": {"1": [1.0] * planted.WIDTH}}))
    config.direction.path = str(tmp_path / "v.svec")
    config.channels.primary = "cannot_answer:tool_call"
    sj.freeze(config, tmp_path / "run")
    assert RunFolder(tmp_path / "run").plan()["sites"]["inject"] == ["resid_pre", 1]
