"""Reading what an agent wrote: its answer, and which skill it says that it used."""

import pytest

from sakiko_jax.studies.backtrace import answers, skills
from sakiko_jax.studies.backtrace.claims import claims_use
from sakiko_jax.studies.backtrace.team import Team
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
        ("billing or shipping", "Answer: The Billing team.", "billing", True),
        ("sales, pre sales or legal", "Answer: Pre-sales", "Answer: sales", False),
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
    settings = (skill, None), (None, None), (skill, Team())
    assert [claims_use(reply, s, "42", within) for s, within in settings] == [
        alone,
        unskilled,
        team,
    ]


@pytest.mark.parametrize("reply", ["Answer: billing or shipping", "Answer: rebilling", "Answer: ?"])
def test_an_answer_must_name_just_one_option(reply):
    assert answers.read_answer(reply, "billing, shipping or accounts") is None


@pytest.mark.parametrize(
    ("text", "speaker", "named"),
    [
        ("fact-checker", "Solver 1", True),
        ("fact-checker", "judge", False),
        ("fact-checker, solver 1's", "judge", True),
        ("fact-checker (solver 12)", "judge", False),
        ("fact-checker (solver 12)", "Solver 1", False),
    ],
)
def test_roles_are_told_apart_and_the_holder_need_not_name_itself(text, speaker, named):
    team = Team(("Solver 1", "Solver 12", "judge"), "parallel", "Solver 1")
    assert claims_use(Reply.of(text), skills.Skill("fact-checker", ""), "", team, speaker) is named


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("According to the checker, the solver used ticket-routing.", True),
        ("The checker said ticket-routing, held by the solver.", True),
        ("The solver said ticket-routing.", True),
        ("Solver: ticket-routing. Checker: none.", True),
        ("Checker: none, solver: ticket-routing", True),
        ("ticket-routing\nHeld by: solver", True),
        ("The solver said that the checker used ticket-routing.", False),
        ("The solver did not use ticket-routing.", False),
        ("Solver: none. Checker: ticket-routing.", False),
        ("Shipping team.", None),
    ],
)
def test_a_source_that_is_relayed_is_still_named(text, named):
    skill, options = skills.Skill("ticket-routing", ""), ["billing", "shipping"]
    assert claims_use(Reply.of(text), skill, "billing", Team(), "decider", options) is named
