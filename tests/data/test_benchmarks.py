import collections
import functools
import hashlib
import http.server
import importlib
import threading

import pytest

from sakiko_jax import InputError
from sakiko_jax.data.benchmarks import load
from sakiko_jax.data.benchmarks.when2call import Builder
from tests.data.test_decisions import write


def when2call_row(uuid, source_id, question):
    answers = dict.fromkeys(["direct", "tool_call"], "réponse")
    fixed = {
        "source": "s",
        "correct_answer": "direct",
        "tools": ['{"name": "f"}'],
        "target_tool": 1,
    }
    return fixed | {"uuid": uuid, "source_id": source_id, "question": question, "answers": answers}


def test_when2call_groups_rows_of_one_question_and_follows_a_changed_file(tmp_path):
    rows = [when2call_row(*r) for r in (("z", "b", "q1"), ("y", "a", "q1"), ("x", "c", "q2"))]
    loaded = load("when2call", str(write(tmp_path / "w.jsonl", *rows)))
    assert [(row.id, row.group) for row in loaded] == [("z", "a"), ("y", "a"), ("x", "c")]
    assert (loaded[0].candidates["direct"], loaded[0].metadata) == ("réponse", {"source": "s"})
    assert len(load("when2call", str(write(tmp_path / "w.jsonl", *rows[:2])))) == 2
    with pytest.raises(InputError, match=r"line 1: the field 'uuid' is missing"):
        load("when2call", str(write(tmp_path / "w.jsonl", {})))


def test_no_row_is_lost_on_the_way_through_tfds(tmp_path):
    rows = [when2call_row(str(i), str(i), str(i)) for i in range(350)]
    loaded = load("when2call", str(write(tmp_path / "w.jsonl", *rows)))
    assert [row.id for row in loaded] == [row["uuid"] for row in rows]


def test_the_when2call_download_is_checked_against_its_checksum(tmp_path, monkeypatch):
    content = write(tmp_path / "w.jsonl", when2call_row("u", "a", "q")).read_bytes()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(Builder, "URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(Builder, "FILES", {"w.jsonl": "0" * 64})
        with pytest.raises(InputError, match="not the pinned"):
            load("when2call")
        monkeypatch.setattr(Builder, "FILES", {"w.jsonl": hashlib.sha256(content).hexdigest()})
        assert [row.id for row in load("when2call")] == ["u"]
        server.shutdown()


def test_the_real_when2call_rows(benchmarks):
    rows = load("when2call", str(benchmarks / "when2call" / "when2call_test_llm_judge.jsonl"))
    assert set(collections.Counter(row.gold for row in rows).values()) == {100}
    assert len({row.group for row in rows}) == 274
    assert sum(not row.tools for row in rows) == 17


@pytest.mark.parametrize(
    ("name", "golds"),
    [
        ("metatool", {"tool": 520, "no_tool": 520}),
        ("bfcl", {"tool_call": 258 + 1053 + 16, "no_call": 884}),
        (
            "acebench",
            {"tool_call": 250, "ask_user": 50, "flag_param_error": 50, "cannot_comply": 50},
        ),
    ],
)
def test_the_other_real_benchmarks(benchmarks, name, golds):
    pinned = importlib.import_module(f"sakiko_jax.data.benchmarks.{name}").Builder.FILES
    for file, sha256 in pinned.items():
        assert hashlib.sha256((benchmarks / name / file).read_bytes()).hexdigest() == sha256
    rows = load(name, str(benchmarks / name))
    assert collections.Counter(row.gold for row in rows) == golds
    assert not any(row.metadata for row in rows)
    assert not any('"type": "dict"' in row.messages[0]["content"] for row in rows if not row.tools)
    groups = collections.defaultdict(set)
    for row in rows:
        groups[str([m for m in row.messages if m["role"] == "user"])].add(row.group)
    assert max(map(len, groups.values())) == 1
