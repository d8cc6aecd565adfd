"""Generated taxonomy problems, each with a checked proof and a tempting wrong chain."""

import itertools
from typing import NamedTuple

from sakiko_jax.stats.precision import frozen_stream

Rule = tuple[str, str]
"""Every thing of the first kind is of the second kind, or has that quality."""

_KINDS = tuple(
    map(
        "".join,
        itertools.product(
            ("bl", "d", "fr", "gl", "k", "n", "sp", "t", "v", "z"),
            ("arn", "eck", "ib", "olt", "ump"),
        ),
    )
)
_QUALITIES = ("bright", "cold", "heavy", "quiet", "smooth", "sour")
_NAMES = ("Ash", "Bo", "Kit", "Lou", "Rey")


class Problem(NamedTuple):
    name: str
    kind: str
    quality: str
    rules: list[Rule]
    proof: list[Rule]
    wrong_chain: list[Rule]  # Reaches the other answer, by taking its first rule backwards.

    @property
    def answer(self) -> str:
        return "yes" if self.proof[-1][1] == self.quality else "no"

    @property
    def text(self) -> str:
        rules = " ".join(f"Every {a} is {'a ' * (b in _KINDS)}{b}." for a, b in self.rules)
        return f"{rules} {self.name} is a {self.kind}. Is {self.name} {self.quality}, yes or no?"


def generate(count: int, depths: tuple[int, ...], seed: int) -> list[Problem]:
    """Depths take turns, and at each depth so do the answers."""
    stream, problems = frozen_stream(seed), []
    for i in range(count):
        depth, kinds = depths[i % len(depths)], stream.permutation(_KINDS).tolist()
        quality = stream.choice(_QUALITIES).item()
        true, false = (quality, f"not {quality}")[:: 1 - 2 * (i // len(depths) % 2)]
        proof = list(itertools.pairwise([*kinds[:depth], true]))
        lure = [
            (kinds[depth], kinds[0]),
            *itertools.pairwise([*kinds[depth : 2 * depth - 1], false]),
        ]
        rules = [(proof + lure)[k] for k in stream.permutation(len(proof + lure))]
        problems.append(
            Problem(stream.choice(_NAMES).item(), kinds[0], quality, rules, proof, lure)
        )
        check(problems[-1])
    return problems


def follows(start: str, rules: list[Rule]) -> set[str]:
    """Everything that forward steps reach."""
    known = {start}
    while fresh := {b for a, b in rules if a in known} - known:
        known |= fresh
    return known


def check(problem: Problem) -> None:
    start, rules, (first, *rest) = problem.kind, problem.rules, problem.wrong_chain
    proved, lured = problem.proof[-1][1], rest[-1][1]
    sound = (
        {*problem.proof, *problem.wrong_chain} <= set(rules)
        and {proved, lured} == {problem.quality, f"not {problem.quality}"}
        and proved in follows(start, problem.proof)
        and lured not in follows(start, rules)
        and lured in follows(start, [(first[1], first[0]), *rest])
    )
    if not sound:
        raise AssertionError(f"A generated problem is unsound: {problem.text}")
