"""The monitor on a scripted agent that calls at random, and may or may not know better."""

import re
import zlib

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure

import sakiko_jax as sj
from sakiko_jax.artifacts.monitor import ALERTS, alert_fires
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import configs
from sakiko_jax.studies.monitor import alerts, report
from sakiko_jax.studies.monitor.inputs import read_inputs
from sakiko_jax.studies.monitor.result import Finished
from tests import planted
from tests.scripted import ByteTokens
from tests.typed import assert_typed

WIDTH = 8


class Scripted(ByteTokens):
    """If it `knows`, the word "needN" sets axis N. Whether it calls is luck in any case."""

    name, revision, dtype, layers, width, max_length = "scripted", "1", "float32", 1, WIDTH, 9999

    def __init__(self, knows):
        self.knows, self.revision = knows, str(knows)

    def encode(self, messages, tools):
        return self.tokenize(messages[-1]["content"])

    def state(self, prompt):
        prompt = [*map(int, prompt)]
        state = np.random.default_rng(zlib.crc32(bytes(prompt))).normal(size=WIDTH)
        word = self.decode(prompt).split()[0]
        if self.knows and word.startswith("need"):
            state[int(word[-1])] += 6
        return state

    def score(self, prompts, candidates, edit):
        return -np.abs([self.state(prompt)[-1:] for prompt in prompts])

    def capture(self, prompts, points, last):
        return dict.fromkeys(points, np.array([self.state(prompt) for prompt in prompts]))

    def generate(self, prompts, edit, max_tokens):
        calls = [self.state(prompt)[-1] > 0 for prompt in prompts]
        return [self.tokenize("<tool_call>" if call else "Hello.") for call in calls]


def write_logs(path, count, axis, by_turn=False):
    rng, rows = np.random.default_rng(axis), []
    for i in range(count):
        messages = []
        for turn in range(4):
            needed = turn == 3 if by_turn else rng.random() < 0.5
            word, calls = (f"need{axis}", [{"name": "get"}]) if needed else ("chat", [])
            messages.append({"role": "user", "content": f"{word} {path.name} {i} {turn}"})
            messages.append({"role": "assistant", "content": "Yes.", "tool_calls": calls})
        rows.append({"id": i, "messages": messages})
    return str(planted.write_rows(path, rows))


def config_for(folder, count=240, **options):
    config = sj.load_config("own_monitor")
    config.data.update(
        path=write_logs(folder / "main", count, 0, **options), splits=(0.3, 0.3, 0.4)
    )
    config.sae.update(latents=16, k=4, steps=200, learning_rate=0.01)
    config.probe.c, config.ablation.rows, config.replay.trajectories = (1.0,), 0, 1000
    config.alerts.false_alarms = 0.1
    return config


@pytest.mark.parametrize("knows", [True, False])
def test_alerts_keep_their_rate_and_catch_errors_only_if_the_model_knows(tmp_path, knows):
    result = sj.run(config_for(tmp_path), tmp_path / "run", Scripted(knows))
    assert_typed(result, Finished)
    assert sj.verify(tmp_path / "run") == []
    for scores in result["alerts"]["test"].values():
        sae = scores["probes"]["sae"]
        assert sae["false_alarms"]["low"] < 0.1
        assert sae["caught"]["low"] > 0.9 if knows else sae["caught"]["high"] < 0.3
        assert (scores["probes"]["turn"]["sae_lead"]["low"] > 0) == knows

    # The saved monitor raises just the alerts that the run counted.
    monitor = sj.load_monitor(tmp_path / "run", Scripted(knows))
    records = RunFolder(tmp_path / "run").records()
    raised = [
        (flag, row.needed == row.actual)
        for row in records.itertuples()
        for flag in monitor([{"role": "user", "content": row.text}], called=row.actual == 1).flags
    ]
    for alert, scores in result["alerts"]["test"].items():
        sae = scores["probes"]["sae"]
        assert raised.count((alert, False)) == round(sae["caught"]["value"] * scores["errors"])
        false_alarms = sae["false_alarms"]["value"] * scores["right_turns"]
        assert raised.count((alert, True)) == round(false_alarms)


def test_with_too_few_dev_turns_there_is_no_alert_and_the_report_says_why(tmp_path, capsys):
    config = config_for(tmp_path, 30, by_turn=True)
    config.alerts.false_alarms = 0.01
    result = sj.run(config, tmp_path / "run", Scripted(knows=False))
    assert result["scores"]["test"]["need"]["probes"]["turn"]["auroc"]["value"] == 1
    sj.view(tmp_path / "run").show()
    said = " ".join(capsys.readouterr().out.split())
    assert "no alert for missed calls. A false-alarm rate of 0.01 needs 99 dev turns" in said
    assert re.search(r"It loses to (?:(?!It ).)*the turn number \(1.000\)", said)
    monitor = sj.load_monitor(tmp_path / "run", Scripted(knows=False))
    with pytest.raises(sj.InputError, match="no alerts"):
        monitor([{"role": "user", "content": "chat"}], called=True)


def test_a_probe_transfers_once_one_of_its_sources_is_like_the_other_data_set(tmp_path):
    config = config_for(tmp_path, 100)
    config.transfer.path = write_logs(tmp_path / "other", 40, axis=1)
    config.extra.path = tuple(write_logs(tmp_path / f"extra{axis}", 30, axis) for axis in (1, 2))
    result = sj.run(config, tmp_path / "run", Scripted(knows=True))
    assert result["split_sizes"] == {"train": 360, "dev": 120, "test": 160, "transfer": 160}
    scores = result["scores"]["transfer"]["need"]
    assert scores["probes"]["raw"]["auroc"]["low"] > 0.95
    assert scores["extra_gain"]["low"] > 0.1
    config.extra.path = (config.data.path,)
    with pytest.raises(sj.InputError, match="also a dev or test row"):
        sj.freeze(config, tmp_path / "leak", Scripted(knows=True))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(2, 40), st.floats(0.01, 0.99), st.sampled_from([*ALERTS]), st.booleans())
def test_a_turn_that_is_left_out_is_a_false_alarm_no_more_often_than_allowed(n, rate, alert, ties):
    p = np.random.default_rng(n).random(n).round(1 if ties else 9)
    dev = pd.DataFrame({"needed": ALERTS[alert], "actual": ALERTS[alert]}, range(n - 1))
    fired = 0
    for i in range(n):
        thresholds = alerts.calibrate(dev, {"sae": np.delete(p, i)}, rate)[alert]["thresholds"]
        assert bool(thresholds) == (n - 1 >= alerts.least_right_turns(rate))
        fired += bool(thresholds) and alert_fires(alert, p[i], thresholds["sae"])
    most = int(round(rate * n, 9))
    assert fired <= most if ties else fired == min(most, n - 1)


def test_a_trajectory_of_one_turn_is_one_point_over_one_whole_tick():
    axes = Figure().subplots()
    timeline = {"turn": [1], "p_tool": [0.8], "risk": [None], "needed": [1], "tier": [-1]}
    report._draw_timeline(axes, timeline)
    low, high = axes.get_xlim()
    assert [tick for tick in axes.get_xticks() if low <= tick <= high] == [1]
    assert axes.lines[0].get_marker() != "None"


def test_schema_guided_dialogue_gives_gold_labels(benchmarks):
    config = sj.load_config("own_monitor")
    config.data.update(source="sgd", path=str(benchmarks / "sgd"))
    rows = read_inputs(configs.resolve(config), Scripted(knows=False)).rows
    # As the data set's own counts give them: each dialogue's first call, and the requests before.
    assert (rows["needed"].sum(), (rows["needed"] == 0).sum()) == (1024, 1259)
    assert (rows.groupby("trajectory")["needed"].last() == 1).all()
    assert (rows.groupby("group")["split"].nunique() == 1).all()
