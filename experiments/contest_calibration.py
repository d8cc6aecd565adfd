"""False winners, power and false ADMITs of a contest between fixes, on simulated tests.

python -m experiments.contest_calibration

It prints one JSON line for each question, layout of rows and size. docs/certified.md has the
results.
"""

import dataclasses
import itertools
import json
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from jaxtyping import Bool, Float, Int

from experiments.certified_calibration import (
    BOUNDARIES,
    CAUTIOUS,
    DIALOGUES,
    GOOD_EDITS,
    LONG_BREAK,
    RARE_LONG_BREAK,
    ROWS,
    SIZES,
    Layout,
    Truth,
    sample,
)
from sakiko_jax.stats import Rules, certified, contest, gaffke

TESTS = 1000
RULES = Rules()
ACCURACY, BETTER = 0.8, 0.85
LAYOUTS = {"rows": ROWS, "dialogues": DIALOGUES}
UNEVEN = {"long dialogues": LONG_BREAK, "rare long dialogues": RARE_LONG_BREAK}
CORRELATIONS = (0.0, 0.8)  # Between two entrants' latent difficulties of one row.

HARMFUL, GOOD = BOUNDARIES["harm"], GOOD_EDITS["perfect router"]
FIELDS = {
    "four harmful": [[HARMFUL]] * 4,
    "four chains that end in harm": [[CAUTIOUS, HARMFUL]] * 4,
    "two good, and two such chains": [[GOOD]] * 2 + [[CAUTIOUS, HARMFUL]] * 2,
}


def dialogues_of_rows(
    layout: Layout, rows: int, stream: np.random.Generator
) -> Int[np.ndarray, " rows"]:
    """Each row's dialogue, for about `rows` rows."""
    if not layout.lengths:
        return np.arange(rows)
    dialogues = round(rows / np.dot(layout.lengths, layout.chances))
    lengths = stream.choice(layout.lengths, dialogues, p=layout.chances)
    return np.repeat(np.arange(dialogues), lengths)


def difficulties(
    entrants: int,
    groups: Int[np.ndarray, " rows"],
    correlation: float,
    stream: np.random.Generator,
) -> Float[np.ndarray, "entrants rows"]:
    """Standard normals. An entrant is right on a row whose difficulty is under its `cutoff`.

    Half of the variance belongs to the dialogue, both in the part that all entrants share and in
    each one's own.
    """
    of_dialogue = stream.normal(size=(entrants + 1, groups[-1] + 1))[:, groups]
    draws = (of_dialogue + stream.normal(size=of_dialogue.shape)) / np.sqrt(2)
    return np.sqrt(correlation) * draws[0] + np.sqrt(1 - correlation) * draws[1:]


def cutoff(accuracy: float) -> float:
    return NormalDist().inv_cdf(accuracy)


def winners(
    right: Bool[np.ndarray, "entrants rows"], groups: Int[np.ndarray, " rows"]
) -> dict[int, str | None]:
    """The winner among the first two entrants, among the first three, and so on."""
    totals = right.sum(axis=1)
    # `winner` passes over an entrant that is not ahead, so only a leader's tests need be run.
    not_ahead = contest.Comparison(0, 0, 1.0)
    comparisons: dict[tuple[str, str], contest.Comparison] = {}
    named = {}
    for entrants in range(2, len(right) + 1):
        leader = np.argmax(totals[:entrants])
        for i, j in itertools.permutations(range(entrants), 2):
            pair = str(i), str(j)
            if i == leader and pair not in comparisons:
                comparisons[pair] = contest.compare(right[i], right[j], groups)
        pairs = itertools.permutations(map(str, range(entrants)), 2)
        table = {pair: comparisons.get(pair, not_ahead) for pair in pairs}
        named[entrants] = contest.winner(table, RULES.max_p)
    return named


def wins(
    first_accuracy: float, layout: Layout, correlation: float, rows: int, tests: int
) -> dict[int, float]:
    """How often 2, 3 and 4 entrants give a winner: any if all are equal, and else the first."""
    stream = np.random.default_rng([rows, len(layout.lengths), round(100 * correlation)])
    cutoffs = np.array([cutoff(accuracy) for accuracy in (first_accuracy, *[ACCURACY] * 3)])
    counted = ("0", "1", "2", "3") if first_accuracy == ACCURACY else ("0",)
    counts = dict.fromkeys((2, 3, 4), 0)
    for _ in range(tests):
        groups = dialogues_of_rows(layout, rows, stream)
        right = difficulties(4, groups, correlation, stream) < cutoffs[:, None]
        for entrants, name in winners(right, groups).items():
            counts[entrants] += name in counted
    return {entrants: count / tests for entrants, count in counts.items()}


def uneven_wins(layout: Layout, rows: int, tests: int) -> dict[str, float]:
    """How often two entrants that are equal by row give a winner, with the guard and without it.

    One is right on 85% of the rows of short dialogues, and pays for that in the long ones.
    """
    stream = np.random.default_rng([rows, *layout.lengths])
    short_rows, long_rows = np.multiply(layout.lengths, layout.chances)
    on_long = cutoff(ACCURACY - (BETTER - ACCURACY) * short_rows / long_rows)
    guarded = unguarded = 0
    for _ in range(tests):
        groups = dialogues_of_rows(layout, rows, stream)
        is_long = np.bincount(groups)[groups] == layout.lengths[-1]
        first, second = difficulties(2, groups, CORRELATIONS[-1], stream)
        right = np.stack(
            [first < np.where(is_long, on_long, cutoff(BETTER)), second < cutoff(ACCURACY)]
        )
        guarded += winners(right, groups)[2] is not None
        discordant = right[0] != right[1]
        losses, trials = (np.bincount(groups, mask) for mask in (discordant & right[1], discordant))
        shares = gaffke.Shares.of_groups(losses, trials)
        ahead = shares if (shares.mean or 0) < 0.5 else shares.complement()
        unguarded += gaffke.p_value(ahead, 0.5) <= RULES.max_p / 2
    return {"guarded": guarded / tests, "unguarded": unguarded / tests}


def false_admits(field: Sequence[Sequence[Truth]], layout: Layout, rows: int, tests: int) -> float:
    """How often any entrant ships a harmful setting. Each setting has its own luck."""
    stream = np.random.default_rng([rows, len(layout.lengths)])
    harmful = [str(i) for i, chain in enumerate(field) if chain[-1] == HARMFUL]
    admits = 0
    for _ in range(tests):
        chains = {
            str(i): [sample(truth, layout, rows, stream) for truth in chain]
            for i, chain in enumerate(field)
        }
        # No level is over `max_p`, so most tests are settled without computing the levels.
        if hopeful := [name for name in harmful if _passes(chains[name], RULES.max_p)]:
            levels = contest.holm_levels(chains, RULES)
            admits += any(_passes(chains[name], levels[name]) for name in hopeful)
    return admits / tests


def _passes(chain: Sequence[certified.Groups], level: float) -> bool:
    rules = dataclasses.replace(RULES, max_p=level)
    return not any(certified.ruling(groups, rules=rules).failed for groups in reversed(chain))


def main() -> None:
    """Prints the false winners, the power, and the false ADMITs."""

    def show(question: str, layout: str, rows: int, **figures: object) -> None:
        line = {"question": question, "layout": layout, "rows": rows} | figures
        print(json.dumps(line), flush=True)

    for question, accuracy, tests in (("equal", ACCURACY, TESTS), ("better", BETTER, TESTS // 5)):
        for name, correlation, rows in itertools.product(LAYOUTS, CORRELATIONS, SIZES):
            rates = wins(accuracy, LAYOUTS[name], correlation, rows, tests)
            show(question, name, rows, correlation=correlation, by_entrants=rates)
    for name, rows in itertools.product(UNEVEN, SIZES):
        show("equal by row", name, rows, **uneven_wins(UNEVEN[name], rows, TESTS))
    for field, name, rows in itertools.product(FIELDS, LAYOUTS, SIZES):
        rate = false_admits(FIELDS[field], LAYOUTS[name], rows, TESTS)
        show(field, name, rows, false_admits=rate)


if __name__ == "__main__":
    main()
