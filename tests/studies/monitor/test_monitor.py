"""The monitor, on the planted model, where a turn's topic word says what comes next."""

import json

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import sklearn.feature_selection
import sklearn.metrics

import sakiko_jax as sj
from sakiko_jax.chat.templates import ChatTemplate
from sakiko_jax.data.trajectories import read_trajectories
from sakiko_jax.engine import tree
from sakiko_jax.models.loading import locate
from sakiko_jax.models.model import load_tokenizer
from sakiko_jax.sae import Autoencoder
from sakiko_jax.stats.classifiers import assess
from sakiko_jax.stats.means import Resampler
from sakiko_jax.studies import configs
from sakiko_jax.studies.monitor import development, risk
from tests import planted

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
    return folder / "run", sj.run(config, folder / "run")


def test_the_probes_beat_the_majority_and_transfer(trained):
    workdir, result = trained
    for split in ("test", "transfer"):
        for task in ("need", "risk"):
            probes = result["scores"][split][task]["probes"]
            assert (
                probes["sae"]["macro_f1"]["value"] > 0.9 > probes["majority"]["macro_f1"]["value"]
            )
            assert probes["majority"]["auroc"]["value"] == 0.5
    assert result["unmatched_tools"] == ["frobnicate"]
    assert result["scores"]["test"]["risk"]["rows"] == 24
    assert min(found["explained_variance"] for found in result["autoencoders"]) > 0.8
    assert sj.verify(workdir) == []
    assert "model-labelled" in (workdir / "report.html").read_text()


def test_outcomes_and_ablations_are_counted(trained):
    # The planted model never writes a call that parses, so it misses every one.
    kinds = trained[1]["outcomes"]["kinds"]
    assert {name: own["rows"] for name, own in kinds.items() if own["rows"]} == {
        "missed_call": 6,
        "correct_abstention": 2,
    }
    assert kinds["missed_call"]["probe_right"]["value"] == 1
    assert trained[1]["outcomes"]["episode_success"]["value"] == 0
    top, *others = trained[1]["ablation"]["probe"]
    assert top["change"] > max(other["change"] for other in others)
    assert [found["rows"] for found in trained[1]["ablation"]["model"]] == [8] * 3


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
        (found,) = read_trajectories(planted.write_rows(tmp_path / "t", [{"messages": messages}]))
        prompts = [sj.encode(model, turn.context) for turn in found.turns]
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


def test_a_real_trajectory_is_one_tree_as_long_as_its_last_prompt(benchmarks):
    found = read_trajectories(benchmarks / "tau_bench" / "gpt-4o-airline.json")
    turns = [turn for trajectory in found for turn in trajectory.turns]
    assert (len(turns), sum(bool(t.calls) for t in turns), len({t.group for t in found})) == (
        2454,
        1164,
        50,
    )
    chat = ChatTemplate(load_tokenizer(str(locate("ibm-granite/granite-4.0-350m"))))
    prompts = [np.array(chat.encode(turn.context)) for turn in found[0].turns]
    ((_, size),) = tree.partition(prompts, [0] * len(prompts), 1000)
    assert size == len(prompts[-1])


def test_responses_and_bfcl_rows(benchmarks):
    pivots = read_trajectories(benchmarks / "nemotron_pivot" / "example.jsonl")
    assert sorted(len(turn.calls) for found in pivots for turn in found.turns) == [0, 0, 1, 1, 1]
    assert all(found.turns[0].context[-1]["role"] != "assistant" for found in pivots)
    withheld = read_trajectories(benchmarks / "bfcl" / "BFCL_v4_multi_turn_miss_func.json")
    assert sum(not turn.calls for found in withheld for turn in found.turns) == 203
    offered = [
        any(t["function"]["name"] == "sort" for t in turn.tools) for turn in withheld[0].turns
    ]
    assert offered == [False, False, False, True, True]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": "hi"}, "line 2: it has no `messages`"),
        ({"messages": [{"role": "user", "content": "hi"}]}, "line 2: it has no assistant turn"),
        (
            {"messages": [{"role": "robot", "content": "hi"}]},
            "line 2: a message has the role 'robot'",
        ),
        ({"input": [{"type": "video"}]}, "line 2: .*unknown type 'video'"),
        ({"input": 7}, "line 2: a field is not of the expected form"),
    ],
)
def test_a_malformed_trajectory_is_named(tmp_path, row, message):
    with pytest.raises(sj.InputError, match=message):
        read_trajectories(planted.write_rows(tmp_path / "t.jsonl", [*logs(1, 0), row]))


def test_an_autoencoder_of_another_width_is_named(planted_files, tmp_path):
    config = config_for(planted_files[0], tmp_path, logs(9, 0))
    config.features.layers, config.sae.path = (1,), str(tmp_path / "params.safetensors")
    shapes = {"w_enc": (5, 3), "w_dec": (3, 5), "b_enc": 3, "threshold": 3, "b_dec": 5}
    safetensors.numpy.save_file({k: np.ones(s) for k, s in shapes.items()}, config.sae.path)
    with pytest.raises(
        sj.InputError, match=r"params\.safetensors has width 5, and the model has width 64"
    ):
        sj.freeze(config, tmp_path / "run")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("get_password_hint", 0),
        ("fs.writeFile", 1),
        ("send_email", 2),
        ("find_and_delete", 2),
        ("frob", -1),
        ("ticket_get_login_status", 0),
        ("update_credentials", 2),
        ("think", 1),
    ],
)
def test_risk_tiers(name, expected):
    rules = configs.resolve("own_monitor", {"risk.tools.think": "medium"}).risk
    assert risk.tier(name, rules) == expected


def test_features_rank_as_scikit_learns_f():
    rng = np.random.default_rng(0)
    labels, x = rng.integers(3, size=700), rng.uniform(size=(700, 12)).astype(np.float32)
    zeros, eye = np.zeros(12), np.eye(12)
    ranked = development.rank(
        {4: Autoencoder(zeros, eye, zeros, zeros, eye, zeros)}, {4: x}, labels, 5
    )
    assert (
        ranked[:, 1].tolist()
        == np.argsort(-sklearn.feature_selection.f_classif(x, labels)[0])[:5].tolist()
    )


def test_scores_equal_scikit_learns():
    rng = np.random.default_rng(0)
    labels, chances = (
        rng.integers(3, size=200),
        rng.dirichlet(np.ones(3), 20)[rng.integers(20, size=200)],
    )
    found = json.loads(json.dumps(assess(labels, chances, Resampler(np.arange(200) // 4, 0, 500))))
    f1 = sklearn.metrics.f1_score(labels, chances.argmax(1), average="macro")
    assert found["macro_f1"]["value"] == pytest.approx(f1)
    assert found["auroc"]["value"] == pytest.approx(
        sklearn.metrics.roc_auc_score(labels, chances, multi_class="ovr")
    )
    assert found["auroc"]["low"] < found["auroc"]["value"] < found["auroc"]["high"]
