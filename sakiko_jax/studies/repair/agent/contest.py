"""Judges the contest from a folder's stored tables: each entrant, each pair, and the choice."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from sakiko_jax.artifacts.fix import EDIT, ENTRANTS, FORCE
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.stats import Rules, certified
from sakiko_jax.stats import contest as statistics
from sakiko_jax.stats.licence import null_p_value
from sakiko_jax.studies.arms import REAL
from sakiko_jax.studies.repair.agent import chains, nulls, quality, records, tuning
from sakiko_jax.studies.repair.agent.choices import Choices
from sakiko_jax.studies.repair.agent.contest_result import (
    Claim,
    Contest,
    ContestFields,
    EntrantOnTest,
    Null,
    Pair,
    Replies,
    SideEffects,
)
from sakiko_jax.studies.repair.rows import units
from sakiko_jax.studies.repair.verdicts.binding import is_second_look
from sakiko_jax.studies.repair.verdicts.result import counts_fields
from sakiko_jax.studies.repair.verdicts.terms import rules_of


class Walk(NamedTuple):
    """Every entrant's chain, walked again from the records.

    Attributes:
      real: The real arm's entries, indexed by id.
      logs: By entrant, those entries with the predictions of the setting that ships.
      ends: How each chain ended.
      problems: Where the records hold another setting than that, in words.
    """

    real: pd.DataFrame
    logs: dict[str, pd.DataFrame]
    ends: dict[str, chains.Shipped]
    problems: list[str]


def walk(log: pd.DataFrame, choices: Choices, rules: Rules) -> Walk:
    """Finds the setting that each entrant ships.

    Args:
      log: A run's records.
      choices: Of its seal.
      rules: Its thresholds.
    """
    real = log[log["arm"] == REAL.name].set_index("id", drop=False)
    links = {
        name: [
            records.on_all_rows(log, chains.link_arm(name, link), real)
            for link in range(len(tuned["chain"]))
        ]
        for name, tuned in chains.sealed(choices).items()
    }
    ends = chains.ship({name: [*map(records.count_log, links[name])] for name in links}, rules)
    logs, problems = {name: links[name][end.link] for name, end in ends.items()}, []
    for name, shipped in logs.items():
        arm, columns = chains.arm_of(name), ["prediction", "fired"]
        if not shipped[columns].equals(records.on_all_rows(log, arm, real)[columns]):
            problems.append(f"the arm {arm.name} is not the setting that its chain ships")
    return Walk(real, logs, ends, problems)


def judge(
    folder: RunFolder, choices: Choices, walked: Walk, zero_arm: bool | None, integrity: bool
) -> ContestFields:
    """Certifies every entrant, compares them in pairs, and recommends one.

    Args:
      folder: Whose test is finished.
      choices: Of its seal.
      walked: Its chains.
      zero_arm: Whether that check passed; None if there was none. A failure voids every entrant.
      integrity: Whether the records are complete and consistent.
    """
    rules, stored = rules_of(folder.plan()["config"]), _Stored.of(folder, walked.real)
    right = {name: log["prediction"] == log["gold"] for name, log in walked.logs.items()}
    comparisons = {
        (first, second): statistics.compare(right[first], right[second], stored.groups)
        for first, second in itertools.permutations(right, 2)
    }
    entrants: dict[str, EntrantOnTest] = {}
    for name, tuned in chains.sealed(choices).items():
        log, end = walked.logs[name], walked.ends[name]
        groups, setting = records.count_log(log), tuning.chain_of(tuned)[end.link]
        certificate = certified.certify(
            groups,
            zero_arm=zero_arm,
            integrity=integrity,
            exploratory=is_second_look(folder),
            rules=end.rules,
        )
        entrants[name] = {
            "verdict": certificate.verdict,
            "passes_holm": chains.passes(groups, end.holm_rules),
            "passes_alone": chains.passes(groups, rules),
            "certified": certificate.to_json(),
            "threshold": setting.threshold,
            "value": setting.value,
            "settings_tried": len(tuned["settings"]),
            "fired": int(log["fired"].sum()),
            "counts": counts_fields(records.total(groups)),
            "beaten_by": [],
            "replies": stored.replies_of(name, right[name]),
            "side_effects": stored.side_effects_of(name),
        }
    level = rules.max_p / len(entrants)
    for (first, second), comparison in comparisons.items():
        if comparison.p_value <= level and _is_in_the_running(entrants[first]):
            entrants[second]["beaten_by"].append(first)
    claims = _claims(right, walked.real, stored, rules) if {EDIT, FORCE} <= {*right} else []
    pairs: list[Pair] = [
        {"first": a, "second": b, "wins": c.wins, "losses": c.losses, "p_value": c.p_value}
        for (a, b), c in comparisons.items()
    ]
    was_right = walked.real["baseline"] == walked.real["gold"]
    contest: Contest = {
        "recommended": recommend(entrants, claims),
        "winner": statistics.winner(comparisons, rules.max_p) if comparisons else None,
        "level": level,
        "entrants": entrants,
        "unedited": stored.replies_of(quality.UNEDITED, was_right),
        "pairs": pairs,
        "claims": claims,
        "nulls": _nulls(folder, choices, walked.real, stored) if EDIT in entrants else {},
    }
    return {
        "rivals": {
            name: {"verdict": e["verdict"], "fixed": c["fixed"], "broken": c["broken"]}
            for name, e in entrants.items()
            if name != EDIT and (c := e["counts"])
        },
        "contest": contest,
    }


def recommend(entrants: Mapping[str, EntrantOnTest], claims: list[Claim]) -> str | None:
    """The simplest of the `entrants` that is admitted and not beaten.

    Forcing is beaten too if the edit is not, and of the edit's `claims` against it one is upheld
    and none reversed. An edit that is admitted only without Holm's correction comes last. The
    user's own entrants have no export, so none is recommended, and none counts as beating another.
    """
    shippable = (name for name in ENTRANTS if name in entrants)
    admitted = [name for name in shippable if entrants[name]["verdict"] == "ADMIT"]
    running = [name for name in admitted if _is_in_the_running(entrants[name])]
    unbeaten = [name for name in running if {*entrants[name]["beaten_by"]}.isdisjoint(ENTRANTS)]
    is_better = any(c["upheld"] for c in claims) and not any(c["reversed"] for c in claims)
    if EDIT in unbeaten and is_better:
        unbeaten = [name for name in unbeaten if name != FORCE]
    return next(iter(unbeaten or running or admitted), None)


def _is_in_the_running(entrant: EntrantOnTest) -> bool:
    return entrant["verdict"] == "ADMIT" and entrant["passes_holm"]


class _Stored(NamedTuple):
    """A test's tables. `groups` and `unseen` are in the order of the real arm's rows."""

    replies: pd.DataFrame
    likelihoods: pd.DataFrame | None
    side_effects: pd.DataFrame | None
    groups: np.ndarray
    unseen: pd.Series

    @classmethod
    def of(cls, folder: RunFolder, real: pd.DataFrame) -> "_Stored":
        rows = folder.rows()
        unseen = rows[rows["split"] == "test"].set_index("id")["unseen"].reindex(real.index)
        tables = map(folder.table, ("replies", "likelihoods", "side_effects"))
        return cls._make([*tables, pd.factorize(units(real))[0], unseen.astype(bool)])

    def good(self, name: str) -> pd.Series:
        written = self.replies[self.replies["entrant"] == name].set_index("id")
        return written["good"].reindex(self.unseen.index).astype(bool)

    def replies_of(self, name: str, right: pd.Series) -> Replies:
        def likelihood(column: str) -> float | None:
            if (scored := self.likelihoods) is None:
                return None
            mean = float(scored[column][scored["entrant"] == name].astype(float).mean())
            return None if np.isnan(mean) else mean

        written = self.replies[self.replies["entrant"] == name]
        checks = {c: written[c].dropna() for c in ("good", *quality.CHECKS, *quality.FAULTS)}
        return {
            "accuracy": float(right.mean()),
            "quality": {c: {"passed": int(x.sum()), "of": len(x)} for c, x in checks.items()},
            "gold_likelihood": likelihood("gold"),
            "own_likelihood": likelihood("own"),
            "prompt_tokens": float(written["prompt_tokens"].mean()),
            "reply_tokens": float(written["reply_tokens"].mean()),
        }

    def side_effects_of(self, name: str) -> list[SideEffects]:
        if (table := self.side_effects) is None:
            return []
        return [
            {
                "source": str(source),
                "rows": len(rows),
                "fired": int(rows["fired"].sum()),
                "changed": int((rows["reply"] != rows["baseline_reply"]).sum()),
                "calls_added": int((rows["called_after"] & ~rows["called_before"]).sum()),
                "calls_dropped": int((rows["called_before"] & ~rows["called_after"]).sum()),
            }
            for source, rows in table[table["entrant"] == name].groupby("source")
        ]


def _claims(
    right: Mapping[str, pd.Series], real: pd.DataFrame, stored: _Stored, rules: Rules
) -> list[Claim]:
    """Forcing reaches the action wherever the gate fires, so these are what an edit can add."""
    decisions, replies = (right[EDIT], right[FORCE]), (stored.good(EDIT), stored.good(FORCE))
    evidence = {
        "fewer_breaks": (real["baseline"] == real["gold"], decisions),
        "better_replies": (right[EDIT] & right[FORCE], replies),
        "better_transfer": (stored.unseen, decisions),
    }
    claims: list[Claim] = []
    for name, (rows, (ours, theirs)) in evidence.items():
        forwards = statistics.compare(ours & rows, theirs & rows, stored.groups)
        backwards = statistics.compare(theirs & rows, ours & rows, stored.groups)
        claim: Claim = {
            "name": name,
            "rows": int(rows.sum()),
            "wins": forwards.wins,
            "losses": forwards.losses,
            "p_value": forwards.p_value,
            "reverse_p_value": backwards.p_value,
            "upheld": forwards.p_value <= rules.max_p / len(evidence),
            "reversed": backwards.p_value <= rules.max_p / len(evidence),
        }
        claims.append(claim)
    return claims


def _nulls(
    folder: RunFolder, choices: Choices, real: pd.DataFrame, stored: _Stored
) -> dict[str, Null]:
    def net_gain(log: pd.DataFrame) -> int:
        return int(
            (log["prediction"] == log["gold"]).sum() - (log["baseline"] == log["gold"]).sum()
        )

    by_kind: dict[str, Null] = {}
    for kind, arms in nulls.arms(folder.plan()["config"]).items():
        if not arms:
            continue
        log, has_fix = folder.records(), [choices["nulls"][a.name]["remedies"] for a in arms]
        gains = [net_gain(records.on_all_rows(log, arm, real)) for arm in arms]
        names = [a.name if fix else quality.UNEDITED for a, fix in zip(arms, has_fix, strict=True)]
        by_kind[kind] = {
            "stopped": names.count(quality.UNEDITED),
            "net_gains": gains,
            "good_replies": [int(stored.good(name).sum()) for name in names],
            "p_value": null_p_value(net_gain(real), gains),
        }
    return by_kind
