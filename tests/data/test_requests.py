import json

import pytest

from sakiko_jax.data.requests import read_requests
from sakiko_jax.errors import InputError

USER, AGENT = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}


@pytest.fixture
def read(tmp_path):
    def written_and_read(*lines):
        (tmp_path / "r.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
        return read_requests(tmp_path / "r.jsonl")

    return written_and_read


def test_labels_and_a_final_turn_are_left_out_and_the_rest_is_kept(read):
    bad_labels = {"Gold": [1], "gold_reply": 3, "logged": {}, "candidates": "x"}
    first, second = read(
        {"id": "a", "messages": [USER, AGENT, USER, AGENT, AGENT], "app": "web"} | bad_labels,
        {"messages": [USER], "tools": [{"name": "f"}], "system": "Be kind.", "metadata": {"n": 2}},
    )
    assert (first.id, first.messages, first.metadata) == ("a", [USER, AGENT, USER], {"app": "web"})
    assert (first.gold, first.gold_reply, first.logged) == ("", None, None)
    assert (second.id, second.tool_names, second.metadata) == ("2", ["f"], {"n": 2})
    assert second.messages == [{"role": "system", "content": "Be kind."}, USER]


def test_a_greeting_is_skipped_with_a_warning(read):
    with pytest.warns(UserWarning, match="Skipped 1 of 2 lines.*line 1"):
        assert [row.id for row in read({"messages": [AGENT]}, {"messages": [USER]})] == ["2"]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], "has no rows"),
        ([{"messages": [AGENT]}], "nothing to reply to"),
        ([{"messages": [USER]}, {"messages": []}], "line 2: 'messages' is empty"),
        ([{"text": "Hi"}], "line 1: the field 'messages' is missing"),
        ([{"id": 7, "messages": [USER]}] * 2, "line 2: the id '7' is already used"),
    ],
)
def test_bad_files(read, lines, message):
    with pytest.raises(InputError, match=message):
        read(*lines)
