"""What counts as a right answer, and as a call."""

import pytest

from sakiko_jax.data.queries import Query
from sakiko_jax.studies.propensity import grading, tools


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
    assert grading.action_of(reply, tools.STANDARD) == action
