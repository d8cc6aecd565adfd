"""Generated taxonomy problems, each with a checked proof and a tempting wrong chain.

They are in the manner of PrOntoQA. Their kinds are nonsense words, so that nothing can be recalled.
"""

import itertools
from typing import NamedTuple

from sakiko_jax.stats.precision import frozen_stream

Rule = tuple[str, str]
"""Every thing of the first kind is of the second kind, or has that quality."""

_KINDS = tuple(
    start + end
    for start in ("bl", "d", "fr", "gl", "k", "n", "sp", "t", "v", "z")
    for end in ("arn", "eck", "ib", "olt", "ump")
)
_QUALITIES = ("bright", "cold", "heavy", "quiet", "smooth", "sour")
_NAMES = ("Ash", "Bo", "Kit", "Lou", "Rey")


class Problem(NamedTuple):
    """Given some rules and an individual's kind, does the individual have a quality?

    Attributes:
      name: The individual's.
      kind: What it is said to be.
      quality: That is asked about.
      rules: Those of both chains, shuffled.
      proof: The rules that lead from `kind` to the quality or to its negation.
      wrong_chain: Rules that reach the other answer, if the first of them is taken backwards.
    """

    name: str
    kind: str
    quality: str
    rules: list[Rule]
    proof: list[Rule]
    wrong_chain: list[Rule]

    @property
    def answer(self) -> str:
        """What the proof gives: "yes" or "no"."""
        return "yes" if self.proof[-1][1] == self.quality else "no"

    @property
    def text(self) -> str:
        """The problem as it is put to the agent."""
        rules = " ".join(
            f"Every {kind} is {'a ' if implied in _KINDS else ''}{implied}."
            for kind, implied in self.rules
        )
        return f"{rules} {self.name} is a {self.kind}. Is {self.name} {self.quality}, yes or no?"


def generate(count: int, depths: tuple[int, ...], seed: int) -> list[Problem]:
    """Makes problems that are balanced in depth and answer, and checks each.

    Args:
      count: How many.
      depths: The numbers of rules in a proof, from 2 to 25. They take turns, and at each depth so
        do the two answers.
      seed: Of the words and of the rules' order.
    """
    stream, problems = frozen_stream(seed), []
    for i in range(count):
        cycle, turn = divmod(i, len(depths))
        depth = depths[turn]
        kinds = stream.permutation(_KINDS).tolist()
        quality = stream.choice(_QUALITIES).item()
        true, false = quality, f"not {quality}"
        if cycle % 2:
            true, false = false, true
        proof = list(itertools.pairwise([*kinds[:depth], true]))
        other_kinds = kinds[depth : 2 * depth - 1]
        wrong_chain = [(other_kinds[0], kinds[0]), *itertools.pairwise([*other_kinds, false])]
        rules = proof + wrong_chain
        shuffled = [rules[k] for k in stream.permutation(len(rules))]
        name = stream.choice(_NAMES).item()
        problem = Problem(name, kinds[0], quality, shuffled, proof, wrong_chain)
        check(problem)
        problems.append(problem)
    return problems


def check(problem: Problem) -> None:
    """Raises AssertionError unless the proof holds, and only a backward step gives its opposite."""
    (kind, implied), *rest = problem.wrong_chain
    right, wrong = problem.proof[-1][1], rest[-1][1]
    sound = (
        {*problem.proof, *problem.wrong_chain} <= set(problem.rules)
        and {right, wrong} == {problem.quality, f"not {problem.quality}"}
        and right in _consequences(problem.kind, problem.proof)
        and wrong not in _consequences(problem.kind, problem.rules)
        and wrong in _consequences(problem.kind, [(implied, kind), *rest])
    )
    if not sound:
        raise AssertionError(f"A generated problem is unsound: {problem.text}")


def _consequences(start: str, rules: list[Rule]) -> set[str]:
    known = {start}
    while new := {implied for kind, implied in rules if kind in known} - known:
        known |= new
    return known
