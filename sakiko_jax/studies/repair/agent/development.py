"""Everything that is chosen before the test, for the edit, its rivals and its nulls.

Nothing here ever reads a test row.
"""

import sys

import pandas as pd

from sakiko_jax.artifacts import identity
from sakiko_jax.probes import fit_logistic
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.stats.precision import ratio
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.repair.agent import (
    edit,
    fitting,
    nulls,
    own_entrants,
    records,
    rivals,
    tuning,
)
from sakiko_jax.studies.repair.agent.answers import Answers, answer
from sakiko_jax.studies.repair.agent.choices import ActionChoices, Choices, WorthLabelling
from sakiko_jax.studies.repair.agent.inputs import AgentInputs
from sakiko_jax.studies.repair.result import STAGES
from sakiko_jax.studies.repair.rows import agreement
from sakiko_jax.studies.repair.steps import Seal

_PLENTY = 2000  # Rows, which take a small model most of an hour on a CPU.
_WORTH_LABELLING = 20


def develop(inputs: AgentInputs, checkpointed: Checkpointed) -> Seal[Choices]:
    """Fits a remedy for each action with enough errors, and keeps those that work on dev."""
    _mention_sampling(inputs)
    rows, margins = inputs.splits["train"], inputs.needs_margins
    train = answer(
        "Replies on train", rows, inputs, checkpointed, margins=margins, is_first_pass=True
    )
    choices = _before_fitting(train, inputs, checkpointed)
    answered, arrays = {"train": train}, Arrays()
    if supported := [chosen for chosen in choices["actions"] if not chosen["failed"]]:
        answered["dev"], arrays = _fit_and_tune(choices, supported, train, inputs, checkpointed)
        arrays["signature"] = identity.signature(
            inputs.model, identity.signature_tokens(inputs.model)
        )
    rows = [row for answers in answered.values() for row in answers.rows]
    before = [action for answers in answered.values() for action in answers.before]
    correct = sum(row.decision.gold == action for row, action in zip(rows, before, strict=True))
    stages = [chosen["failed"] for chosen in choices["actions"] if chosen["failed"]]
    choices = {
        **choices,
        **agreement(rows, before),
        "stopped_at": None if choices["remedies"] else max(stages, key=STAGES.index),
        "rows_seen": len(rows),
        "accuracy": ratio(correct, len(rows)),
    }
    tables = [records.row_table(answers, split) for split, answers in answered.items()]
    return Seal(choices, arrays, pd.concat(tables, ignore_index=True))


def _before_fitting(train: Answers, inputs: AgentInputs, checkpointed: Checkpointed) -> Choices:
    """The choices of a run that has no fix yet."""
    return {
        "logged_rows": 0,
        "agreement": None,
        "actions": edit.errors_by_action(train, inputs.config),
        "remedies": [],
        "settings": [],
        "chain": [],
        "stopped_at": "support",
        "worth_labelling": _worth_labelling(train, inputs, checkpointed),
        "rows_seen": 0,
        "accuracy": None,
        "rivals": {},
        "rival_is_promising": False,
        "nulls": {},
        "model_marks": {
            "template": identity.template_hash(inputs.model),
            "signature_tokens": identity.signature_tokens(inputs.model),
            "opener": inputs.opener,
        },
    }


def _fit_and_tune(
    choices: Choices,
    supported: list[ActionChoices],
    train: Answers,
    inputs: AgentInputs,
    checkpointed: Checkpointed,
) -> tuple[Answers, Arrays]:
    """Fills in the `choices` of every entrant. Returns the dev replies and the arrays to seal."""
    config, fitted = inputs.config, edit.Fitted({}, {})
    for action in (chosen["action"] for chosen in supported):
        errors = fitting.training_errors(action, train, inputs)
        fitted.gates[action] = fitting.fit_gate(action, train, inputs)
        fitted.vectors[action] = fitting.fit_vector(action, errors, inputs, checkpointed)
    ours = fitted.at(tuning.grid(tuning.doses(config), config))
    others = rivals.fit(fitted.gates, train, inputs, checkpointed)
    others |= own_entrants.fit(fitted, train, inputs, checkpointed)
    variants = [variant for each in (ours, *others.values()) for variant in each.variants()]
    rows, margins = inputs.splits["dev"], inputs.needs_margins
    dev = answer("Replies on dev", rows, inputs, checkpointed, variants, margins=margins)

    for chosen in supported:
        edit.check_gate(chosen, fitted.gates[chosen["action"]], dev, config)
    gated = [chosen["action"] for chosen in supported if not chosen["failed"]]
    choices["rivals"], arrays = rivals.tune(others, gated, dev, inputs)
    promising = (rivals.is_promising(tuned, inputs) for tuned in choices["rivals"].values())
    choices["rival_is_promising"] = any(promising)

    for chosen in supported:
        edit.check_vector(chosen, fitted, dev, config)
    if kept := [chosen["action"] for chosen in supported if not chosen["failed"]]:
        tuned = tuning.tune(ours.only(kept), dev, config)
        choices["remedies"], choices["chain"] = kept, tuned["chain"]
        choices["settings"] = [
            {"threshold": s["threshold"], "dose": float(s["value"]), "counts": s["counts"]}
            for s in tuned["settings"]
        ]
        choices["nulls"], of_nulls = nulls.develop(
            fitted, tuned, (train, dev), inputs, checkpointed
        )
        arrays |= fitted.arrays(kept) | of_nulls
    return dev, arrays


def _mention_sampling(inputs: AgentInputs) -> None:
    if (count := len(inputs.rows.labelled)) > _PLENTY and not inputs.config.data.sample:
        print(
            f"sakiko: using all {count:,} rows. About 600 groups usually reach a verdict, so "
            "to finish sooner, set --config.data.sample=ROWS in a new folder.",
            file=sys.stderr,
        )


def _worth_labelling(
    train: Answers, inputs: AgentInputs, checkpointed: Checkpointed
) -> list[WorthLabelling]:
    """The unlabelled rows that look most like train's errors, since errors are what is scarce."""
    rows, wrong = inputs.to_rank, train.gold != train.before
    chances: list[float | None] = [None] * len(rows)
    if rows and 0 < wrong.sum() < len(wrong):
        probe = fit_logistic(train.cues.activations, wrong, inputs.config.router.c)
        prompts, points = [row.encoded for row in rows], [inputs.sites.observe]
        (activations,) = checkpointed.activations("Reading unlabelled rows", prompts, points)
        chances = probe.probability(activations).tolist()
    ranked = sorted(zip(rows, chances, strict=True), key=lambda pair: -(pair[1] or 0))
    return [
        {"id": row.decision.id, "text": row.decision.messages[-1]["content"], "chance": chance}
        for row, chance in ranked[:_WORTH_LABELLING]
    ]
