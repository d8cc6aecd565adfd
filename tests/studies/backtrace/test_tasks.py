"""The tasks that are put to the agent, and the skills that go with them."""

import collections

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sakiko_jax.studies import configs
from sakiko_jax.studies.backtrace import answers, logic, skills
from sakiko_jax.studies.backtrace.tasks import read_tasks


@given(st.integers(0, 10**6))
def test_generated_problems_are_sound_and_balanced(seed):
    problems = logic.generate(10, (2, 4, 6, 8, 10), seed)
    assert collections.Counter((len(p.proof), p.answer) for p in problems).most_common(1)[0][1] == 1
    first = problems[3]
    with pytest.raises(AssertionError):
        logic.check(first._replace(proof=first.proof[:2] + first.proof[3:]))
    with pytest.raises(AssertionError):
        logic.check(first._replace(rules=[*first.rules, first.wrong_chain[0][::-1]]))


def test_math_500_is_drawn_evenly_by_level(benchmarks):
    path = benchmarks / "math500" / "test.jsonl"
    tasks = read_tasks(configs.resolve("own_skill", {"math.path": str(path), "math.tasks": "40"}))
    levels = pd.read_json(path, lines=True).set_index("problem")["level"]
    assert levels[[task.text for task in tasks]].value_counts().tolist() == [8] * 5
    assert all(
        answers.normalised(answer, tasks[0].form)
        for answer in pd.read_json(path, lines=True, dtype=False)["answer"]
    )
    assert answers.normalised("I cannot determine this", tasks[0].form) is None


def test_a_skill_folder_gives_its_name_and_the_derived_conditions(tmp_path):
    text = "\ufeff---\r\nname: 'tidy-up'\r\ndescription: x\r\n---\r\n# Tidy-Up\r\nSort it.\r\n"
    (tmp_path / "SKILL.md").write_bytes(text.encode())
    variants = skills.Family(skills.read_skill(tmp_path)).variants()
    assert variants["correct"] == ("tidy-up", "# Tidy-Up\nSort it.")
    assert list(variants) == ["correct", "name_swap", "content_swap", "irrelevant"]
    assert "tidy" not in str(variants["name_swap"]).lower()
