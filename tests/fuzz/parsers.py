"""Each parser that we wrote: valid files to damage, and what must hold of whatever it returns."""

import csv
import dataclasses
import functools
import gzip
import io
import json
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import safetensors.numpy
from hypothesis import strategies as st

import sakiko_jax as sj
from sakiko_jax import sae
from sakiko_jax.artifacts import direction_file, fix_file, gguf_file, numpy_file, torch_file
from sakiko_jax.chat import actions, answers, parsers, questions
from sakiko_jax.data import (
    agent_log,
    columns,
    decisions,
    logs,
    queries,
    requests,
    tables,
    trajectories,
)
from sakiko_jax.data.evaluations import recognition
from sakiko_jax.runs.files import canonical
from tests import formats
from tests.fuzz import damage

STORED = Path(__file__).parents[1] / "stored"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string", "description": "A city"}}}
TOOL = {"type": "function", "function": {"name": "f", "parameters": SCHEMA}}
CALL = {"name": "f", "arguments": {"city": "Oslo", "days": [1, 2.5]}}
REPLIES = [
    "<think>So.</think><tool_call>%s</tool_call>",
    "<|tool_call|>[%s]<|end_of_text|>",
    "%s<|eot_id|>",
    "[TOOL_CALLS]f[ARGS]%s</s>",
    "So.\n```json\n%s\n```",
    "<tool_call>\n<function=f>\n<parameter=a>\n%s\n</parameter>\n</function>\n</tool_call>",
    "<|channel|>commentary to=functions.f json<|message|>%s<|call|>",
    "<|tool_call>call:f%s<tool_call|>",
    "[f(a=%s), g.h(b=1)]",
]
PROSE = [
    '<|tool_call>call:f{a:<|"|>x<|"|>,b:{c:[1,true]}}<tool_call|>',
    "[f(a=1, b='x')]",
    "I'm sorry, but which city or date do you want? Please provide the `name`, and how many.",
    r"The answer is 3. **Answer:** \boxed{\text{No}}",
]
ASKED = {"role": "user", "content": [{"type": "text", "text": "Weather?"}], "name": "Ada"}
CALLED = {"role": "assistant", "tool_calls": [{"id": "c", "function": CALL}]}
ANSWERED = [
    {"role": "tool", "content": "Rain", "tool_call_id": "c"},
    {"role": "assistant", "content": "Which day?"},
]
CONVERSATIONS = [{"messages": [ASKED, CALLED, *ANSWERED], "tools": [TOOL], "system": "Be kind."}]
LABELLED = [
    {"id": 1, "messages": [ASKED], "tools": [TOOL], "gold": "ask", "missing": ["city"]},
    {"messages": [ASKED], "functions": [TOOL["function"]], "gold_reply": CALLED, "gold": "call"}
    | {"group": "g", "logged": "ask", "candidates": {"ask": "Where?"}, "metadata": {"size": 2.5}},
]
ITEMS = [
    ASKED,
    {"type": "function_call", "call_id": "c", **CALL},
    {"type": "function_call_output", "call_id": "c", "output": "Rain"},
]
RESPONSES = [{"input": ITEMS, "tools": [TOOL], "expected_action": ANSWERED[1], "task_id": 3}]
LOG = [
    {"id": i, "arm": arm, "arm_role": arm, "gold": "a", "baseline": "b", "prediction": "ab"[i]}
    | {"fired": True, "group": 1, "day": "v1", "size": size}
    for arm, size in (("real", "1,5"), ("zero", "2"))
    for i in range(2)
]
CHOICES = {"arguments": [["Q", " a"], ["Q", " b"]], "filtered_resps": [["-1"], ["-2"]], "acc": 1}
GENERATED = {"arguments": {}, "filtered_resps": ["0"], "exact_match": 1.0}
WEIGHTS = {"W_enc": np.ones((2, 3)), "W_dec": np.ones((3, 2)), "b_enc": np.ones(3)}
WEIGHTS |= {"b_dec": np.ones(2)}


class Parser(NamedTuple):
    """`files` makes a strategy for `{name: bytes}`, and `read` is given the first one's path."""

    files: Callable[[], st.SearchStrategy]
    read: Callable[[Path], None]

    def accepts(self, files, folder):
        """True for a usable value, and False for an InputError. Anything else is raised."""
        for name, content in files.items():
            (folder / name).write_bytes(content)
        try:
            with warnings.catch_warnings(action="ignore"):
                self.read(folder / next(iter(files)))
        except sj.InputError:
            return False
        return True


def named(name, *contents):
    return st.one_of(*contents).map(lambda content: {name: content})


def assert_storable(value):
    """Plans and records are strict JSON in UTF-8."""
    json.dumps(value, allow_nan=False, ensure_ascii=False).encode()
    canonical(value)


def replies():
    valid = [*(reply % json.dumps(CALL) for reply in REPLIES), *PROSE]
    built = st.tuples(st.sampled_from(REPLIES), damage.values(CALL) | damage.structures)
    return named(
        "reply.txt",
        built.map(lambda parts: (parts[0] % damage.to_text(parts[1])).encode()),
        st.sampled_from(damage.SNIPPETS).map(lambda value: (REPLIES[-1] % value).encode()),
        st.sampled_from(valid).flatmap(lambda reply: damage.content(reply.encode())),
        st.lists(st.sampled_from(" ".join(valid).split())).map(lambda x: " ".join(x).encode()),
    )


def read_reply(path):
    reply = path.read_bytes().decode(errors="replace")
    calls = sj.parse_calls(reply)
    assert all(isinstance(call["arguments"], dict) for call in calls or ())
    assert_storable(calls)
    for parser in parsers.PARSERS.values():
        assert parser.read(reply, ["f"]) in (*parser.actions, actions.UNPARSED)
    assert actions.is_settled(reply, ["f"]) in (True, False)
    assert questions.asked_parameters(reply, [TOOL]) <= {"city"}
    assert answers.final_answer(reply) != ""


def _delimited(rows, delimiter=",", padding=()):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(
        [*row, *padding] if isinstance(row, list) else [row]
        for row in (rows if isinstance(rows, list) else [rows])
    )
    return text.getvalue().encode(errors="replace")


def _zipped(members):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, member in members.items():
            archive.writestr(zipfile.ZipInfo(name), member)
    return content.getvalue()


@functools.cache
def _workbook():
    pd.DataFrame(LOG).to_excel(content := io.BytesIO(), index=False)
    return content.getvalue()


def table_files():
    grid = [list(LOG[0]), *(list(row.values()) for row in LOG)]
    wide = _delimited(grid, ";", range(60))
    return st.one_of(
        named("log.csv", damage.values(grid).map(_delimited), damage.content(_delimited(grid))),
        named("wide.csv", damage.content(wide)),
        named("log.jsonl", damage.json_lines(LOG)),
        named("log.json", damage.json_file(LOG), damage.json_file(pd.DataFrame(LOG).to_dict())),
        named("log.parquet", damage.content(pd.DataFrame(LOG).to_parquet())),
        named("log.parquet", damage.parquet_file(LOG)),
        named("log.csv.gz", damage.content(gzip.compress(_delimited(grid), mtime=0))),
        named("log.zip", damage.content(_zipped({"log.csv": _delimited(grid)}))),
        named(
            "log.txt", damage.content(_delimited([["A title"], *grid]).decode().encode("utf-16"))
        ),
        named("log.xlsx", damage.content(_workbook())),
    )


def read_columns(path):
    frame = tables.read_table(path)
    for name in frame.columns[:12]:
        column = columns.Column.of(frame[name])
        for values in (column.text(), column.flags(), column.numbers()):
            assert values is None or len(values) == len(frame)
        assert column.first_non_number() in (None, *column.values)
        assert len(sorted(column.values, key=columns.natural_order)) == len(column.values)


def read_log(path):
    log = logs.read_log(path, by="day")
    assert not log[["id", "arm", "gold", "baseline", "prediction"]].isna().any(axis=None)


def prediction_files():
    shared = [{"doc_id": i, "target": 0, "filter": "none"} for i in range(2)]
    kinds = [LOG[:2], [row | CHOICES for row in shared], [row | GENERATED for row in shared]]
    return named("before.jsonl", *map(damage.json_lines, kinds))


def read_pair(path):
    log = logs.read_log(sj.pair_logs(path, path))
    assert (log["baseline"] == log["prediction"]).all()


def evaluation_files():
    header = {"status": "success", "eval": {"task": "t"}}
    sample = {"id": 1, "epoch": 1, "input": [ASKED], "target": ["A"], "metadata": {"size": 2}}
    sample |= {"scores": {"choice": {"value": "C", "answer": "A"}, "parts": {"value": {"a": 1}}}}
    members = {"header.json": json.dumps(header), "samples/1_epoch_1.json": json.dumps(sample)}
    test = {"testIdx": 0, "promptIdx": 0, "success": True, "vars": {"a": "b"}, "testCase": {}}
    test |= {"namedScores": {"tone": 1}, "failureReason": 0}
    scores = [{"accuracy": 0.5, "correct_count": 1, "total_count": 2}, {"id": "a_1"}]
    results = [{"id": f"a_{i}", "result": "[f()]"} for i in range(2)]
    return st.one_of(
        named("log.json", damage.json_file(header | {"samples": [sample]})),
        named("log.eval", damage.content(_zipped(members))),
        named("out.json", damage.json_file({"results": {"results": [test]}})),
        st.fixed_dictionaries(
            {"a_score.json": damage.json_lines(scores), "a_result.json": damage.json_lines(results)}
        ),
        prediction_files(),
    )


def read_evaluation(path):
    read_pair(path)
    table = tables.read_table(path)
    if evaluation := recognition.recognise(table):
        assert len(recognition.examples(table, evaluation.usual_metric(), None, (), None))


def request_files():
    return named("rows.jsonl", damage.json_lines(LABELLED), damage.json_lines(CONVERSATIONS))


def conversation_files():
    return named("rows.jsonl", *(damage.json_lines([row]) for row in formats.RECORDS.values()))


def read_conversations(path):
    assert_usable(agent_log.read_unlabelled(path))
    assert_storable([query.content() for query in queries.read_queries("own", path)])
    assert_usable(agent_log.read_labelled(path))


def tool_files():
    listed = {"tools": [{"name": "f", "inputSchema": SCHEMA}, formats.XLAM_TOOL, TOOL]}
    return named("tools.json", damage.json_file(listed), damage.json_file(listed["tools"]))


def assert_usable(rows):
    for row in rows:
        assert row.id and row.messages
        assert_storable(row.content())
        assert all(isinstance(name, str) for name in (*row.tool_names, *row.missing))
        assert questions.asks_for_missing("Which city?", row.tools, row.missing) in (True, False)


def read_agent_log(path):
    log = agent_log.read_agent_log(path, actions.message_action)
    assert_usable(log.labelled + log.unlabelled)


def trajectory_files():
    lines = damage.json_lines(CONVERSATIONS), damage.json_lines(RESPONSES)
    return named("rows.json", *lines, damage.json_file(CONVERSATIONS))


def read_trajectories(path):
    for trajectory in trajectories.read_trajectories(path):
        assert_storable([vars(turn) for turn in trajectory.turns])


def query_files():
    row = {"id": 1, "query": "Who?", "kind": "a", "answers": ["Ada"], "popularity": 3, "gold": "f"}
    return named("queries.jsonl", damage.json_lines([row]))


def read_queries(path):
    assert_storable([vars(query) for query in queries.read_queries("own", path)])


def direction_files():
    ours = (STORED / f"format-1/{run}/direction.safetensors" for run in ("repair", "propensity"))
    gguf = gguf_file.to_bytes({1: np.ones(4, np.float32)}, "llama", {"verdict": "ADMIT"})
    hooks = torch_file.to_bytes({1: np.ones(4, np.float32)}, "layers", {})
    return st.one_of(
        named("v.safetensors", *map(damage.safetensors_file, ours)),
        named("v.svec", damage.json_file({"directions": {"1": [0.5, -1], "2": [0, 0]}})),
        named("v.gguf", damage.content(gguf)),
        named("v.pt", damage.content(hooks)),
        named(
            "v.npy", damage.content(numpy_file.to_bytes(sj.Direction({1: np.ones(4)}, "mlp_out")))
        ),
    )


def read_direction(path):
    direction = sj.load_direction(path, *("mlp_out", 1) * str(path).endswith(".npy"))
    for edit in direction.edits():
        assert np.isrealobj(edit.direction) and np.isfinite(edit.direction).all()
        assert np.ndim(edit.strength) == 0 and np.isfinite(edit.strength)
    texts = direction.model, direction.verdict, direction.caveat
    assert all(isinstance(text or "", str) for text in texts)
    if gate := direction.gate:
        assert gate.probe.probability(np.zeros((1, len(gate.probe.weight)))).shape == (1,)
        assert np.isfinite(float(gate.threshold)) and gate.source in list(gate.candidates)
        assert all(0 <= token < 2**31 for ids in gate.candidates.values() for token in ids)
    assert direction_file.to_bytes(direction)


def fix_files():
    stored = sorted((STORED / "format-3/contest/fixes").iterdir())
    return named("fix.safetensors", *map(damage.safetensors_file, stored))


def read_fix(path):
    fix = sj.load_fix(path)
    assert all(isinstance(remedy.action, str) for remedy in fix.remedies)
    assert fix_file.to_bytes(fix)


def sae_files():
    scope = WEIGHTS | {"threshold": np.ones(3)}
    settings = {"architecture": "topk", "k": 2, "rescale_acts_by_decoder_norm": True}
    weights, text = safetensors.numpy.save(WEIGHTS), json.dumps(settings).encode()
    damaged = damage.tensors(WEIGHTS).map(safetensors.numpy.save) | damage.content(weights)
    archives = (damage.content(damage.npz(scope, save)) for save in (np.savez, np.savez_compressed))
    return st.one_of(
        named("params.npz", damage.tensors(scope).map(damage.npz), *archives),
        damaged.map(lambda content: {"sae_weights.safetensors": content, "cfg.json": text}),
        damage.json_file(settings).map(
            lambda x: {"sae_weights.safetensors": weights, "cfg.json": x}
        ),
    )


def read_sae(path):
    *arrays, k = dataclasses.astuple(autoencoder := sae.load(path))
    assert not any(np.isnan(array).any() for array in arrays)
    assert np.isfinite(autoencoder.w_enc).all()
    assert isinstance(k, int) and 0 <= k <= len(autoencoder.b_enc)
    assert (autoencoder.centre @ autoencoder.w_enc).shape == autoencoder.b_enc.shape


PARSERS = {
    "calls": Parser(replies, read_reply),
    "tables": Parser(table_files, read_columns),
    "logs": Parser(table_files, read_log),
    "paired logs": Parser(prediction_files, read_pair),
    "evaluation logs": Parser(evaluation_files, read_evaluation),
    "labelled rows": Parser(request_files, lambda x: assert_usable(decisions.read_decisions(x))),
    "requests": Parser(request_files, lambda path: assert_usable(requests.read_requests(path))),
    "agent logs": Parser(request_files, read_agent_log),
    "conversations": Parser(conversation_files, read_conversations),
    "tools": Parser(tool_files, lambda path: assert_storable(decisions.read_tools(path))),
    "trajectories": Parser(trajectory_files, read_trajectories),
    "queries": Parser(query_files, read_queries),
    "directions": Parser(direction_files, read_direction),
    "fixes": Parser(fix_files, read_fix),
    "SAEs": Parser(sae_files, read_sae),
}
