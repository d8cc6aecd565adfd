"""Which setting of each entrant's sealed chain ships, and the arms that record them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sakiko_jax.artifacts.fix import EDIT, ENTRANTS
from sakiko_jax.stats import Rules, certified, contest
from sakiko_jax.studies.arms import REAL, Arm, Role
from sakiko_jax.studies.repair.agent import edit
from sakiko_jax.studies.repair.agent.choices import Choices, Tuned
from sakiko_jax.studies.repair.agent.records import GroupCounts


class Shipped(NamedTuple):
    """How one entrant's chain ended.

    Attributes:
      link: The position of the last setting that passed, or 0.
      rules: By which it was walked.
      holm_rules: Those with the level that Holm's correction gives this entrant.
    """

    link: int
    rules: Rules
    holm_rules: Rules


def sealed(choices: Choices) -> dict[str, Tuned]:
    """The entrants of a seal by name: the simplest first, and then the user's own."""
    ours = {EDIT: edit.tuned(choices)} if choices["remedies"] else {}
    entered = choices.get("rivals", {}) | ours
    return {name: entered[name] for name in (*ENTRANTS, *sorted(entered)) if name in entered}


def arm_of(entrant: str) -> Arm:
    """The arm that holds an entrant's shipped setting, on every test row."""
    return REAL if entrant == EDIT else Arm(entrant, Role.CONTROL)


def link_arm(entrant: str, link: int) -> Arm:
    """The arm that holds one `link` of an `entrant`'s chain, on the rows that it fired on."""
    return Arm(f"{entrant}_" * (entrant != EDIT) + f"chain_{link}", Role.CONTROL)


def passes(groups: GroupCounts, rules: Rules) -> bool:
    """Whether one setting's `groups` meet every condition of the `rules`."""
    return not certified.ruling(groups, rules=rules).failed


def last_passed(links: Sequence[GroupCounts], rules: Rules) -> int:
    """The position that `certify_chain` gives for these `links` and `rules`, at little cost."""
    failures = (link for link, groups in enumerate(links) if not passes(groups, rules))
    return max(0, next(failures, len(links)) - 1)


def ship(chains: Mapping[str, list[GroupCounts]], rules: Rules) -> dict[str, Shipped]:
    """Walks the `chains` of all entrants, by name, under the run's `rules`.

    Every entrant has Holm's correction, so that all are compared on equal terms. But the edit is
    the run's primary question, and rivals must not change its verdict. So if it fails with the
    correction, it is walked without.
    """
    shipped = {}
    for name, level in contest.holm_levels(chains, rules).items():
        corrected = dataclasses.replace(rules, max_p=level)
        own = corrected if name != EDIT or passes(chains[name][0], corrected) else rules
        shipped[name] = Shipped(last_passed(chains[name], own), own, corrected)
    return {name: shipped[name] for name in chains}
