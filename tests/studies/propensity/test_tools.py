"""The tools that the agent loop runs, and what it does when they fail."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sakiko_jax.studies.propensity import agent, tools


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
    episode.advance(reply, {"calculator": tools.calculate})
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
