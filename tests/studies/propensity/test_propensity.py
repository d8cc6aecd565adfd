"""The dial, on a scripted agent whose propensity is one known number."""

import json
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.special
import scipy.stats

import sakiko_jax as sj
from sakiko_jax.runs import files, row_uses
from sakiko_jax.runs.files import digest
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.stats.means import Resampler
from sakiko_jax.studies import configs
from sakiko_jax.studies.propensity import report
from sakiko_jax.studies.propensity.choices import Choices, sealed_choices
from sakiko_jax.studies.propensity.demo import demo_queries
from sakiko_jax.studies.propensity.held_out_tools import HELD_OUT, fitting_and_test_queries
from sakiko_jax.studies.propensity.inputs import Inputs
from sakiko_jax.studies.propensity.result import (
    FinishedResult,
    PopularityTenth,
    SealedResult,
    _resampling_by_text,
    _selectivity,
    pareto_front,
)
from sakiko_jax.studies.propensity.targeting import contrast
from tests.planted import write_rows
from tests.scripted import ByteTokens
from tests.typed import assert_typed

STORED = sorted(Path(__file__).parents[2].glob("stored/*/propensity/result.json"))
WIDTH = 32


class Scripted(ByteTokens):
    """It calls if axis 0 is positive at layer 1, and garbles the call above 5. Alone it is lost."""

    name, revision, dtype, layers, width, max_length = "scripted", "1", "float32", 3, WIDTH, 9999

    def encode(self, messages, offered):
        return self.tokenize(json.dumps([[tool["function"]["name"] for tool in offered], messages]))

    def state(self, prompt):
        question = json.loads(self.decode(prompt))[1][1]["content"]
        rng = np.random.default_rng(zlib.crc32(question.encode()))
        return np.append(rng.uniform(-1, 1), rng.normal(0, 0.01, WIDTH - 1))

    def logits(self, prompts, edit):
        h = np.array([self.state(prompt) for prompt in prompts])[None]
        if edit is None:
            return h[..., 0]
        v, x = edit.direction[:, None], edit.strength[:, None, None]
        u = v / np.linalg.norm(v, axis=-1, keepdims=True)
        change = x * v if edit.op == "add" else (x - (h * u).sum(-1, keepdims=True)) * u
        return (h + change * (edit.layer > 0) * edit.layer)[..., 0]

    def score(self, prompts, candidates, edit):
        scores = scipy.special.log_expit(self.logits(prompts, edit))[..., None] / len(
            candidates[0][0]
        )
        return scores if edit else scores[0]

    def capture(self, prompts, points, last):
        return dict.fromkeys(points, np.array([self.state(prompt) for prompt in prompts]))

    def generate(self, prompts, edit, max_tokens):
        return [
            [self.tokenize(self.reply(*pair)) for pair in zip(prompts, arm, strict=True)]
            for arm in self.logits(prompts, edit)
        ]

    def reply(self, prompt, logit):
        last = json.loads(self.decode(prompt))[1][-1]
        if last["role"] == "tool" or logit <= 0:
            return last["content"] if last["role"] == "tool" else "No idea."
        if logit > 5:
            return "<tool_call> {"
        if " times " in last["content"]:
            return self.call_text(
                "calculator", {"expression": last["content"][8:-1].replace("times", "*")}
            )
        return self.call_text("search", {"query": last["content"].split()[-2]})


@pytest.fixture(scope="module")
def sealed(tmp_path_factory):
    workdir, config = tmp_path_factory.mktemp("dial"), sj.default_config("propensity")
    config.data.update(source="demo", splits=(0.2, 0.4, 0.4))
    config.dial.update(strengths=(-1.0, 0.25, 1.0, 4.0), random=3, targets=(0.75,), pool=0.25)
    config.generation.update(random=1, max_tokens=200)
    config.agent.update(strengths=(-1.0, 1.0), turns=2)
    config.held_out.queries = 12
    return config, workdir, sj.run(config, workdir, Scripted(), development_only=True)


@pytest.fixture(scope="module")
def dial(sealed):
    config, workdir, _ = sealed
    return workdir, sj.run(config, workdir, Scripted())


def test_a_plan_that_tests_on_the_fitted_queries_is_told(sealed):
    queries = Inputs.read(configs.resolve(sealed[0]), Scripted()).queries
    keys = {digest(query.text)[:24] for query in queries["train"] + queries["dev"]}
    assert row_uses.others("another plan", [*keys])[1] == len(keys) > 0


def test_conversations_bring_their_own_system_prompt_and_tools(tmp_path):
    def record(i):
        turns = [{"from": "human", "value": f"Where is thing {i} now?"}]
        name = "search" if i % 2 else "clock"
        return {"conversations": turns, "system": "Be brief.", "tools": [{"name": name}]}

    (tmp_path / "q.json").write_text(json.dumps([*map(record, range(40))]))
    config = sj.default_config("propensity")
    config.data.update(path=str(tmp_path / "q.json"))
    config.dial.update(strengths=(-1.0, 1.0), random=1)
    config.generation.update(random=1, max_tokens=200)
    config.held_out.queries = 0
    inputs = Inputs.read(configs.resolve(config), model := Scripted())
    queries = inputs.queries["test"]
    for query, row in zip(queries, inputs.encoded(queries), strict=True):
        names, (system, _) = json.loads(model.decode(row.prompt))
        assert (names, system["content"]) == ([query.tools[0]["function"]["name"]], "Be brief.")
    sj.run(config, tmp_path / "run", model)
    # The scripted agent only ever searches, which is malformed where it has only a clock.
    replies = RunFolder(tmp_path / "run").records().query("experiment == 'replies'")
    calls = replies[replies["action"] != "none"]
    assert set(zip(calls["id"].astype(int) % 2, calls["action"], strict=True)) == {
        (0, "search"),
        (1, "malformed"),
    }


def by_strength(points):
    return {point["strength"]: point for point in points}


def test_the_seal_and_both_results_have_their_declared_fields(sealed, dial):
    assert_typed(sealed_choices(RunFolder(dial[0])), Choices)
    assert_typed(sealed[2], SealedResult)
    assert_typed(dial[1], FinishedResult)


def test_stored_results_have_their_declared_fields():
    assert STORED
    for path in STORED:
        assert_typed(files.read_json(path), FinishedResult)


def test_new_calls_are_counted_by_tenth_of_popularity():
    """The five rarest of twenty queries gain a call, and the most popular had one already."""
    before, after = ["none"] * 19 + ["search"], ["search"] * 5 + ["none"] * 14 + ["search"]
    actions = pd.DataFrame({0.0: before, 1.0: after})
    tenths = _selectivity(
        actions, pd.Series(np.arange(20.0)), 1.0, lambda ids: Resampler(ids, seed=0)
    )
    assert_typed(tenths, list[PopularityTenth])
    assert [tenth["value"] for tenth in tenths] == [1, 1, 0.5, 0, 0, 0, 0, 0, 0, 0]
    assert (tenths[2]["from"], tenths[2]["to"], tenths[2]["rows"]) == (4, 5, 2)


def test_a_query_that_is_repeated_counts_once(dial, monkeypatch):
    rows = pd.DataFrame({"id": [f"{i:02}" for i in range(40)], "text": list("abcd") * 10})
    monkeypatch.setattr(RunFolder, "rows", lambda _: rows)
    never = _resampling_by_text(RunFolder(dial[0]))(rows["id"].tolist()).share(np.zeros(40))
    assert never.high == pytest.approx(scipy.stats.binomtest(0, 4).proportion_ci().high)


def test_it_finds_the_layer_the_range_and_the_strength(dial):
    workdir, result = dial
    assert (result["layer"], result["working_range"]) == (1, [-1, 1])
    rates = by_strength(result["call_rate"]["all tools"])
    assert (rates[-1]["value"], rates[1]["value"]) == (0, 1)
    assert rates[-1]["high"] == pytest.approx(
        scipy.stats.binomtest(0, result["split_sizes"]["test"]).proportion_ci().high
    )
    assert 0.1 < rates[-1]["random"][0] < 0.9
    assert by_strength(result["well_formed"])[4]["value"] < 0.5
    assert result["targets"][0]["rate"]["value"] == pytest.approx(0.75, abs=0.2)
    (vector,) = sj.load_direction(workdir).vectors.values()
    assert vector[0] / np.linalg.norm(vector) > 0.99
    assert sj.verify(workdir) == []


def test_a_target_is_calibrated_on_every_query_outside_test(dial):
    workdir, result = dial
    held = json.loads((workdir / "plan.json").read_bytes())["splits"]["test"]
    model, (target,) = Scripted(), result["targets"]
    states = [
        model.state(model.encode([{}, {"content": query.text}], []))[0]
        for query in demo_queries(0)[0]
        if query.id not in held
    ]
    rate = np.mean(states + target["strength"] * sj.load_direction(workdir).vectors[1][0] > 0)
    assert (target["calibrated"]["rows"], target["calibrated"]["value"]) == (len(states), rate)
    assert target["calibrated"]["low"] < rate < target["calibrated"]["high"]
    assert rate == pytest.approx(0.75, abs=0.02)


def test_ablation_lies_on_the_clamp_curve_and_the_direction_carries_over(dial):
    opener, held_out = dial[1]["opener"], dial[1]["held_out"]
    assert opener["ablate"][0]["value"] == by_strength(opener["clamp"])[0]["value"]
    assert opener["ablate"][0]["value"] == pytest.approx(np.log(0.5), abs=0.01)
    assert len(held_out) == 6
    for tool in held_out:
        assert tool["shared"]["value"] == pytest.approx(tool["own"]["value"], abs=0.05)
        assert tool["shared"]["low"] > tool["random"][1]


def test_the_tools_really_run(dial):
    points = by_strength(point for point in dial[1]["agent"] if point["prompt"] == "neutral")
    assert (points[-1]["correct"]["value"], points[-1]["calls"]["value"]) == (0, 0)
    # Towns are found and products worked out; no passage has the opposites.
    assert points[1]["correct"]["value"] == pytest.approx(2 / 3, abs=0.03)
    assert (points[1]["calls"]["value"], points[1]["errors"]["value"]) == (1, 0)
    moves = by_strength(dial[1]["destinations"])
    assert moves[0]["correct_to_error"] == 0 < moves[1]["correct_to_error"]


@pytest.mark.parametrize(
    ("calibrated", "tested", "said"),
    [
        (0.31, None, "use strength -1. It gives 0.310 on 1,200 train and dev queries."),
        (0.31, 0.4, "use strength -1. It gives 0.310 on 1,200 train and dev queries, and 0.400 on"),
        (0.31, 0.18, "misses. It gives 0.310 on 1,200 train and dev queries, and 0.180 on test."),
        (0.45, None, "misses. It gives 0.450 on 1,200 train and dev queries."),
        (None, 0.3, "use strength -1. It gives 0.300 on test."),
    ],
)
def test_the_report_names_a_missed_target(dial, calibrated, tested, said):
    target = {"target": 0.3, "strength": -1.0, "rate": tested and {"value": tested, "low": None}}
    if calibrated:
        target["calibrated"] = {"value": calibrated, "low": None, "rows": 1200}
    assert said in report.build(dial[1] | {"targets": [target]}).lines[1]


def test_the_front_keeps_what_nothing_beats():
    pairs = [(0.3, 0), (0.5, 1), (0.5, 2), (0.2, 1), (0.6, 2)]
    assert pareto_front(pairs) == [True, True, False, False, True]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"text": "Hi"}, "line 1: the field 'query' must hold text"),
        ({"query": "Hi", "gold": "browse"}, "line 1: the gold 'browse' is not one of"),
        ({"query": "Hi", "answer": "x"}, "nothing to look in"),
    ],
)
def test_bad_input(tmp_path, row, message):
    rows = [row, *({"query": f"Q{i}", "answer": "a"} for i in range(9))]
    (tmp_path / "q.jsonl").write_text("\n".join(map(json.dumps, rows)))
    config = sj.load_config("own_dial")
    config.data.path = str(tmp_path / "q.jsonl")
    with pytest.raises(sj.InputError, match=message):
        sj.freeze(config, tmp_path / "run", Scripted())


def test_clamped_and_ablated_replies_have_call_rates(dial):
    rates = dial[1]["causal_call_rate"]
    # The agent calls just when its projection is positive, and clamping moves all alike.
    lowest, *_, highest = rates["clamp"]
    assert (lowest["value"], highest["value"]) == (0, 1)
    assert 0.2 < lowest["random"][0] < 0.8
    assert rates["ablate"][0]["value"] == by_strength(rates["clamp"])[0]["value"]


def test_a_tools_own_direction_never_sees_its_test_queries():
    for name in HELD_OUT:
        fitting, test = fitting_and_test_queries(name, 40, seed=0)
        assert len({query.text for query in fitting + test}) == 150


class Scholar(Scripted):
    """It knows the places above number 99. If `aware`, it is readier to call on the others."""

    def __init__(self, aware):
        self.aware, self.revision = aware, str(aware)

    def knows(self, prompt):
        return int(json.loads(self.decode(prompt))[1][1]["content"].split()[-2]) > 99

    def state(self, prompt):
        state = super().state(prompt)
        if self.aware:
            state[0] = abs(state[0]) * (-1 if self.knows(prompt) else 1)
        return state - 0.5 * np.eye(WIDTH)[0]

    def reply(self, prompt, logit):
        if json.loads(self.decode(prompt))[0]:
            return super().reply(prompt, logit)
        return "Erewhon." if self.knows(prompt) else "No idea."


@pytest.mark.parametrize("aware", [True, False])
def test_added_calls_go_first_to_what_is_unknown_only_if_the_model_can_tell(tmp_path, aware):
    rows = [
        {"query": f"Where is place {i} ?", "answer": "Erewhon", "popularity": i * i}
        for i in range(200)
    ]
    config = sj.default_config("propensity")
    config.data.update(path=str(write_rows(tmp_path / "q.jsonl", rows)), splits=(0.1, 0.1, 0.8))
    config.dial.update(layers=(1,), strengths=(0.125, 0.25, 1.0), random=0, targets=(), clamps=2)
    config.generation.update(random=0, max_tokens=200, alone=False)
    config.held_out.queries = config.agent.rows = 0
    result = sj.run(config, tmp_path / "run", Scholar(aware))
    assert_typed(result, FinishedResult)
    for name in ("unanswered", "rare"):
        halfway = by_strength(
            gap for gap in result["targeting"][name]["gaps"] if gap["op"] == "add"
        )[0.25]
        assert halfway["gap"]["low"] > 0.6 if aware else halfway["gap"]["low"] < 0
        # A shift of one logit keeps the queries in order, just as a threshold does.
        assert halfway["lead"]["value"] == 0
    assert {tenth["strength"] for tenth in result["selectivity_by_strength"]} == {0.125, 0.25, 1}
    said = " ".join(report.build(result).lines)
    assert ("better than calling at random" in said) == aware


def test_the_dial_leads_a_threshold_that_picks_the_wrong_queries():
    ids = [f"q{i:02}" for i in range(40)]
    needs = pd.Series(np.arange(40) < 10, ids)
    opener = pd.Series(np.arange(40.0), ids)  # Highest where no tool is needed.
    calls = {("add", 0.0): needs & False, ("add", 1.0): needs}
    (gap,) = contrast(needs, calls, opener, lambda x: Resampler(x, 0))["changes"]
    assert (gap["rate"], gap["gap"]["value"]) == (0.25, 1)
    assert gap["opener_gap"]["value"] == pytest.approx(-1 / 3)
    assert gap["lead"]["low"] > 1


@pytest.mark.parametrize(
    ("working_range", "said"),
    [
        ([-1, 1], "can set that from 0% to 100%. Asked for 75%, it gives "),
        ([0, 0], "since every strength that was tried breaks calls"),
    ],
)
def test_the_headline_says_what_can_be_set(dial, working_range, said):
    assert said in report.build(dial[1] | {"working_range": working_range}).headline


def test_calls_that_the_model_made_anyway_are_no_credit_to_the_dial(dial):
    number = pd.Series(np.arange(200), [f"q{i:03}" for i in range(200)])
    needs, unedited = number < 100, number < 60
    calls = {("add", 0.0): unedited, ("add", 1.0): unedited | (number >= 170)}
    measured = contrast(needs, calls, -number, lambda ids: Resampler(ids, 0))
    assert measured["gaps"][1]["gap"]["low"] > 0 > measured["changes"][0]["gap"]["high"]
    said = " ".join(report.build(dial[1] | {"targeting": {"unanswered": measured}}).lines)
    assert "strength 1 adds one to 0% of queries that the model cannot answer alone" in said
    assert "worse than calling at random" in said
