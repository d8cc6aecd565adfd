"""Everything that is chosen before the test: the remedies, and the chain of settings.

Nothing here ever reads a test row.
"""

import collections
import dataclasses
import itertools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from sakiko_jax import stats
from sakiko_jax.probes import fit_logistic
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.stats import Counts, certified
from sakiko_jax.stats.precision import ratio
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.repair.agent import fitting, records
from sakiko_jax.studies.repair.agent.answers import Answers, activations_of, answer
from sakiko_jax.studies.repair.agent.fix import Fix, Outcome, Setting
from sakiko_jax.studies.repair.agent.inputs import Inputs
from sakiko_jax.studies.repair.verdicts.terms import rules_of

_WORTH_LABELLING = 20
_CONDITIONS = ("support", "router", "dose")  # In the order in which a remedy meets them.


class Seal(NamedTuple):
    choices: dict[str, Any]
    arrays: Arrays
    rows: pd.DataFrame


def develop(inputs: Inputs, checkpointed: Checkpointed) -> Seal:
    """Fits a remedy for each action with enough errors, and tries them on dev."""
    config = inputs.config
    train = answer("Replies on train", inputs.splits["train"], inputs, checkpointed)
    actions = _actions(train, inputs)
    supported = [found["action"] for found in actions if not found["failed"]]
    remedies = [fitting.fit_remedy(action, train, inputs, checkpointed) for action in supported]
    choices: dict[str, Any] = {"actions": actions, "settings": [], "chain": [], "remedies": []}
    seen, arrays = {"train": train}, {}
    if remedies:
        grid = itertools.product(sorted({*config.router.thresholds}), sorted({*config.dose.grid}))
        fix = Fix(remedies, [Setting(*pair) for pair in grid], config.router.min_miss)
        variants = fix.variants(whole=False)
        seen["dev"] = dev = answer(
            "Replies on dev", inputs.splits["dev"], inputs, checkpointed, variants
        )
        tried = [found for found in actions if found["action"] in supported]
        for index, found in enumerate(tried):
            found |= _on_dev(fix, index, dev, inputs)
        if kept := [index for index, found in enumerate(tried) if not found["failed"]]:
            choices |= _chain(fix, kept, dev, inputs)
            arrays = dataclasses.replace(fix, remedies=[remedies[i] for i in kept]).arrays()
    choices |= {
        "stopped_at": _stopped_at(choices),
        "worth_labelling": _worth_labelling(train, inputs, checkpointed),
        **_baseline_summary(list(seen.values())),
    }
    tables = [records.row_table(answers, split) for split, answers in seen.items()]
    return Seal(choices, arrays, pd.concat(tables, ignore_index=True))


def _actions(train: Answers, inputs: Inputs) -> list[dict[str, Any]]:
    """Each gold action's errors on train, the commonest first, and whether they are enough."""
    found = []
    for action in sorted(set(train.gold)):
        errors = train.errors(action)
        enough = errors.sum() >= inputs.config.support.train_errors and any(train.gold != action)
        found.append(
            {
                "action": action,
                "train_rows": int((train.gold == action).sum()),
                "train_errors": int(errors.sum()),
                "instead": dict(collections.Counter(train.before[errors]).most_common()),
                "failed": None if enough else "support",
            }
        )
    return sorted(found, key=lambda one: -one["train_errors"])


def _on_dev(fix: Fix, index: int, dev: Answers, inputs: Inputs) -> dict[str, Any]:
    """How one remedy does alone, and the first condition that it fails."""
    config, remedy = inputs.config, fix.remedies[index]
    errors = dev.errors(remedy.action)
    used = errors | (dev.gold != remedy.action)  # Firing on the other rows does no harm.
    auc = stats.roc_auc(errors[used], remedy.need.probability(dev.activations[used]))
    counts = [_total(_by_group(dev, fix.outcome(dev, s, [index]))) for s in fix.settings]
    best = max(counts, key=lambda c: c.fixed - config.licence.worth * c.broken)
    passed = (
        errors.sum() >= config.support.dev_errors,
        auc is not None and auc >= config.router.min_auc,
        best.fixed > config.licence.worth * best.broken,
    )
    norm = np.linalg.norm(remedy.vector) / np.median(np.linalg.norm(dev.activations, axis=1))
    return {
        "dev_errors": int(errors.sum()),
        "auc": auc,
        "relative_norm": float(norm),
        "best_on_dev": best._asdict(),
        "failed": next((c for c, ok in zip(_CONDITIONS, passed, strict=True) if not ok), None),
    }


def _chain(fix: Fix, kept: list[int], dev: Answers, inputs: Inputs) -> dict[str, Any]:
    groups = [_by_group(dev, fix.outcome(dev, setting, kept)) for setting in fix.settings]
    tried = [
        setting._asdict() | {"counts": _total(own)._asdict()}
        for setting, own in zip(fix.settings, groups, strict=True)
    ]
    return {
        "remedies": [fix.remedies[index].action for index in kept],
        "settings": tried,
        "chain": certified.seal_chain(groups, rules_of(inputs.config)),
    }


def _stopped_at(choices: dict[str, Any]) -> str | None:
    """With no remedy left, the condition that stopped the one that got furthest."""
    if choices["remedies"]:
        return None
    return max((found["failed"] for found in choices["actions"]), key=_CONDITIONS.index)


def _by_group(answers: Answers, outcome: Outcome) -> Int[np.ndarray, "groups 8"]:
    units = [row.decision.unit for row in answers.rows]
    return records.count_groups(units, answers.gold, answers.before, outcome.after, outcome.fired)


def _total(groups: Int[np.ndarray, "groups 8"]) -> Counts:
    return Counts(*groups.sum(axis=0).tolist())


def _baseline_summary(seen: list[Answers]) -> dict[str, Any]:
    pairs = [(row.decision, w) for a in seen for row, w in zip(a.rows, a.baseline, strict=True)]
    same = [decision.logged == written.action for decision, written in pairs if decision.logged]
    return {
        "rows_seen": len(pairs),
        "accuracy": ratio(sum(d.gold == written.action for d, written in pairs), len(pairs)),
        "logged_rows": len(same),
        "agreement": ratio(sum(same), len(same)),
    }


def _worth_labelling(
    train: Answers, inputs: Inputs, checkpointed: Checkpointed
) -> list[dict[str, Any]]:
    """The unlabelled rows that look most like train's errors, since errors are what is scarce."""
    rows, wrong = inputs.to_rank, train.gold != train.before
    chances: list[float | None] = [None] * len(rows)
    if rows and 0 < wrong.sum() < len(wrong):
        probe = fit_logistic(train.activations, wrong, inputs.config.router.c)
        activations = activations_of("Reading unlabelled rows", rows, inputs, checkpointed)
        chances = probe.probability(activations).tolist()
    ranked = sorted(zip(rows, chances, strict=True), key=lambda pair: -(pair[1] or 0))
    return [
        {"id": row.decision.id, "text": row.decision.messages[-1]["content"], "chance": chance}
        for row, chance in ranked[:_WORTH_LABELLING]
    ]
