import collections
import functools
import hashlib
import http.server
import json
import threading

import pytest

from sakiko_jax import InputError
from sakiko_jax.data.benchmarks import load
from sakiko_jax.data.benchmarks.sgd import Builder


def service(name):
    intent = {"name": "Find", "description": "Find a boat", "required_slots": ["port"]}
    return {
        "service_name": name,
        "slots": [{"name": slot, "description": f"The {slot}"} for slot in ("port", "day", "fee")],
        "intents": [intent | {"optional_slots": {"day": "dontcare"}}],
    }


def exchange(said, replied, act, **frame):
    frames = [{"service": "Boats_1", "actions": [{"act": act, "slot": "port"}]} | frame]
    return [
        {"speaker": "USER", "utterance": said, "frames": []},
        {"speaker": "SYSTEM", "utterance": replied, "frames": frames},
    ]


CALL = {"method": "Find", "parameters": {"port": "Hull"}}
DIALOGUE = {
    "dialogue_id": "1_00000",
    "services": ["Boats_1"],
    "turns": [
        *exchange("A boat, please.", "From where?", "REQUEST"),
        *exchange("Hull.", "Hull, right?", "CONFIRM"),
        *exchange("Yes.", "I found one.", "OFFER", service_call=CALL),
        *exchange("Book it.", "For when?", "REQUEST"),
    ],
}


def write_split(folder, *dialogues):
    folder.mkdir(exist_ok=True)
    (folder / "schema.json").write_text(json.dumps([service("Boats_1"), service("Boats_2")]))
    (folder / "dialogues_042.json").write_text(json.dumps(dialogues))
    return str(folder)


def test_rows_are_the_requests_before_the_first_call_and_that_call(tmp_path):
    request, call = load("sgd", write_split(tmp_path / "dev", DIALOGUE))
    assert (request.id, request.gold) == ("dev/1_00000/1", "request_for_info")
    assert request.gold_reply == {"role": "assistant", "content": "From where?"}
    assert (call.gold, call.metadata) == ("tool_call", {"service": "Boats_1", "turn": 3})
    assert [message["content"] for message in call.messages[-2:]] == ["Hull, right?", "Yes."]
    assert call.gold_reply["content"] == ""
    function = {"name": "Find", "arguments": {"port": "Hull"}}
    assert call.gold_reply["tool_calls"] == [{"type": "function", "function": function}]
    assert call.group == request.group == "dev/1_00000"
    (tool,) = call.tools
    assert tool["function"]["parameters"] == {
        "type": "object",
        "properties": {s: {"type": "string", "description": f"The {s}"} for s in ("port", "day")},
        "required": ["port"],
    }


@pytest.mark.parametrize(
    ("intent", "given", "missing"),
    [("Find", {}, "day,port"), ("Find", {"port": ["Hull"]}, "day"), ("NONE", {}, "day")],
)
def test_missing_are_the_requested_slots_and_the_unfilled_required_ones(
    tmp_path, intent, given, missing
):
    user, system = exchange("A boat.", "When?", "", actions=[{"act": "REQUEST", "slot": "day"}])
    state = {"active_intent": intent, "slot_values": given}
    turns = [user | {"frames": [{"service": "Boats_1", "state": state}]}, system]
    (row,) = load("sgd", write_split(tmp_path / "dev", DIALOGUE | {"turns": turns}))
    assert row.metadata["missing"] == missing


def test_ids_differ_across_splits_and_do_not_depend_on_the_path_given(tmp_path):
    for split in ("dev", "train"):
        write_split(tmp_path / split, DIALOGUE)
    every = [row.content() for row in load("sgd", str(tmp_path))]
    assert len({row["id"] for row in every}) == 4
    for path in ("train", "train/dialogues_042.json"):
        assert [row.content() for row in load("sgd", str(tmp_path / path))] == every[2:]


def test_services_that_share_an_intent_get_distinct_tools(tmp_path):
    dialogue = DIALOGUE | {"services": ["Boats_2", "Boats_1"]}
    _, call = load("sgd", write_split(tmp_path / "dev", dialogue))
    assert [tool["function"]["name"] for tool in call.tools] == ["Boats_2_Find", "Boats_1_Find"]
    assert call.gold_reply["tool_calls"][0]["function"]["name"] == "Boats_1_Find"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"services": ["Cars_1"]}, "dialogue 1: the service 'Cars_1' is not in the schema.json"),
        ({"services": ["Boats_2"]}, "dialogue 1: it calls 'Find', which is no intent of 'Boats_1'"),
        ({"turns": [{}]}, "dialogue 1: the field 'speaker' is missing"),
        ({"turns": []}, "No system turn"),
    ],
)
def test_a_bad_dialogue_is_named(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        load("sgd", write_split(tmp_path / "dev", DIALOGUE | change))


def test_missing_files_are_named(tmp_path):
    with pytest.raises(InputError, match="holds no dialogues_"):
        load("sgd", str(tmp_path))
    (tmp_path / "dialogues_001.json").write_text("[]")
    with pytest.raises(InputError, match=r"schema\.json is missing"):
        load("sgd", str(tmp_path))


def test_the_download_gives_rows(tmp_path, monkeypatch):
    write_split(tmp_path / "test", DIALOGUE | {"dialogue_id": "served"})
    files = (tmp_path / "test").iterdir()
    pinned = {f"test/{file.name}": hashlib.sha256(file.read_bytes()).hexdigest() for file in files}
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(Builder, "URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(Builder, "FILES", pinned)
        assert [row.id for row in load("sgd")] == ["test/served/1", "test/served/3"]
        server.shutdown()


def test_the_real_dialogues(benchmarks):
    for name, sha256 in Builder.FILES.items():
        assert hashlib.sha256((benchmarks / "sgd" / name).read_bytes()).hexdigest() == sha256
    rows = load("sgd", str(benchmarks / "sgd"))
    golds = collections.Counter(row.gold for row in rows)
    assert golds == {"tool_call": 1024, "request_for_info": 1259}
    assert len({row.group for row in rows}) == 1024
    for row in rows:
        slots = {s for tool in row.tools for s in tool["function"]["parameters"]["properties"]}
        assert bool(row.missing) == (row.gold == "request_for_info") and set(row.missing) <= slots
    assert len({(row.metadata["service"], json.dumps(row.tools)) for row in rows}) == 16
