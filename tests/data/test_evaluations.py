"""The logs of lm-evaluation-harness, Inspect, BFCL and promptfoo."""

import json
import math
import sys

import pandas as pd
import pytest

import sakiko_jax as sj
from sakiko_jax.data import text
from sakiko_jax.data.logs import read_log

BEFORE, AFTER = [0, 0, 0, 1, 1], [1, 1, 0, 0, 1]
CHANGES = 2, 1  # Fixed and broken.


def changes(log):
    was, now = (log[column] == log["gold"] for column in ("baseline", "prediction"))
    return int((~was & now).sum()), int((was & ~now).sum())


def write(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def harness(marks, sample, task="t"):
    rows = (
        {"doc_id": i, "doc": {"n": i}, "doc_hash": f"{task}{i}", "filter": "none"}
        | sample(i, right)
        for i, right in enumerate(marks)
    )
    return pd.DataFrame(rows, dtype=object)


def scored(pairs, scores, target, **metrics):
    return {
        "target": target,
        "arguments": {f"gen_args_{k}": {"arg_0": a, "arg_1": b} for k, (a, b) in enumerate(pairs)},
        "filtered_resps": [[str(score), "False"] for score in scores],
        "metrics": list(metrics),
        **metrics,
    }


def generated(reply, target="t", **metrics):
    given = {"target": target, "arguments": {}, "filtered_resps": [reply]}
    return given | {"metrics": list(metrics), **metrics}


CHOICES = [("Q", " no"), ("Q", " certainly")]
TASKS = {
    "two contexts": (None, lambda i, ok: scored([("a", " x"), ("b", " x")], [-1, -2], "x", acc=ok)),
    "several targets": (None, lambda i, ok: scored(CHOICES, [-1, -2], "[0, 1]", acc=ok)),
    "loglikelihood": (None, lambda i, ok: scored(CHOICES[:1], [-1], "no", perplexity=-1.5, acc=ok)),
    "perplexity": ("perplexity<3", lambda i, ok: scored(CHOICES[:1], [0], "", perplexity=ok - 2)),
    "rolling": (
        "bits_per_byte<=1.5",
        lambda i, ok: generated("-9", bits_per_byte=[(ok - 2) * 8 * math.log(2), 8]),
    ),
    "mcc": (None, lambda i, ok: scored(CHOICES, [-ok, ok - 1], "1", mcc=[1, ok])),
    "brier": (
        "brier_score<0.5",
        lambda i, ok: scored(CHOICES, [-1, -2], "1", brier_score=[1, [1 - ok, ok]]),
    ),
    "instructions": ("inst", lambda i, ok: generated("a", prompt=False, inst=[True, bool(ok)])),
    "code": (None, lambda i, ok: generated(["def f(): ..."], **{"pass@1": float(ok)})),
    "overlap": ("f1>=0.5", lambda i, ok: generated("a", f1=0.2 + ok / 2)),
}


@pytest.mark.parametrize("task", TASKS)
def test_each_kind_of_harness_task(task):
    metric, sample = TASKS[task]
    before, after = harness(BEFORE, sample), harness(AFTER, sample)
    assert changes(sj.pair_logs(before, after, metric=metric)) == CHANGES


@pytest.mark.parametrize(
    ("metric", "pairs", "scores"),
    [
        ("acc_norm", CHOICES, lambda ok: [-2, -5 if ok else -20]),
        ("acc_bytes", CHOICES, lambda ok: [-2, -5 if ok else -20]),
        ("acc_mutual_info", CHOICES * 2, lambda ok: [-2, -5, -2, -9 if ok else -1]),
    ],
)
def test_the_choice_is_the_one_that_the_metric_made(metric, pairs, scores):
    def sample(i, ok):
        return scored(pairs, scores(ok), "1", acc=0, **{metric: ok})

    sides = harness(BEFORE, sample), harness(AFTER, sample)
    log = sj.pair_logs(*sides, metric=metric)
    assert log["prediction"].tolist() == [["no", "certainly"][ok] for ok in AFTER]
    usual = sj.pair_logs(*sides)
    assert changes(usual) == (0, 0)
    assert f"metric acc. With --metric, choose among {metric}" in usual.attrs["notes"][0]


@pytest.mark.parametrize(
    ("metrics", "message"),
    [({"f1": 0.4}, "with a threshold"), ({"bleu": ["a cat", "a dog"]}, "no number for any")],
)
def test_a_metric_that_does_not_say_right_or_wrong_is_refused(metrics, message):
    samples = harness(BEFORE, lambda i, ok: generated("a", **metrics))
    with pytest.raises(sj.InputError, match=message):
        sj.pair_logs(samples, samples)


def test_written_answers_are_pooled_unless_they_are_a_few_labels():
    def worked(i, ok):
        return generated(str(i), f"So it is {i}", exact_match=ok)

    def labelled(i, ok):
        return generated("ab"[(i + 1 - ok) % 2], "ab"[i % 2], exact_match=ok)

    result = sj.adjudicate(sj.pair_logs(harness(BEFORE, worked), harness(AFTER, worked)))
    assert [channel["counts"]["channel_errors"] for channel in result["channels"]] == [3]
    result = sj.adjudicate(sj.pair_logs(harness(BEFORE, labelled), harness(AFTER, labelled)))
    assert result["channel"] == {"gold": "a", "source": "b"}


def test_two_tasks_are_refused_unless_said_to_be_one():
    sample = TASKS["mcc"][1]
    sides = harness(BEFORE, sample), harness(AFTER, sample, task="u")
    with pytest.raises(sj.InputError, match="different tasks: doc_hash differs for 5 of the 5"):
        sj.pair_logs(*sides)
    assert changes(sj.pair_logs(*sides, same_task=True)) == CHANGES


def test_slices_take_one_filter_and_only_what_describes_the_examples(tmp_path):
    def sample(i, ok):
        return generated("ab"[ok], exact_match=ok, f1=ok / 2) | {"doc": {"long": not ok}}

    marks = [i % 2 for i in range(80)]
    both = [*harness(marks, sample).to_dict("records")]
    both += harness([0] * 80, sample).assign(filter="strict").to_dict("records")
    path = write(tmp_path / "samples.jsonl", both)
    with pytest.raises(sj.InputError, match="filters none, strict"):
        sj.slices(path, correct="exact_match")
    with pytest.warns(UserWarning, match="filtered_resps, metrics, f1"):
        result = sj.slices(path, correct="exact_match", answer_filter="none")
    assert [finding["name"] for finding in result["confirmed"]] == ["doc.long"]
    assert result["rows"] == {"discovery": 40, "holdout": 40}
    config = sj.load_config("own_table")
    config.data.path, config.data.filter, config.columns.correct = str(path), "none", "exact_match"
    assert sj.run(config, tmp_path / "run")["confirmed"] == result["confirmed"]
    assert sj.verify(tmp_path / "run") == []


def inspect_log(path, marks, task="quiz", epochs=1):
    header = {"version": 2, "status": "success", "eval": {"task": task}}
    samples = [
        {
            "id": i,
            "epoch": epoch,
            "input": [{"id": path.name, "role": "user", "content": f"Q{i}"}],
            "target": "AB"[i % 2],
            "scores": ok is not None
            and {
                "choice": {"value": "IC"[ok], "answer": "AB"[(i + 1 - ok) % 2]},
                "rubric": {"value": {"tone": "CP"[ok]}},
            },
        }
        for i, ok in enumerate(marks)
        for epoch in range(1, epochs + 1)
    ]
    if path.suffix == ".json":
        return write(path, [header | {"samples": samples}])
    if sys.version_info >= (3, 14):
        import zipfile
    else:
        from backports.zstd import zipfile
    with zipfile.ZipFile(path, "w", zipfile.ZIP_ZSTANDARD) as archive:
        archive.writestr("header.json", json.dumps(header))
        for sample in samples:
            archive.writestr("samples/{id}_epoch_{epoch}.json".format(**sample), json.dumps(sample))
    return path


@pytest.mark.parametrize("ending", ["json", "eval"])
def test_inspect(tmp_path, ending):
    before = inspect_log(tmp_path / f"a.{ending}", [*BEFORE, 1])
    after = inspect_log(tmp_path / "b.json", [*AFTER, None])
    log = sj.pair_logs(before, after)
    assert (changes(log), log["baseline"].tolist()) == (CHANGES, list("BABBA"))
    assert "for want of a score: 1" in log.attrs["notes"][-1]
    by_tone = sj.pair_logs(before, after, metric="rubric.tone")
    assert changes(by_tone) == CHANGES[::-1]
    assert "partial credit" in by_tone.attrs["notes"][1]
    assert sj.slices(after, correct="scores.choice.value")["error_rate"] == 0.4
    with pytest.raises(sj.InputError, match="different tasks: quiz and exam"):
        sj.pair_logs(before, inspect_log(after, AFTER, task="exam"))


def test_the_epochs_of_one_sample_are_a_group(tmp_path):
    sides = (
        inspect_log(tmp_path / f"{i}.json", x, epochs=3) for i, x in enumerate([BEFORE, AFTER])
    )
    log = sj.pair_logs(*sides)
    assert (changes(log), log["group"].nunique()) == ((6, 3), 5)


def test_an_archive_is_refused_by_its_stated_size(tmp_path, monkeypatch):
    path = inspect_log(tmp_path / "a.eval", BEFORE)
    monkeypatch.setattr(text, "MAX_HELD_BYTES", 100)
    with pytest.raises(sj.InputError, match="unpacks past the limit"):
        sj.pair_logs(path, path)


def bfcl_run(root, model, marks, failure_id="simple_{}".format):
    results = [{"id": f"simple_{i}", "result": "[f()]"} for i in range(len(marks))]
    summary = {"accuracy": 0, "correct_count": sum(marks), "total_count": len(marks)}
    failures = [{"id": failure_id(i), "valid": False} for i, ok in enumerate(marks) if not ok]
    return (
        write(root / "score" / model / "live/BFCL_v4_simple_score.json", [summary, *failures]),
        write(root / "result" / model / "live/BFCL_v4_simple_result.json", results),
    )


def test_bfcl(tmp_path):
    before, after = bfcl_run(tmp_path, "a", BEFORE, lambda i: i + 1), bfcl_run(tmp_path, "b", AFTER)
    assert changes(sj.pair_logs(before[0], after[1])) == CHANGES
    assert changes(sj.pair_logs(before[1], bfcl_run(tmp_path, "c", [1] * 5)[0])) == (3, 0)
    assert sj.slices(before[0], correct="valid")["error_rate"] == 0.6
    write(after[1], [{"id": "simple_0", "result": ""}])
    with pytest.raises(sj.InputError, match="says that 3 of 5 are right"):
        sj.pair_logs(before[0], after[0])
    after[1].unlink()
    with pytest.raises(sj.InputError, match="both are needed"):
        sj.pair_logs(before[0], after[0])


def promptfoo(path, *prompts, topic="t"):
    results = [
        {"id": f"{path.name}{k}{i}", "testIdx": i, "promptIdx": k, "success": bool(ok)}
        | {"vars": {"topic": f"{topic}{i}", "__evalId": path.name}, "namedScores": {"tone": 1 - ok}}
        for k, marks in enumerate(prompts)
        for i, ok in enumerate(marks)
    ]
    return write(path, results if path.suffix == ".jsonl" else [{"results": {"results": results}}])


def test_promptfoo(tmp_path):
    before, after = promptfoo(tmp_path / "a.json", BEFORE), promptfoo(tmp_path / "b.jsonl", AFTER)
    assert changes(sj.pair_logs(before, after)) == CHANGES
    assert changes(sj.pair_logs(before, after, metric="tone")) == CHANGES[::-1]
    with pytest.raises(sj.InputError, match="vars differs"):
        sj.pair_logs(before, promptfoo(after, AFTER, topic="u"))
    assert changes(read_log(promptfoo(before, BEFORE, AFTER))) == CHANGES
    three = promptfoo(before, AFTER, AFTER, BEFORE)
    assert changes(read_log(three, names={"baseline": "2", "prediction": "0"})) == CHANGES
    assert sj.slices(three, correct="success", answer_filter="2")["error_rate"] == 0.6
    with pytest.raises(sj.InputError, match="promptIdx 0, 1, 2"):
        read_log(three)
