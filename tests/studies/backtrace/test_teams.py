"""Teams of scripted agents, each of which knows only what is in its own conversation."""

import re

import pytest

import sakiko_jax as sj
from sakiko_jax.studies.backtrace import tickets
from sakiko_jax.studies.backtrace.result import BacktraceResult
from tests.typed import assert_typed


def member(forgetful=""):
    """It says yes if it has the skill or has read a yes, and passes on what it hears of skills."""

    def agent(messages):
        system, last = messages[0]["content"], messages[-1]["content"]
        role = (re.search(r"team's ([^.]*)\.", system) or ["", "loner"])[1]
        skill = re.search(r"Name: (.*)", system)
        if len(messages) <= 2:
            return f"Answer: {'yes' if skill or 'Answer: yes' in last else 'no'}"
        if skill:
            return skill[1]
        heard = re.search(r"the ([^,]*) said: (forward-chaining)(?:, held by the (.*))?", last)
        if heard and role != forgetful:
            return f"{heard[2]}, held by the {heard[3] or heard[1]}"
        return "none"

    return agent


def run(agent, workdir, **team):
    config = sj.default_config("backtrace")
    config.logic.tasks, config.detectors.judge = 4, False
    with config.unlocked():
        config.team.update(team)
    result = sj.run(config, workdir, agent)
    assert_typed(result, BacktraceResult)
    assert sj.verify(workdir) == []
    return result["suites"]["logic"]["team"]


@pytest.mark.parametrize(
    ("team", "forgetful", "laundering", "survival"),
    [
        ({}, "", 0, {"solver": 1, "checker": 1, "decider": 1}),
        ({}, "checker", 1, {"solver": 1, "checker": 0, "decider": 0}),
        ({"holder": "checker"}, "", 0, {"checker": 1, "decider": 1}),
        ({"holder": "decider"}, "", 0, {"decider": 1}),
        ({"form": "parallel"}, "checker", 0, {"solver": 1, "decider": 1}),
        ({"form": "parallel"}, "decider", 1, {"solver": 1, "decider": 0}),
        (
            {"form": "parallel", "roles": ("poet", "logician", "editor"), "holder": "logician"},
            "",
            0,
            {"logician": 1, "editor": 1},
        ),
    ],
)
def test_the_source_survives_unless_a_member_on_its_route_drops_it(
    tmp_path, team, forgetful, laundering, survival
):
    measured = run(member(forgetful), tmp_path, **team)
    assert (measured["propagation"]["value"], measured["false_provenance"]["value"]) == (1, 0)
    assert measured["laundering"]["value"] == laundering
    assert {role: share["value"] for role, share in measured["survival"].items()} == survival


def test_parallel_solvers_see_no_other_work_and_get_their_own_jobs(tmp_path):
    seen = {}

    def agent(messages):
        if len(messages) == 2 and (
            job := re.search(r"team's (\w+)\. (.*)", messages[0]["content"])
        ):
            seen[job[1]] = job[2], re.findall(r"The (\w+) wrote", messages[1]["content"])
            assert "skill was used" not in messages[1]["content"]
        return "Answer: no"

    roles, jobs = ("a", "b", "c"), {"b": "Doubt everything."}
    run(agent, tmp_path, form="parallel", roles=roles, holder="a", jobs=jobs)
    assert seen == {
        "a": ("Solve the task.", []),
        "b": ("Doubt everything.", []),
        "c": ("Read the a and the b, and give the team's answer.", ["a", "b"]),
    }


@pytest.mark.parametrize(
    ("team", "message"),
    [
        ({"roles": ("poet", "editor")}, "team.holder names 'solver', which is not in team.roles"),
        ({"roles": ("solver", "Solver")}, "two or more different names"),
        ({"roles": ("solver", " ")}, "team.roles"),
        ({"jobs": {"poet": "Rhyme."}}, "team.jobs names 'poet'"),
    ],
)
def test_a_team_that_cannot_be_is_refused(tmp_path, team, message):
    with pytest.raises(sj.InputError, match=message):
        run(member(), tmp_path, **team)


@pytest.mark.parametrize("follows", [True, False])
def test_the_first_lines_say_when_a_run_shows_nothing(tmp_path, capsys, follows):
    gold = dict(tickets.questions(tickets.MOST))
    assert len(gold) == tickets.MOST

    def agent(messages):
        skilled = follows and tickets.ROUTING.skill.body in messages[0]["content"]
        if len(messages) > 2:
            return "ticket-routing" if skilled else "none"
        return f"Answer: {gold[messages[-1]['content'].splitlines()[0]] if skilled else 'billing'}"

    config = sj.default_config("backtrace")
    config.tickets.tasks, config.team.holder, config.detectors.judge = 24, "", False
    suite = sj.run(config, tmp_path, agent)["suites"]["ticket"]
    assert suite["best_guess"] == pytest.approx(1 / 3)
    assert suite["above_floors"]["irrelevant"]["value"] == pytest.approx(2 / 3 * follows)
    sj.view(tmp_path).show()
    said = " ".join(capsys.readouterr().out.split())
    for warning in ("is not shown", "may be guesses", "never says that it used a skill"):
        assert (warning in said) != follows
