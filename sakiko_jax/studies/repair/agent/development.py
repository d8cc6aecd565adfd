"""Everything that is chosen before the test: the remedies, and the chain of settings.

Nothing here ever reads a test row.
"""

import collections
import dataclasses
import itertools
import sys

import numpy as np
import pandas as pd
from ml_collections import FrozenConfigDict

from sakiko_jax import stats
from sakiko_jax.probes import fit_logistic
from sakiko_jax.stats import certified
from sakiko_jax.stats.precision import ratio
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.repair.agent import fitting, records
from sakiko_jax.studies.repair.agent.answers import Answers, answer
from sakiko_jax.studies.repair.agent.choices import ActionChoices, Choices, WorthLabelling
from sakiko_jax.studies.repair.agent.fix import Fix, Setting
from sakiko_jax.studies.repair.agent.inputs import AgentInputs
from sakiko_jax.studies.repair.result import STAGES, Stage
from sakiko_jax.studies.repair.rows import agreement
from sakiko_jax.studies.repair.steps import Seal
from sakiko_jax.studies.repair.verdicts.result import counts_fields
from sakiko_jax.studies.repair.verdicts.terms import rules_of

_PLENTY = 2000  # Rows, which take a small model most of an hour on a CPU.
_WORTH_LABELLING = 20


def develop(inputs: AgentInputs, checkpointed: Checkpointed) -> Seal[Choices]:
    """Fits a remedy for each action with enough errors, and keeps those that work on dev."""
    config = inputs.config
    _mention_sampling(inputs)
    train = answer("Replies on train", inputs.splits["train"], inputs, checkpointed)
    actions, answered = _errors_by_action(train, config), {"train": train}
    supported = [chosen for chosen in actions if not chosen["failed"]]
    remedies = [fitting.fit_remedy(c["action"], train, inputs, checkpointed) for c in supported]
    grid = itertools.product(sorted({*config.router.thresholds}), sorted({*config.dose.grid}))
    fix = Fix(remedies, [Setting(*pair) for pair in grid])
    if remedies:
        variants = fix.variants(whole=False)
        dev = answer("Replies on dev", inputs.splits["dev"], inputs, checkpointed, variants)
        answered["dev"] = dev
        for index, chosen in enumerate(supported):
            _try_alone(chosen, fix, index, dev, config)
    kept = [index for index, chosen in enumerate(supported) if not chosen["failed"]]
    by_setting = []
    if kept:
        by_setting = [records.count_outcome(dev, fix.outcome(dev, s, kept)) for s in fix.settings]

    rows = [row for answers in answered.values() for row in answers.rows]
    before = [action for answers in answered.values() for action in answers.before]
    correct = sum(row.decision.gold == action for row, action in zip(rows, before, strict=True))
    stages = [chosen["failed"] for chosen in actions if chosen["failed"]]
    choices: Choices = {
        **agreement(rows, before),
        "actions": actions,
        "remedies": [remedies[index].action for index in kept],
        "settings": [records.setting_counts(fix.settings[i], g) for i, g in enumerate(by_setting)],
        "chain": certified.seal_chain(by_setting, rules_of(config)) if kept else [],
        "stopped_at": None if kept else max(stages, key=STAGES.index),
        "worth_labelling": _worth_labelling(train, inputs, checkpointed),
        "rows_seen": len(rows),
        "accuracy": ratio(correct, len(rows)),
    }
    arrays = dataclasses.replace(fix, remedies=[remedies[i] for i in kept]).arrays() if kept else {}
    tables = [records.row_table(answers, split) for split, answers in answered.items()]
    return Seal(choices, arrays, pd.concat(tables, ignore_index=True))


def _mention_sampling(inputs: AgentInputs) -> None:
    if (count := len(inputs.rows.labelled)) > _PLENTY and not inputs.config.data.sample:
        print(
            f"sakiko: using all {count:,} rows. About 600 groups usually reach a verdict, so "
            "to finish sooner, set --config.data.sample=ROWS in a new folder.",
            file=sys.stderr,
        )


def _errors_by_action(train: Answers, config: FrozenConfigDict) -> list[ActionChoices]:
    """Each gold action's errors on train, the commonest first, and whether they are enough."""
    actions: list[ActionChoices] = []
    for action in sorted(set(train.gold)):
        errors = train.errors(action)
        enough = errors.sum() >= config.support.train_errors and any(train.gold != action)
        actions.append(
            {
                "action": action,
                "train_rows": int((train.gold == action).sum()),
                "train_errors": int(errors.sum()),
                "instead": dict(collections.Counter(train.before[errors]).most_common()),
                "failed": None if enough else "support",
            }
        )
    return sorted(actions, key=lambda chosen: -chosen["train_errors"])


def _try_alone(
    chosen: ActionChoices, fix: Fix, index: int, dev: Answers, config: FrozenConfigDict
) -> None:
    """Notes in `chosen` how the remedy at `index` does on dev, and the first stage it fails."""
    remedy, worth = fix.remedies[index], config.licence.worth
    errors = dev.errors(remedy.action)
    used = errors | (dev.gold != remedy.action)  # Firing on the other rows does no harm.
    auc = stats.roc_auc(errors[used], remedy.gate.probability(dev.activations[used]))
    outcomes = [fix.outcome(dev, setting, [index]) for setting in fix.settings]
    totals = [records.total(records.count_outcome(dev, outcome)) for outcome in outcomes]
    best = max(totals, key=lambda counts: counts.fixed - worth * counts.broken)
    passed: dict[Stage, bool] = {
        "support": errors.sum() >= config.support.dev_errors,
        "router": auc is not None and auc >= config.router.min_auc,
        "dose": best.fixed > worth * best.broken,
    }
    typical_norm = np.median(np.linalg.norm(dev.activations, axis=1))
    chosen["dev_errors"], chosen["auc"] = int(errors.sum()), auc
    chosen["relative_norm"] = float(np.linalg.norm(remedy.vector) / typical_norm)
    chosen["best_on_dev"] = counts_fields(best)
    chosen["failed"] = next((stage for stage in STAGES if not passed[stage]), None)


def _worth_labelling(
    train: Answers, inputs: AgentInputs, checkpointed: Checkpointed
) -> list[WorthLabelling]:
    """The unlabelled rows that look most like train's errors, since errors are what is scarce."""
    rows, wrong = inputs.to_rank, train.gold != train.before
    chances: list[float | None] = [None] * len(rows)
    if rows and 0 < wrong.sum() < len(wrong):
        probe = fit_logistic(train.activations, wrong, inputs.config.router.c)
        prompts, points = [row.encoded for row in rows], [inputs.sites.observe]
        (activations,) = checkpointed.activations("Reading unlabelled rows", prompts, points)
        chances = probe.probability(activations).tolist()
    ranked = sorted(zip(rows, chances, strict=True), key=lambda pair: -(pair[1] or 0))
    return [
        {"id": row.decision.id, "text": row.decision.messages[-1]["content"], "chance": chance}
        for row, chance in ranked[:_WORTH_LABELLING]
    ]
