"""The monitor, on the planted model, where a turn's topic word says what comes next."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

import sakiko_jax as sj
from sakiko_jax.artifacts.monitor import Head, Monitor
from sakiko_jax.data.trajectories import read_trajectories
from sakiko_jax.runs import row_uses
from sakiko_jax.runs.files import digest, read_json
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.sae import Autoencoder
from sakiko_jax.studies import configs
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.monitor import model_ablation, replay
from sakiko_jax.studies.monitor.inputs import read_inputs
from sakiko_jax.studies.monitor.result import Choices, Finished, Sealed
from tests import planted
from tests.typed import assert_typed

STORED = sorted(Path(__file__).parents[2].glob("stored/*/monitor"))
NEXT = {"fetch": "get_page", "hard": "delete_user", "murky": "frobnicate", "chat": None}


def logs(count, seed):
    rng, rows = np.random.default_rng(seed), []
    for i in range(count):
        messages = []
        for topic in rng.permutation([*NEXT]).tolist():
            calls = [{"name": NEXT[topic]}] if NEXT[topic] else []
            messages.append({"role": "user", "content": f"w{rng.integers(20)} {topic}"})
            messages.append({"role": "assistant", "content": "SAY", "tool_calls": calls})
        rows.append({"id": i, "group": i, "messages": messages})
    return rows


def config_for(model_folder, folder, rows):
    config = sj.load_config("own_monitor")
    config.model.name, config.data.path = (
        str(model_folder),
        str(planted.write_rows(folder / "logs.jsonl", rows)),
    )
    config.features.update(layers=(0, 1), last=2, keep=20)
    config.sae.update(latents=32, k=4, steps=300, learning_rate=0.01)
    config.probe.c = (1.0,)
    config.ablation.update(features=2, random=2, rows=8)
    config.replay.update(trajectories=2, max_tokens=2)
    config.execution.block = 64
    return config


@pytest.fixture(scope="module")
def trained(planted_files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("monitor")
    config = config_for(planted_files[0], folder, logs(40, 0))
    config.transfer.path = config.data.path
    with pytest.raises(sj.InputError, match="no transfer"):
        sj.freeze(config, folder / "run")
    others = [
        row | {"messages": [{"role": "user", "content": "w0"}, *row["messages"]]}
        for row in logs(5, 1)
    ]
    config.transfer.path = str(planted.write_rows(folder / "other.jsonl", others))
    config.explain.update(name=True, features=2)
    sealed = sj.run(config, folder / "run", development_only=True)
    return folder / "run", sj.run(config, folder / "run"), sealed


def test_a_plan_that_tests_on_the_fitted_rows_is_told(trained, planted_files, tmp_path):
    config = config_for(planted_files[0], tmp_path, logs(40, 0))
    inputs, fitted = read_inputs(configs.resolve(config), None), trained[1]["split_sizes"]
    rows = inputs.encoded_for(inputs.split("train", "dev"))
    assert len(rows) == fitted["train"] + fitted["dev"]
    keys = {digest(row.prompt)[:24] for row in rows}
    assert row_uses.others("another plan", [*keys])[1] == len(keys)


def test_the_probes_beat_the_majority_and_transfer(trained):
    workdir, result, _ = trained
    for split in ("test", "transfer"):
        for task in ("need", "risk"):
            probes = result["scores"][split][task]["probes"]
            assert (
                probes["sae"]["macro_f1"]["value"] > 0.9 > probes["majority"]["macro_f1"]["value"]
            )
            assert probes["majority"]["auroc"]["value"] == 0.5
    assert result["unmatched_tools"] == ["frobnicate"]
    assert result["scores"]["test"]["risk"]["rows"] == 24
    assert min(layer["explained_variance"] for layer in result["autoencoders"]) > 0.8
    assert sj.verify(workdir) == []
    assert "model-labelled" in (workdir / "report.html").read_text()


def test_results_have_their_declared_types(trained):
    _, finished, sealed = trained
    assert_typed(sealed, Sealed)
    assert_typed(finished, Finished)


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.parent.name)
def test_a_stored_run_has_the_declared_types(folder):
    assert_typed(read_json(folder / "seal.json"), Choices)
    assert_typed(read_json(folder / "result.json"), Finished)


def test_outcomes_and_ablations_are_counted(trained):
    # The planted model never writes a call that parses, so it misses every one.
    kinds = trained[1]["outcomes"]["kinds"]
    assert {name: kind["rows"] for name, kind in kinds.items() if kind["rows"]} == {
        "missed_call": 6,
        "correct_abstention": 2,
    }
    assert kinds["missed_call"]["probe_right"]["value"] == 1
    assert trained[1]["outcomes"]["episode_success"]["value"] == 0
    top, *others = trained[1]["ablation"]["probe"]
    assert top["change"] > max(other["change"] for other in others)
    assert [ablated["rows"] for ablated in trained[1]["ablation"]["model"]] == [8] * 3
    assert [written["calls"] for written in trained[1]["ablation"]["written"]] == [0] * 3


def test_a_saved_monitor_gives_the_runs_own_readings(trained, planted_files):
    with pytest.raises(sj.InputError, match="pass that model"):
        sj.load_monitor(trained[0])
    monitor = sj.load_monitor(trained[0], sj.load(planted_files[0]))
    rows = pd.read_parquet(trained[0] / "records").query("split == 'test'").head(4)
    messages = logs(40, 0)[int(rows["trajectory"].iloc[0])]["messages"]
    for row in rows.itertuples():
        reading = monitor(messages[: 2 * row.turn - 1])
        assert reading.p_tool == pytest.approx(row.sae_need[1], abs=1e-3)
        if row.text.endswith(("hard", "fetch")):
            expected = ("high", ("high_risk",)) if row.text.endswith("hard") else ("low", ())
            assert reading[1:] == expected


def test_no_row_sees_its_own_or_a_later_turn(planted_files, tmp_path):
    model, (row,) = sj.load(planted_files[0]), logs(1, 0)

    def captured(messages):
        (trajectory,) = read_trajectories(
            planted.write_rows(tmp_path / "t", [{"messages": messages}])
        )
        prompts = [sj.encode(model, turn.context) for turn in trajectory.turns]
        return sj.capture(model, prompts, [("resid_post", 2)], 32, batching=sj.Batching(64))[
            "resid_post", 2
        ]

    changed = [
        *row["messages"][:3],
        {"role": "assistant", "content": "NO NO"},
        *row["messages"][4:],
    ]
    gaps = np.abs(captured(row["messages"]) - captured(changed)).max(axis=1)
    assert gaps[:2].max() < 1e-6 < 1e-3 < gaps[2:].min()


def test_an_autoencoder_of_another_width_is_named(planted_files, tmp_path):
    config = config_for(planted_files[0], tmp_path, logs(9, 0))
    config.features.layers, config.sae.path = (1,), str(tmp_path / "params.safetensors")
    shapes = {"w_enc": (5, 3), "w_dec": (3, 5), "b_enc": 3, "threshold": 3, "b_dec": 5}
    safetensors.numpy.save_file({k: np.ones(s) for k, s in shapes.items()}, config.sae.path)
    with pytest.raises(
        sj.InputError, match=r"params\.safetensors has width 5, and the model has width 64"
    ):
        sj.freeze(config, tmp_path / "run")


def monitor_of_axes(features):
    """Each latent is one axis of the residual stream."""
    zeros, eye = np.zeros(planted.WIDTH), np.eye(planted.WIDTH)
    autoencoder = Autoencoder(zeros, eye, zeros, zeros, eye, zeros)
    return Monitor({1: autoencoder}, {"need": Head(np.array(features), None, None)}, 1, 0.1)


def test_random_features_are_as_active_as_the_top_ones():
    rng = np.random.default_rng(0)
    shares, sizes = np.repeat([[0.9, 0.9, 0.1, 0.1], [1, 20, 1, 20]], 16, axis=1)
    x = sizes * (rng.random((400, planted.WIDTH)) < shares)
    config = configs.resolve("own_monitor", {"ablation.features": "3"})
    monitor = monitor_of_axes([(1, 0), (1, 17), (1, 18), (1, 40)])
    top, *random = model_ablation.matched_sets(monitor, [3, 1, 2, 0], {1: x}, config)[..., 1]
    assert top.tolist() == [40, 17, 18]
    assert len({tuple(latents) for latents in random}) > 15
    for latents in random:
        assert (latents // 16).tolist() == [2, 1, 1]
        assert len({*latents, *top}) == 6


def test_only_a_feature_that_the_model_reads_changes_what_it_writes(
    planted_files, tmp_path, monkeypatch
):
    monkeypatch.setattr(replay, "attempts_call", lambda text: text.startswith("CALL"))
    config = configs.resolve(config_for(planted_files[0], tmp_path, logs(9, 0)))
    inputs = read_inputs(config, None)
    checkpointed = Checkpointed(inputs.model, RunFolder(tmp_path / "run"), config)
    fetch_axis, filler_axis = 1, 30
    sets = np.array([[[1, fetch_axis]], [[1, filler_axis]]])
    measured = model_ablation.measure(monitor_of_axes(sets[0]), sets, inputs, checkpointed)
    before, without_fetch, without_filler = np.stack(measured["ablated_calls"]).T
    assert before.any()
    assert (without_filler == before).all()
    assert (without_fetch < before).any()
