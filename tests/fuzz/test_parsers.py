"""Every input gives a usable value or an InputError. experiments/fuzz_parsers.py tries more."""

import json
import sys

import hypothesis
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import safetensors.numpy

import sakiko_jax as sj
from sakiko_jax import sae
from sakiko_jax.artifacts import gguf_file
from sakiko_jax.data import columns, queries, requests, tables
from tests.fuzz import damage
from tests.fuzz.parsers import CHOICES, LOG, PARSERS, STORED, WEIGHTS

DEEP, LONG = damage.RAW["deep"], damage.RAW["long"]


@pytest.mark.parametrize("name", PARSERS)
def test_damaged_input_gives_a_value_or_an_input_error(name, tmp_path):
    parser, accepted = PARSERS[name], []

    @hypothesis.settings(max_examples=100, suppress_health_check=list(hypothesis.HealthCheck))
    @hypothesis.given(parser.files())
    def attempt(files):
        accepted.append(parser.accepts(files, tmp_path))

    attempt()
    assert any(accepted), "No input got past the first checks."


@pytest.fixture
def written(tmp_path):
    def write(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("reply", "value"),
    [
        ("[f(a=...)]", "..."),
        ("[f(a={1})]", "{1}"),
        ("[f(a=[b'x', 1j])]", "[b'x', 1j]"),
        ("[f(a=(1, 2))]", (1, 2)),
        (
            '<tool_call>{"name": "f", "arguments": {"a": [NaN, 1e999, "\\ud83d"]}}',
            [None, None, "?"],
        ),
    ],
)
def test_a_calls_arguments_can_be_written_as_json(reply, value):
    assert sj.parse_calls(reply) == [{"name": "f", "arguments": {"a": value}}]


def test_a_call_that_overflows_pythons_parser_is_malformed():
    assert sj.parse_calls(f"[f(a={'-' * 7000}1)]") is None


def request_with(field):
    return f'{{"messages": [{{"role": "user", "content": "Hi"}}], "size": {field}}}'


def test_a_number_too_large_for_a_float_is_refused_and_nan_is_a_gap(written):
    with pytest.raises(sj.InputError, match="line 1: the number 1e999 is too large"):
        requests.read_requests(written("r.jsonl", request_with("1e999")))
    for size, metadata in (
        ("NaN", {}),
        ("1e300", {"size": 1e300}),
        ('"1e999]"', {"size": "1e999]"}),
    ):
        (row,) = requests.read_requests(written("r.jsonl", request_with(size)))
        assert row.metadata == metadata


@pytest.mark.parametrize("depth", [200, sys.getrecursionlimit() - 100, 100_000])
@pytest.mark.parametrize("read", [requests.read_requests, tables.read_table])
def test_nesting_is_limited(written, read, depth):
    assert len(read(written("r.jsonl", request_with("[" * 199 + "]" * 199)))) == 1
    with pytest.raises(sj.InputError, match=r"r\.json.*nested more than 200 deep"):
        read(written("r.json", request_with("[" * depth + "]" * depth)))


def test_arguments_kept_as_text_are_limited_too(written):
    message = {"role": "assistant", "tool_calls": [{"name": "f", "arguments": DEEP}]}
    with pytest.raises(sj.InputError, match=r"line 1: .*nested"):
        requests.read_requests(written("r.jsonl", json.dumps({"messages": [message]})))


def test_a_file_that_the_system_refuses_is_named(tmp_path):
    with pytest.raises(sj.InputError, match="xxx cannot be read"):
        requests.read_requests(tmp_path / ("x" * 300))


def test_cells_that_are_not_unicode_are_read():
    frame = tables.read_table(pd.DataFrame({"a": [b"\xff", "cut \ud83d", " "]}, dtype=object))
    assert columns.text(frame, "a").tolist() == [r"b'\xff'", "cut ?"]


def samples(**changes):
    return json.dumps({"doc_id": 0, "target": 0} | CHOICES | changes)


def parquet(notes):
    return damage.parquet(pa.Table.from_pylist(LOG).replace_schema_metadata({"pandas": notes}))


def quantised_gguf():
    content = gguf_file.to_bytes({1: np.ones(4, np.float32)}, "llama", {})
    at = content.index(b"direction.1") + len("direction.1") + 4 + 8  # Past its rank and its length.
    return content[:at] + bytes([24]) + content[at + 1 :]


def edited(stored, change):
    with safetensors.safe_open(STORED / stored, "numpy") as file:
        ((key, text),) = file.metadata().items()
    settings, tensors = json.loads(text), safetensors.numpy.load_file(STORED / stored)
    change(settings, tensors)
    return safetensors.numpy.save(tensors, {key: damage.to_text(settings)})


def pair(path):
    return sj.pair_logs(path, path)


def svec(path):
    return sj.load_direction(path)


def archive(**changes):
    return damage.npz(WEIGHTS | {"threshold": np.ones(3)} | changes, np.savez_compressed)


@pytest.mark.parametrize(
    ("read", "name", "content", "message"),
    [
        (tables.read_table, "t.json", f'[{{"a": {"9" * 5000}}}]', "not valid JSON"),
        *((tables.read_table, "t.parquet", parquet(x), "pandas") for x in ("{", "{}", "1", DEEP)),
        (pair, "s.jsonl", samples(acc=int(LONG)), "acc has no number"),
        (pair, "s.jsonl", f"{samples(filter={})}\n{samples(filter='a')}", "has the filters"),
        (
            lambda path: queries.read_queries("own", path),
            "q.jsonl",
            f'{{"query": "Who?", "popularity": {LONG}}}',
            "'popularity' must be",
        ),
        (svec, "v.svec", DEEP, "not a whole"),
        (svec, "v.svec", f'{{"directions": {{"1": [{LONG}]}}}}', "not a whole"),
        (sj.load_direction, "v.gguf", quantised_gguf(), "direction.1 is I8"),
        (sae.load, "params.npz", archive(b_dec=np.array([1, np.nan])), "b_dec .* not finite"),
        (sae.load, "params.npz", archive(b_enc=np.ones((1, 3))), "b_enc has shape"),
        (sae.load, "params.npz", archive()[:59] + b"\xff" + archive()[60:], "decompressing"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_what_once_crashed_is_refused(written, read, name, content, message):
    with pytest.raises(sj.InputError, match=f"{name}.*{message}"):
        read(written(name, content))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s, _: s.update(budget=None), "budget must be"),
        (lambda s, _: s.update(budget=float("nan")), "budget must be"),
        (lambda s, _: s.update(model=[1]), "model must be"),
        (lambda s, _: s.update(experts="all"), "experts must be"),
        (lambda s, _: s.update(site="@deep@"), "not a whole"),
        (lambda s, _: s["gate"].update(bias=[1, 2]), "bias must be"),
        (lambda s, _: s["gate"].update(threshold="high"), "threshold must be"),
        (lambda s, _: s["gate"].update(source="other"), "source must be"),
        (lambda s, _: s["gate"].update(point=["mlp_out"]), "point must be"),
        (lambda s, _: s["gate"]["candidates"].update(direct=[-1]), "candidates must be"),
        (lambda _, t: t.update({"router.weight": np.ones(())}), "router.weight is no vector"),
        (lambda _, t: t.update({"layer.1": np.ones(32, np.complex64)}), "layer.1 is no vector"),
    ],
)
def test_a_direction_with_an_unusable_field_is_refused(written, change, message):
    path = written("v.safetensors", edited("format-1/repair/direction.safetensors", change))
    with pytest.raises(sj.InputError, match=message):
        sj.load_direction(path)


@pytest.mark.parametrize(
    "change",
    [
        lambda s, _: s.update(bias="@long@"),
        lambda s, _: s.update(plan="@deep@"),
        lambda s, _: s["remedies"][0].update(action=None),
    ],
)
def test_a_fix_with_an_unusable_field_is_refused(written, change):
    path = written("f.safetensors", edited("format-3/contest/fixes/edit.safetensors", change))
    with pytest.raises(sj.InputError, match="Copy it again"):
        sj.load_fix(path)


@pytest.mark.parametrize("settings", ["1", '{"architecture": "topk", "k": 4}'])
def test_an_sae_with_unusable_settings_is_refused(written, settings):
    written("cfg.json", settings)
    with pytest.raises(sj.InputError, match="sae_weights"):
        sae.load(written("sae_weights.safetensors", safetensors.numpy.save(WEIGHTS)))
