"""Every reader of conversations takes every format, in every kind of file."""

import gzip
import json
import re
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
import pytest

from sakiko_jax import InputError
from sakiko_jax.chat import sizes
from sakiko_jax.chat.actions import message_action
from sakiko_jax.chat.messages import LeftOutWarning
from sakiko_jax.data import request_files
from sakiko_jax.data.agent_log import read_agent_log, read_labelled, read_unlabelled
from sakiko_jax.data.decisions import read_tools
from sakiko_jax.data.queries import read_queries
from sakiko_jax.data.requests import read_requests
from sakiko_jax.data.trajectories import read_trajectories
from tests import formats
from tests.formats import CALL, CHAT, RECORDS, REPLY, TOOL, says

XLAM = [
    {"tools": json.dumps([formats.XLAM_TOOL]), "answers": answers}
    | {"id": i, "query": f"Wet on day {i}?"}
    for i, answers in enumerate([json.dumps([CALL, CALL]), "[]"])
]


@pytest.fixture
def write(tmp_path):
    def written(*rows, name="rows.jsonl"):
        (tmp_path / name).write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        return tmp_path / name

    return written


@pytest.mark.parametrize("name", RECORDS)
def test_each_reader_takes_each_format(write, name):
    path = write(RECORDS[name])
    # In a logged pair, the call was sent with the request, and so is no example.
    golds = ["direct"] if "pair" in name else ["tool_call", "direct"]
    assert [row.gold for row in read_agent_log(path, message_action).labelled] == golds
    (request,), (swept,), (query,) = (
        read_requests(path),
        read_unlabelled(path),
        read_queries("own", path),
    )
    assert (len(request.messages), request.tools) == (4, [TOOL])
    assert request.messages == swept.messages == list(query.messages)
    assert (query.text, query.gold, query.tools) == (formats.ASKED, "none", (TOOL,))
    (trajectory,) = read_trajectories(path)
    assert [turn.calls for turn in trajectory.turns] == [("weather",), ()][-len(golds) :]
    assert (trajectory.turns[-1].context, trajectory.turns[-1].tools) == (request.messages, [TOOL])


def test_xlams_answers_are_the_labels(write):
    path = write(*XLAM)
    call, answer = read_labelled(path)
    assert (call.gold, len(call.gold_reply["tool_calls"]), call.tools) == ("tool_call", 2, [TOOL])
    assert (answer.gold, answer.gold_reply, answer.metadata) == ("direct", None, {})
    assert [query.gold for query in read_queries("own", path)] == ["weather", "none"]
    assert [len(t.turns[0].calls) for t in read_trajectories(path)] == [2, 0]


def test_a_turn_of_weight_zero_is_no_row_and_is_counted(write):
    path = write(
        {"messages": [*CHAT[:2], CHAT[2] | {"weight": 0}, CHAT[3], REPLY], "tools": [TOOL]}
    )
    with pytest.warns(UserWarning, match="weight 0.*: 1"):
        (row,) = read_labelled(path)
    assert (row.id, row.gold, len(row.messages)) == ("1#2", "direct", 4)


def test_an_audits_logged_reply_takes_the_files_name_for_its_action(write):
    replies = CHAT[2], says("assistant", "Which Ben?")
    rows = [
        {"messages": [CHAT[1], reply], "tools": [TOOL], "gold": gold}
        for reply, gold in zip(replies, ("no_call", "call"), strict=True)
    ]
    assert [(r.logged, r.messages) for r in read_labelled(write(*rows))] == [
        ("call", [CHAT[1]]),
        ("no_call", [CHAT[1]]),
    ]
    with pytest.raises(InputError, match="line 3: the field 'gold' is missing"):
        read_labelled(write(*rows, RECORDS["chat"]))


def test_a_plain_query_is_hashed_as_it_was(write):
    (query,) = read_queries("own", write({"query": "Who?", "answers": [], "tools": ["search"]}))
    assert list(query.content()) == [
        "id",
        "text",
        "kind",
        "answers",
        "popularity",
        "gold",
        "origin",
    ]
    assert query.gold is None


def test_the_kind_of_file_makes_no_difference(write, tmp_path):
    other = {"name": "clock", "arguments": {"zone": "UTC"}}
    rows = [
        {"messages": [CHAT[1], says("assistant", None, tool_calls=[call]), CHAT[3]], "gold": "a"}
        for call in (CALL, other)
    ]
    lines = write(*rows)
    (tmp_path / "a.json").write_text(json.dumps(rows, indent=1))
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(lines.read_bytes()))
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(tmp_path / "a.parquet", "a.parquet")
    wanted = [row.content() for row in read_labelled(lines)]
    for name in ("a.json", "a.jsonl.gz", "a.parquet", "a.zip"):
        assert [row.content() for row in read_labelled(tmp_path / name)] == wanted
        with pytest.raises(InputError, match="over the limit of 1 rows"):
            request_files.within_limits(tmp_path / name, 1, "rows")


def test_a_file_of_tools_may_be_an_array_lines_or_mcps_answer(write):
    for rows in (
        [[TOOL]],
        [[json.dumps(TOOL)]],
        formats.BLOCKS["tools"],
        [RECORDS["mcp"]["tools"]],
    ):
        assert read_tools(write(*rows, name="tools.json")) == [TOOL]


def test_what_is_left_out_is_named_once_for_a_file(write):
    plain = {"input": [CHAT[1]]}
    thought = {"input": [{"type": "reasoning"}, {"type": "reasoning"}, CHAT[1]]}
    with pytest.warns(LeftOutWarning, match="line 2 and 2 more: .*reasoning") as caught:
        read_requests(write(plain, thought, thought, thought))
    assert len(caught) == 1


@pytest.mark.parametrize("chunk", [1, 2, 3, 7, 1000])
def test_records_are_counted_whatever_their_text_holds(write, monkeypatch, chunk):
    monkeypatch.setattr(request_files, "_CHUNK", chunk)
    path = write(*({"a": text, "b": [{}]} for text in ('}{"', "\\", '\\"{', "{\n")))
    assert len(list(request_files.within_limits(path, 4, "rows"))) == 4
    with pytest.raises(InputError, match="over the limit of 3 rows"):
        request_files.within_limits(path, 3, "rows")


def test_a_huge_record_is_refused_before_it_is_parsed(write):
    path = write({"query": "Hi"})
    with path.open("a") as file:
        file.write('{"query": "' + "a" * 2 * sizes.MAX_CHARACTERS)
    with pytest.raises(InputError, match="record 2: it is over the limit of 10,000,000 characters"):
        read_requests(path)


@pytest.mark.parametrize("read", [read_labelled, read_trajectories])
def test_the_history_that_rows_repeat_is_limited(write, monkeypatch, read):
    monkeypatch.setattr(sizes, "MAX_HISTORY", 12)  # Its two replies follow 2 messages, and 4.
    assert read(write(*[RECORDS["chat"]] * 2))
    with pytest.raises(InputError, match=r"line 3: .* 12 messages in all"):
        read(write(*[RECORDS["chat"]] * 3))


def test_the_manuals_line_of_each_format_is_read(write):
    manual = (Path(__file__).parents[2] / "docs" / "data.md").read_text(encoding="utf-8")
    lines = re.findall(r"\| Conversations \| `(.*)` \|", manual)
    assert len(lines) > 10
    for line in lines:
        (query,) = read_queries("own", write(json.loads(line)))
        names = [tool["function"]["name"] for tool in query.tools]
        assert (query.text, names) in (("Wet?", ["f"]), ("Hi", []))
        assert query.text == "Hi" or query.gold == "f" or query.messages[-1]["content"] == "Rain"
