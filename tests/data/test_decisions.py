import collections
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sakiko_jax import InputError
from sakiko_jax.data import splits, toolbox
from sakiko_jax.data.decisions import read_decisions

ROW = {"id": "007", "messages": [{"role": "user", "content": "Hé\u2028llo"}], "gold": "direct"}


def write(path, *rows, end="\n", encoding="utf-8"):
    lines = [row if isinstance(row, str) else json.dumps(row, ensure_ascii=False) for row in rows]
    path.write_bytes(end.join(lines).encode(encoding))
    return path


def test_a_file_from_windows_reads_as_a_clean_one(tmp_path):
    (clean,) = read_decisions(write(tmp_path / "a", ROW))
    untidy = {
        "ID": " 007",
        "Messages": ROW["messages"],
        "gold ": "direct ",
        "group": "",
        "tools": None,
    }
    (saved,) = read_decisions(
        write(tmp_path / "b", "", untidy, " ", end="\r\n", encoding="utf-8-sig")
    )
    assert saved.content() == clean.content()
    assert (clean.id, clean.messages) == ("007", ROW["messages"])


def test_openai_messages_take_the_form_that_templates_expect(tmp_path):
    call = {"id": "c1", "type": "function", "function": {"name": "f", "arguments": '{"a": 1}'}}
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "content": "2", "tool_call_id": "c1"},
    ]
    (row,) = read_decisions(write(tmp_path / "a", ROW | {"messages": messages, "team": "x"}))
    assert [message["content"] for message in row.messages] == ["Hi", "", "2"]
    assert row.messages[1]["tool_calls"][0]["function"]["arguments"] == {"a": 1}
    assert row.metadata == {"team": "x"}


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ('{"id": 1,', "not valid JSON"),
        ("[1]", "one JSON object"),
        (ROW, "the id '007' is already used at .*line 1"),
        ({"messages": ROW["messages"]}, "'gold' is missing"),
        (ROW | {"messages": "Hi"}, "'messages' must be a JSON array"),
        (ROW | {"messages": [{"role": "bot", "content": "x"}]}, "role 'bot'"),
        (ROW | {"messages": [{"role": "assistant", "content": "x"}]}, "end just before"),
        (
            ROW | {"messages": [{"role": "user", "content": [{"image_url": "x"}]}]},
            "other than text",
        ),
        (ROW | {"tools": [{"description": "x"}]}, "with a name"),
        (ROW | {"candidates": {"direct": " "}}, "candidate for 'direct'"),
    ],
)
def test_a_bad_row_is_named_by_file_and_line(tmp_path, second, message):
    with pytest.raises(InputError, match=f"rows.jsonl, line 2: .*{message}"):
        read_decisions(write(tmp_path / "rows.jsonl", ROW, second))


def test_utf16_is_read(tmp_path):
    assert len(read_decisions(write(tmp_path / "a", ROW, encoding="utf-16"))) == 1


def test_tools_and_a_system_prompt_under_other_keys_are_kept(tmp_path):
    turns = [{"role": "user", "content": "Hi"}]
    row = {"messages": turns, "gold": "direct", "functions": [{"name": "f"}], "system": "Be kind."}
    (found,) = read_decisions(write(tmp_path / "r.jsonl", row))
    assert (found.messages[0]["content"], found.tools[0]["function"]) == ("Be kind.", {"name": "f"})


SHARES = {"train": 0.55, "dev": 0.3, "test": 0.15}


@given(st.lists(st.tuples(st.text("abc", max_size=3), st.sampled_from("xy")), min_size=1))
def test_groups_stay_whole_whatever_the_order_of_rows(rows):
    groups, labels = zip(*rows, *((str(i), "z") for i in range(9)), strict=True)
    assigned = splits.assign(groups, labels, SHARES, 0)
    assert len(set(zip(groups, assigned, strict=True))) == len(set(groups))
    assert splits.assign(groups[::-1], labels[::-1], SHARES, 0) == assigned[::-1]


def test_splits_are_stratified_and_follow_the_seed():
    groups, labels = [str(i) for i in range(220)], ["common"] * 200 + ["rare"] * 20
    assigned = splits.assign(groups, labels, SHARES, 0)
    assert collections.Counter(assigned[200:]) == {"train": 11, "dev": 6, "test": 3}
    assert splits.assign(groups, labels, SHARES, 1) != assigned


def test_toolbox_labels_hold_by_construction():
    rows = toolbox.generate(0)
    assert len({(str(row.messages), str(row.tools)) for row in rows}) == len(rows)
    by_group = collections.defaultdict(dict)
    for row in (row for row in rows if row.gold != "direct"):
        offered = row.metadata["topic"] in [tool["function"]["name"] for tool in row.tools]
        assert offered == (row.gold != "cannot_answer")
        by_group[row.group][row.gold] = row.messages[0]["content"]
    for texts in by_group.values():
        assert texts["tool_call"] == texts["cannot_answer"]
        assert len(texts["request_for_info"]) < len(texts["tool_call"])
