"""Two nulls for a trained edit, which almost always beats random vectors.

A *shuffled* arm is the whole development again, on labels that say nothing of their rows. It asks
whether the pipeline would find a fix in noise. An *arbitrary* arm keeps the edit's gates, and
trains each vector towards the same action on rows drawn with no regard to their labels. It asks
whether the vector learnt anything from the errors beyond that action.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from ml_collections import FrozenConfigDict

from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.stats.selection import shuffle_by_group
from sakiko_jax.studies.arms import Arm, Role, null_arms
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.examples import Example
from sakiko_jax.studies.repair.agent import edit, fitting, tuning
from sakiko_jax.studies.repair.agent.answers import Answers, answer
from sakiko_jax.studies.repair.agent.choices import Tuned
from sakiko_jax.studies.repair.agent.edit import Fitted
from sakiko_jax.studies.repair.agent.entrants import Gated
from sakiko_jax.studies.repair.agent.inputs import AgentInputs

SHUFFLED, ARBITRARY = "shuffled", "arbitrary"

_STOPPED: Tuned = {"settings": [], "chain": [], "remedies": [], "tokens": []}


def arms(config: FrozenConfigDict) -> dict[str, list[Arm]]:
    """By kind, the arms that a config or a plan's copy of one asks for."""
    counts = config["arms"]
    return {
        SHUFFLED: null_arms(Role.SHUFFLED, counts[SHUFFLED]),
        ARBITRARY: [Arm(f"{ARBITRARY}_{i:02}", Role.CONTROL) for i in range(counts[ARBITRARY])],
    }


def develop(
    real: Fitted,
    tuned: Tuned,
    splits: tuple[Answers, Answers],
    inputs: AgentInputs,
    checkpointed: Checkpointed,
) -> tuple[dict[str, Tuned], Arrays]:
    """Fits every null arm, before the test opens.

    Args:
      real: The edit's gates and vectors.
      tuned: Its choices on dev.
      splits: The unedited model's replies on train and on dev.
      inputs: The run's.
      checkpointed: The model, and where its work is kept.

    Returns:
      The choices by the name of each arm, and the arrays, for the seal.
    """
    choices, arrays = {}, Arrays()
    for kind, of_kind in arms(inputs.config).items():
        for index, arm in enumerate(of_kind):
            stream = np.random.RandomState([inputs.config.seed, index, kind == SHUFFLED])
            if kind == SHUFFLED:
                train, dev = (relabelled(split, stream) for split in splits)
                fitted, choices[arm.name] = _whole_development(train, dev, inputs, checkpointed)
            else:
                drawn = _arbitrary_rows(tuned["remedies"], splits[0], inputs, stream)
                vectors = {a: fitting.fit_vector(a, r, inputs, checkpointed) for a, r in drawn}
                fitted, choices[arm.name] = Fitted(real.gates, vectors), tuned
            if actions := choices[arm.name]["remedies"]:
                arrays |= fitted.arrays(actions, f"{arm.name}_")
    return choices, arrays


def unseal(
    choices: Mapping[str, Tuned], arrays: Arrays, config: FrozenConfigDict
) -> dict[str, Gated]:
    """Rebuilds the arms that development did not stop, each with its chain as its settings.

    Args:
      choices: As `develop` gave them.
      arrays: Of the seal.
      config: The run's.
    """
    return {
        arm: Fitted.unsealed(arrays, tuned["remedies"], config, f"{arm}_").at(
            tuning.chain_of(tuned)
        )
        for arm, tuned in choices.items()
        if tuned["remedies"]
    }


def relabelled(answers: Answers, stream: np.random.RandomState) -> Answers:
    """The `answers` with their labels moved by `shuffle_by_group`, which draws from `stream`."""
    donors = shuffle_by_group([row.decision.unit for row in answers.rows], stream)
    rows = [_with_label(row, answers.rows[i]) for row, i in zip(answers.rows, donors, strict=True)]
    return dataclasses.replace(answers, rows=rows)


def _with_label(row: Example, donor: Example) -> Example:
    gold, reply = donor.decision.gold, donor.decision.gold_reply
    return row._replace(decision=dataclasses.replace(row.decision, gold=gold, gold_reply=reply))


def _whole_development(
    train: Answers, dev: Answers, inputs: AgentInputs, checkpointed: Checkpointed
) -> tuple[Fitted, Tuned]:
    """Gates are checked first, since most fail here and then need no vector."""
    config, fitted = inputs.config, Fitted({}, {})
    actions = [chosen for chosen in edit.errors_by_action(train, config) if not chosen["failed"]]
    for chosen in actions:
        action = chosen["action"]
        fitted.gates[action] = fitting.fit_gate(action, train, inputs)
        edit.check_gate(chosen, fitted.gates[action], dev, config)
        if not chosen["failed"]:
            errors = fitting.training_errors(action, train, inputs)
            fitted.vectors[action] = fitting.fit_vector(action, errors, inputs, checkpointed)
    if not fitted.vectors:
        return fitted, _STOPPED
    null = fitted.at(tuning.grid(tuning.doses(config), config))
    dev = answer("Replies on dev for a null", dev.rows, inputs, checkpointed, null.variants())
    best = {action: tuning.best_alone(null, action, dev, config) for action in fitted.vectors}
    kept = [action for action, counts in best.items() if tuning.is_worthwhile(counts, config)]
    return fitted, tuning.tune(null.only(kept), dev, config) if kept else _STOPPED


def _arbitrary_rows(
    actions: Sequence[str], train: Answers, inputs: AgentInputs, stream: np.random.RandomState
) -> Iterator[tuple[str, list[Example]]]:
    """For each action, as many rows as its vector had, each with the label of one of those."""
    for action in actions:
        errors = fitting.training_errors(action, train, inputs)
        drawn = [train.rows[i] for i in stream.permutation(len(train.rows))[: len(errors)]]
        yield action, [*map(_with_label, drawn, errors)]
