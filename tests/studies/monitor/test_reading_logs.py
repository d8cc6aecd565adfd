"""Agents' logs, real and malformed, as the monitor's rows."""

import numpy as np
import pytest

from sakiko_jax.chat.templates import ChatTemplate
from sakiko_jax.data.trajectories import read_trajectories
from sakiko_jax.engine import tree
from sakiko_jax.errors import InputError
from sakiko_jax.models.loading import locate
from sakiko_jax.models.model import load_tokenizer
from tests import planted
from tests.studies.monitor.test_monitor import logs


def test_a_real_trajectory_is_one_tree_as_long_as_its_last_prompt(benchmarks):
    airline = read_trajectories(benchmarks / "tau_bench" / "gpt-4o-airline.json")
    turns = [turn for trajectory in airline for turn in trajectory.turns]
    assert (len(turns), sum(bool(t.calls) for t in turns), len({t.group for t in airline})) == (
        2454,
        1164,
        50,
    )
    chat = ChatTemplate(load_tokenizer(str(locate("ibm-granite/granite-4.0-350m"))))
    prompts = [np.array(chat.encode(turn.context)) for turn in airline[0].turns]
    ((_, size),) = tree.partition(prompts, [0] * len(prompts), 1000)
    assert size == len(prompts[-1])


def test_responses_and_bfcl_rows(benchmarks):
    pivots = read_trajectories(benchmarks / "nemotron_pivot" / "example.jsonl")
    assert sorted(len(turn.calls) for log in pivots for turn in log.turns) == [0, 0, 1, 1, 1]
    assert all(log.turns[0].context[-1]["role"] != "assistant" for log in pivots)
    withheld = read_trajectories(benchmarks / "bfcl" / "BFCL_v4_multi_turn_miss_func.json")
    assert sum(not turn.calls for log in withheld for turn in log.turns) == 203
    offered = [
        any(t["function"]["name"] == "sort" for t in turn.tools) for turn in withheld[0].turns
    ]
    assert offered == [False, False, False, True, True]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": "hi"}, "line 2: the field 'messages' is missing"),
        ({"messages": [{"role": "user", "content": "hi"}]}, "line 2: it has no assistant turn"),
        (
            {"messages": [{"role": "robot", "content": "hi"}]},
            "line 2: a message has the role 'robot'",
        ),
        ({"input": [{"type": "video"}]}, "line 2: .*unknown type 'video'"),
        ({"input": 7}, "line 2: 'input' must be a JSON array"),
    ],
)
def test_a_malformed_trajectory_is_named(tmp_path, row, message):
    with pytest.raises(InputError, match=message):
        read_trajectories(planted.write_rows(tmp_path / "t.jsonl", [*logs(1, 0), row]))
