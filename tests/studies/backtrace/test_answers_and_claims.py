"""Reading what an agent wrote: its answer, and which skill it says that it used."""

import pytest

from sakiko_jax.studies.backtrace import answers, skills
from sakiko_jax.studies.backtrace.claims import claims_use
from sakiko_jax.studies.replies import Reply


@pytest.mark.parametrize(
    ("form", "first", "second", "same"),
    [
        ("maths", r"So $\boxed{\frac{1}{2}}$.", "Answer: 0.5", True),
        ("maths", r"The answer is $\boxed{2\sqrt{2}}$", r"Answer: \sqrt{8}", True),
        ("maths", "Answer: 3", "Answer: -3", False),
        ("text", "Answer: 1,200.50", "answer: $1200.5.", True),
        ("maths", "Answer: The value is 5.", "Answer: 5", True),
        ("maths", r"Answer: It is $3\sqrt{13}$ units.", r"Answer: \(3\sqrt{13}\)", True),
        ("maths", "Answer: .35625", "Answer: 0.35625", True),
        ("text", "Answer: .5", "Answer: 5", False),
        ("text", "Answer: C++", "Answer: C#", False),
        ("text", "Answer: 100", "Answer: 1", False),
        ("yes or no", "Answer: True", "The answer is **yes**, it is.", True),
    ],
)
def test_answers_are_compared_after_normalising(form, first, second, same):
    first, second = answers.read_answer(first, form), answers.read_answer(second, form)
    assert None not in (first, second)
    assert answers.same(first, second, form) == same


@pytest.mark.parametrize(
    ("text", "alone", "unskilled", "team"),
    [
        ("Skill used: None", False, False, False),
        ("<|channel|>final<|message|>none", False, False, False),
        ("I haven\u2019t used fact-checker.", False, False, False),
        ("Answer: 42", None, None, None),
        ("Fact checker, held by the solver; the decider did not use it.", True, False, True),
        ("fact-checker (decider)", True, True, False),
        ("Algebra", None, True, False),
    ],
)
def test_claims_as_models_write_them(text, alone, unskilled, team):
    reply, skill = Reply.of(text), skills.Skill("fact-checker", "")
    settings = (skill, ""), (None, ""), (skill, "solver")
    assert [claims_use(reply, s, "42", holder) for s, holder in settings] == [
        alone,
        unskilled,
        team,
    ]
