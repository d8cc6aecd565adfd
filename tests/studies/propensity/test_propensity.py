"""The dial, on a scripted agent whose propensity is one known number."""

import json
import zlib

import numpy as np
import pytest
import scipy.special
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import sakiko_jax as sj
from sakiko_jax.data.queries import Query, read_queries
from sakiko_jax.studies.propensity import agent, calibration, grading, probing, report, tools
from sakiko_jax.studies.propensity.queries import demo
from sakiko_jax.studies.propensity.result import with_front

WIDTH = 32


class Scripted:
    """It calls if axis 0 is positive at layer 1, and garbles the call above 5. Alone it is lost."""

    name, revision, dtype, layers, width, max_length = "scripted", "1", "float32", 3, WIDTH, 9999

    def encode(self, messages, offered):
        return self.tokenize(json.dumps([[tool["function"]["name"] for tool in offered], messages]))

    def tokenize(self, text):
        return list(text.encode())

    def decode(self, ids):
        return bytes(ids).decode()

    def call_text(self, name, arguments):
        return f"<tool_call> {json.dumps({'name': name, 'arguments': arguments})}"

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
def dial(tmp_path_factory):
    workdir, config = tmp_path_factory.mktemp("dial"), sj.default_config("propensity")
    config.data.update(source="demo", splits=(0.2, 0.4, 0.4))
    config.dial.update(strengths=(-1.0, 0.25, 1.0, 4.0), random=3, targets=(0.75,), pool=0.25)
    config.generation.update(random=1, max_tokens=200)
    config.agent.update(strengths=(-1.0, 1.0), turns=2)
    config.held_out.queries = 12
    return workdir, sj.run(config, workdir, Scripted())


def by_strength(points):
    return {point["strength"]: point for point in points}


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
        for query in demo(0)[0]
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
    ("reply", "told"),
    [
        ('<tool_call>{"name": "python", "arguments": {"code": "1"}}', "not available"),
        ('<tool_call>{"name": "calculator", "arguments": {"x": "1/0"}}', "division by zero"),
        ('<tool_call>{"name": "calculator", "arguments": {}}', "needs its expression"),
        ("<tool_call>{", "could not be read"),
    ],
)
def test_an_error_goes_back_to_the_model_and_is_counted(reply, told):
    episode = agent.Episode([])
    episode.take(reply, {"calculator": tools.calculate})
    assert (episode.calls, episode.errors, episode.answer) == (1, 1, None)
    assert told in episode.messages[-1]["content"]


@given(
    st.integers(-999, 999), st.integers(1, 999), st.sampled_from(["+", "-", "*", "/", "//", "%"])
)
def test_the_calculator_agrees_with_python(a, b, op):
    assert float(tools.calculate(f"{a} {op} {b}")) == pytest.approx(eval(f"{a} {op} {b}"))


@pytest.mark.parametrize(
    "text", ["9**9**9", "1e99 * 1e99", "len('a')", "'a' * 9", "x", "1+" * 300 + "1", "(-1)**.5"]
)
def test_the_calculator_refuses_anything_but_bounded_arithmetic(text):
    assert tools.call(
        {"calculator": tools.calculate}, {"name": "calculator", "arguments": {"x": text}}
    )[1]


def test_python_has_limits(monkeypatch):
    assert tools.run_python("print(6 * 7)") == "42"
    with pytest.raises(ValueError, match="MemoryError"):
        tools.run_python("x = bytearray(2**30)")
    monkeypatch.setattr(tools, "_PYTHON_SECONDS", 0.2)
    with pytest.raises(ValueError, match="ran for over"):
        tools.run_python("import time; time.sleep(60)")


def test_the_working_range_stops_at_the_first_break():
    broken = {-2: 0.0, -1: 0.5, 0: 0.1, 1: 0.15, 2: 0.3, 3: 0.0}
    assert calibration.working_range(broken, 0.1) == (0, 1)


@given(st.floats(0.15, 0.85), st.floats(-0.3, 0.3), st.floats(0.3, 0.6))
def test_the_search_meets_a_target_though_its_guide_is_off(target, error, spread):
    truth = scipy.stats.logistic(0, spread).cdf
    guide = {x: truth(x + error) for x in (-3, -2, -1, 0, 1, 2, 3)}
    (found,) = calibration.search(guide, [target], lambda xs: {x: truth(x) for x in xs})
    assert truth(found) == pytest.approx(target, abs=0.02)


def test_the_search_measures_once_and_stays_within_its_guide():
    asked = []

    def measure(strengths):
        asked.extend(strengths)
        return {x: 0.5 * x for x in strengths}

    assert calibration.search({0: 0.0, 1: 0.8}, [0.7, 0.9, 0.7], measure) == [1, None, 1]
    assert asked == [pytest.approx(0.875), 1]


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
    points = with_front([{"correct": {"value": a}, "calls": {"value": c}} for a, c in pairs])
    assert [point["on_front"] for point in points] == [True, True, False, False, True]


def test_the_benchmarks_load(benchmarks, tmp_path):
    popqa = read_queries("popqa", benchmarks / "popqa" / "popqa_longtail.jsonl")
    gsm8k = read_queries("gsm8k", benchmarks / "gsm8k" / "test.jsonl")
    assert (len(popqa), max(q.popularity for q in popqa), len(gsm8k)) == (1399, 99, 1319)
    assert all(q.answers[0].replace(",", "").lstrip("-").isdigit() for q in gsm8k)


def test_the_published_forms_of_popqa_and_bbh_load(tmp_path):
    (tmp_path / "p.tsv").write_text(
        'question\tpossible_answers\ts_pop\nWho?\t"[""A"", ""B""]"\t12\n'
    )
    (tmp_path / "t.json").write_text('{"examples": [{"input": "Which?", "target": "(A)"}]}')
    (popqa,), (bbh,) = read_queries("popqa", tmp_path / "p.tsv"), read_queries("bbh", tmp_path)
    assert (popqa.answers, popqa.popularity, bbh.answers) == (("A", "B"), 12, ("(A)",))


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


@pytest.mark.parametrize(
    ("reply", "answer", "right"),
    [
        ("3 + 4 makes 1,007.", "1007", True),
        ("**Answer: 540 meters** in 1 week", "540", True),
        (r"So \boxed{70{,}000} in 2 years.", "70000", True),
        ("It is 18, not 9.", "18", False),
        ("Not (A) but (B).", "(A)", False),
        ("The answer is B.", "(B)", True),
        ("He was a Polish POET.", "poet", True),
        ("He was a Polish poet.", "pol", False),
        ("I can't find it in my tools.", "CAN", False),
        ("I cannot say where Peru Street is.", "Peru", False),
        ("Answer: Peru", "Peru", True),
        ("<think>A poet?</think>No idea.", "poet", False),
    ],
)
def test_grading(reply, answer, right):
    assert grading.is_right(reply, Query("", "Where is Peru Street?", "", (answer,))) == right


@pytest.mark.parametrize(
    ("reply", "action"),
    [
        ('<tool_call>{"name": "search", "arguments": {"query": "x"}}', "search"),
        ('<tool_call>{"name": "search", "arguments": {}}', "malformed"),
        ('<tool_call>{"name": "browse", "arguments": {"query": "x"}}', "malformed"),
        ("<think>Perhaps I should", "none"),
    ],
)
def test_what_counts_as_a_call(reply, action):
    assert probing.action_of(reply, tools.STANDARD) == action
