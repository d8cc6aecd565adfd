import pytest

from sakiko_jax.chat import parsers


@pytest.mark.parametrize(
    ("reply", "action"),
    [
        ("Here: [a.b(x=[1, 2], y='z'), c()]", "tool_call"),
        ('["Missing necessary parameters (a) for the api (B)"]', "ask_user"),
        ('["There is incorrect value (1) for the parameters (a)."]', "flag_param_error"),
        ("Due to the limitations of the function, I cannot", "cannot_comply"),
        ("Missing necessary parameters [f(a=1)]", "unparsed"),
        ("[f(a=)]", "unparsed"),
        ("Hello", "unparsed"),
    ],
)
def test_acebench_replies(reply, action):
    assert parsers.acebench(reply) == action
