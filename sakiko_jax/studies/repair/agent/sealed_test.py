"""The sealed test: the fix at each setting of its chain, and its controls, as a decision log."""

import numpy as np
import pandas as pd

from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.stats import certified
from sakiko_jax.studies.arms import REAL, Arm, Role
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.repair.agent import calls, controls, records
from sakiko_jax.studies.repair.agent.answers import Answers, answer
from sakiko_jax.studies.repair.agent.choices import Choices
from sakiko_jax.studies.repair.agent.fix import Fix, Outcome, Setting
from sakiko_jax.studies.repair.agent.inputs import AgentInputs
from sakiko_jax.studies.repair.steps import Tested
from sakiko_jax.studies.repair.verdicts.terms import rules_of


def chain_of(choices: Choices) -> dict[Arm, Setting]:
    """The sealed settings in the order in which they are tested, by the arm that records each."""
    tried = [choices["settings"][index] for index in choices["chain"]]
    return {
        Arm(f"chain_{i}", Role.CONTROL): Setting(setting["threshold"], setting["dose"])
        for i, setting in enumerate(tried)
    }


def run(
    inputs: AgentInputs, choices: Choices, arrays: Arrays, checkpointed: Checkpointed
) -> Tested:
    """Writes the test rows' replies. The real arm is the setting that the chain ships.

    Args:
      inputs: The run's.
      choices: Of its seal.
      arrays: Of its seal.
      checkpointed: The model, and where its work is kept.
    """
    chain, rows = chain_of(choices), inputs.splits["test"]
    fix = Fix.from_arrays(arrays, choices["remedies"], [*chain.values()], inputs.config.router)
    test = answer("Replies on test", rows, inputs, checkpointed, fix.variants(whole=True))
    outcomes = [fix.outcome(test, setting) for setting in fix.settings]
    groups = [records.count_outcome(test, outcome) for outcome in outcomes]
    ships, _ = certified.certify_chain(groups, rules=rules_of(inputs.config))
    real = outcomes[ships]

    def log(arm: Arm, outcome: Outcome, listed: np.ndarray) -> pd.DataFrame:
        fired = np.flatnonzero(outcome.fired).tolist()
        remedies = {i: fix.remedies[outcome.remedy[i]].action for i in fired}
        return records.arm_log(arm, test, {i: outcome.replies[i] for i in listed}, remedies)

    logs = [log(REAL, real, np.arange(len(rows)))]
    for arm, outcome in zip(chain, outcomes, strict=True):
        logs.append(log(arm, outcome, np.flatnonzero(outcome.fired)))
    logs += controls.run(test, fix, fix.settings[ships].dose, real, inputs)
    every_arm = pd.concat([entries for entries in logs if len(entries)], ignore_index=True)
    return Tested(every_arm, _row_table(test, real, inputs))


def _row_table(test: Answers, real: Outcome, inputs: AgentInputs) -> pd.DataFrame:
    """Calls are checked now, so that a later change to their parser leaves the result alone."""
    decisions = [row.decision for row in test.rows]
    earlier = [row.decision for row in inputs.splits["train"] + inputs.splits["dev"]]
    table = records.row_table(test, "test").assign(unseen=calls.unseen_tools(decisions, earlier))
    for when, replies in (("before", test.baseline), ("after", real.replies)):
        checks = [calls.check(d, reply.text) for d, reply in zip(decisions, replies, strict=True)]
        table = table.join(pd.DataFrame(checks, dtype="boolean").add_prefix(f"{when}_"))
    return table
