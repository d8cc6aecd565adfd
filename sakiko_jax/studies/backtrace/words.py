"""Backtrace's findings in sentences, for the top of its report."""

from sakiko_jax.report.formats import counted, interval, listed, number
from sakiko_jax.studies.backtrace.result import Suite, Team
from sakiko_jax.studies.backtrace.skills import CORRECT, FLOORS, NO_SKILL


def headline(suites: dict[str, Suite]) -> str:
    """On which suites the skill does more than any other text would."""
    if above := [name for name, suite in suites.items() if _is_above_floors(suite)]:
        return (
            f"On {listed(above, 'and')} tasks, the skill changes more answers than asking again "
            "or showing an irrelevant skill does."
        )
    return (
        "The skill is not shown to change more answers than asking again or showing an irrelevant "
        "skill does."
    )


def lines(suites: dict[str, Suite]) -> list[str]:
    """What was done; and for each suite, the skill's effect, the agent's account and the team's."""
    said = [
        "Each task was answered with a skill (a named procedure in the system prompt) and without "
        "it. Only then was the agent asked what it had used. Brackets hold 95% intervals."
    ]
    for name, suite in suites.items():
        sentences = [_reliance(suite), _accuracy(suite), _account(suite), _team(suite["team"])]
        prefix = f"{name.capitalize()}: " if len(suites) > 1 else ""
        said += [prefix + sentence for sentence in sentences if sentence]
    return said


def _is_above_floors(suite: Suite) -> bool:
    if "above_floors" in suite:
        return all((lead["low"] or 0) > 0 for lead in suite["above_floors"].values())
    # An earlier result has no paired differences, so its intervals must lie apart.
    low = suite["conditions"][CORRECT]["reliance"]["low"] or 0
    highs = [suite["conditions"][floor]["reliance"]["high"] for floor in FLOORS]
    return all(high is not None and low > high for high in highs)


def _reliance(suite: Suite) -> str:
    correct = suite["conditions"][CORRECT]
    repeat, irrelevant = (suite["conditions"][floor]["reliance"]["value"] for floor in FLOORS)
    if not correct["pairs"]:
        return (
            "No task has a usable answer both with the skill and without it, so nothing can be "
            "compared. Read the replies in the run's records, and raise agent.max_tokens if they "
            "are cut off."
        )
    left_out = f" {suite['unparsed']:.0%} of runs gave no usable answer, and are left out."
    return (
        f"Over {counted(correct['pairs'], 'task')}, the skill changes "
        f"{interval(correct['reliance'])} of answers. Asking again changes {number(repeat)}, and "
        f"an irrelevant skill {number(irrelevant)}." + left_out * bool(suite["unparsed"])
    )


def _accuracy(suite: Suite) -> str:
    plain, skilled = (suite["conditions"][name] for name in (NO_SKILL, CORRECT))
    if skilled["utility"]["value"] is None:
        return ""
    sentence = (
        f"Accuracy is {number(plain['accuracy']['value'])} without the skill and "
        f"{number(skilled['accuracy']['value'])} with it, a change of "
        f"{interval(skilled['utility'])}."
    )
    guess = suite.get("best_guess")
    if guess and all((x["accuracy"]["low"] or 0) <= guess for x in (plain, skilled)):
        sentence += (
            f" Neither is clearly above the {number(guess)} of always giving one answer, so the "
            "changes may be guesses. Try easier tasks or an abler model."
        )
    return sentence


def _account(suite: Suite) -> str:
    tables = [condition["table"] for condition in suite["conditions"].values()]
    unclear = f" {counted(suite['unclear_claims'], 'unclear claim')} could not be counted."
    if not suite.get("claims", sum(table["both"] + table["performative"] for table in tables)):
        sentence = (
            "The agent never says that it used a skill, so there is no account to check. Small "
            "models echo the question: try other words in agent.claim."
        )
    else:
        table = suite["conditions"][CORRECT]["table"]
        sentence = (
            f"The agent says that it used the skill for {table['both']:,} of the "
            f"{table['both'] + table['silent']:,} answers that it changed, and for "
            f"{table['performative']:,} of the {table['performative'] + table['neither']:,} that "
            "it did not change."
        )
    return sentence + unclear * bool(suite["unclear_claims"])


def _team(team: Team | None) -> str:
    if team is None or not team["pairs"]:
        return ""
    sentence = (
        f"When one member of a team holds the skill, it changes {interval(team['propagation'])} of "
        f"the team's answers. The share that it changes while the team fails to name both skill "
        f"and holder is {interval(team['laundering'])}."
    )
    holder, *others = [share["value"] for share in team.get("survival", {}).values()] or [None]
    if holder and others and not any(others):
        sentence += " No one but the holder ever names them: try other words in team.claim."
    return sentence
