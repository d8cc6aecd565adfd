"""Simulated tests with a known truth, and the false ADMITs of a sealed chain of settings on them.

python experiments/certified_calibration.py

It prints one JSON line for each truth, layout of rows and size. docs/certified.md has the results.
"""

import dataclasses
import json
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from sakiko_jax.stats import Counts, certified

SIZES = (300, 1000, 3000)
TESTS = 1000


@dataclasses.dataclass(frozen=True)
class Layout:
    """How rows fall into dialogues.

    Attributes:
      lengths: The lengths that a dialogue may have; empty for independent rows.
      chances: Of each length.
      correlation: Between the outcomes of two rows in one dialogue.
      only_longest_break: All harm falls on the longest dialogues, at the same rate by row.
    """

    lengths: tuple[int, ...] = ()
    chances: tuple[float, ...] = ()
    correlation: float = 0.5
    only_longest_break: bool = False


@dataclasses.dataclass(frozen=True)
class Truth:
    """An edit's true rates. Rows that are neither moved errors nor correct are errors that stay.

    Attributes:
      moved: The share of all rows that are errors and move.
      sideways: The share of those that go to another wrong action.
      correct: The share of all rows that the baseline gets right.
      harm: The share of those that break.
      tied_to_fixes: In a dialogue, breaks take the place of fixes, so that their mean share of the
        changes is the same by dialogue as by row.
    """

    moved: float = 0.2
    sideways: float = 0.1
    correct: float = 0.6
    harm: float = 0.0
    tied_to_fixes: bool = False

    def reaching(self, share: float) -> "Truth":
        """A setting that moves fewer errors, and is on the same boundary."""
        harm = self.harm * share if self.tied_to_fixes else self.harm
        return dataclasses.replace(self, moved=self.moved * share, harm=harm)


ROWS = Layout()
DIALOGUES = Layout(tuple(range(1, 10)), (1 / 9,) * 9)
LONG_BREAK = Layout((3, 23), (0.9, 0.1), only_longest_break=True)
RARE_LONG_BREAK = Layout((4, 54), (0.98, 0.02), only_longest_break=True)

BOUNDARIES = {
    "direction": Truth(sideways=0.5),
    "worth": Truth(moved=0.032, sideways=0.0, correct=0.8, harm=0.02, tied_to_fixes=True),
    "harm": Truth(harm=0.05),
}
GOOD_EDITS = {"good edit": Truth(harm=0.01), "perfect router": Truth()}
CAUTIOUS = Truth(moved=0.06, sideways=0.05)


def sample(
    truth: Truth, layout: Layout, rows: int, stream: np.random.Generator
) -> certified.Groups:
    """Simulates one test.

    Args:
      truth: The edit's rates.
      layout: How rows fall into dialogues.
      rows: About how many there are.
      stream: Of random numbers.

    Returns:
      Its counts, as `certify` takes them.
    """
    if not layout.lengths:
        outcomes = stream.multinomial(rows, _chances(truth, layout, np.ones(1, int), stream)[0])
        return Counts(*_counts(outcomes).tolist())
    dialogues = round(rows / np.dot(layout.lengths, layout.chances))
    lengths = stream.choice(layout.lengths, dialogues, p=layout.chances)
    return _counts(stream.multinomial(lengths, _chances(truth, layout, lengths, stream)))


def _chances(
    truth: Truth, layout: Layout, lengths: Int[np.ndarray, " groups"], stream: np.random.Generator
) -> Float[np.ndarray, "groups 5"]:
    """Of a row being arrived, other wrong, broken, still correct or retained, in each dialogue."""

    def varied(mean: float) -> Float[np.ndarray, " groups"]:
        if not (layout.lengths and mean):
            return np.full(len(lengths), mean)
        weight = 1 / layout.correlation - 1
        return stream.beta(mean * weight, (1 - mean) * weight, len(lengths))

    other_wrong = truth.moved * varied(truth.sideways)
    arrived, broken = truth.moved - other_wrong, truth.correct * varied(truth.harm)
    if truth.tied_to_fixes:
        changes = truth.moved + truth.correct * truth.harm
        broken = changes * varied(truth.correct * truth.harm / changes)
        arrived = changes - broken
    if layout.only_longest_break:
        rows = np.multiply(layout.lengths, layout.chances)
        longest = lengths == layout.lengths[-1]
        broken = truth.correct * varied(truth.harm * rows.sum() / rows[-1]) * longest
    retained = 1 - arrived - other_wrong - truth.correct
    return np.stack([arrived, other_wrong, broken, truth.correct - broken, retained], axis=1)


def _counts(outcomes: Int[np.ndarray, "... 5"]) -> Int[np.ndarray, "... 8"]:
    arrived, other_wrong, broken, kept, retained = outcomes.T
    errors, correct = arrived + other_wrong + retained, broken + kept
    return np.stack([errors, retained, arrived, other_wrong, correct, correct, broken, arrived], -1)


def admitted(groups: certified.Groups) -> bool:
    """Whether the certified licence admits a test with these counts."""
    return certified.ruling(groups).verdict == "ADMIT"


def shipped(dev: Sequence[certified.Groups], test: Sequence[certified.Groups]) -> int | None:
    """The setting that `certify_chain` admits, if any, without the cost of its intervals."""
    last = None
    for setting in certified.seal_chain(dev):
        if not admitted(test[setting]):
            break
        last = setting
    return last


def false_admits(truth: Truth, layout: Layout, rows: int, tests: int) -> dict[str, float]:
    """How often an edit on a boundary is admitted: alone, and through a chain.

    The chain chooses among one cautious, harmless setting and three on the boundary, on a dev set
    of the test's size. Each setting has its own luck, which gives selection most to work with.

    Args:
      truth: The edit's rates, which put one condition at its threshold.
      layout: How rows fall into dialogues.
      rows: The size of each test.
      tests: How many to simulate.

    Returns:
      The share of false ADMITs, under "alone" and "chain".
    """
    stream = np.random.default_rng([rows, len(layout.lengths)])
    settings = [CAUTIOUS, *(truth.reaching(share) for share in (0.8, 0.9, 1.0))]
    alone = chained = 0
    for _ in range(tests):
        dev, test = ([sample(s, layout, rows, stream) for s in settings] for _ in range(2))
        alone += admitted(test[-1])
        chained += shipped(dev, test) not in (None, 0)
    return {"alone": alone / tests, "chain": chained / tests}


def layouts(truth: str) -> dict[str, Layout]:
    """Those in which the `truth` of this name is simulated, by their names."""
    usual = {"rows": ROWS, "dialogues": DIALOGUES}
    uneven = {"long dialogues break": LONG_BREAK, "rare long dialogues break": RARE_LONG_BREAK}
    return usual | uneven if truth == "harm" else usual


def main() -> None:
    """Prints a chain's false ADMITs on each boundary."""
    for name, truth in BOUNDARIES.items():
        for layout_name, layout in layouts(name).items():
            for rows in SIZES:
                setting = {"truth": name, "layout": layout_name, "rows": rows}
                chain = false_admits(truth, layout, rows, TESTS)["chain"]
                print(json.dumps(setting | {"chain": chain}), flush=True)


if __name__ == "__main__":
    main()
