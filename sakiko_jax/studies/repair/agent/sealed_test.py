"""The sealed test: every entrant at each setting of its chain, and the controls, as tables."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from sakiko_jax.artifacts.fix import EDIT, PROMPT
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.studies.arms import REAL, Arm
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.repair.agent import (
    calls,
    chains,
    controls,
    edit,
    likelihood,
    nulls,
    quality,
    records,
    rivals,
    side_effects,
    tuning,
)
from sakiko_jax.studies.repair.agent.answers import Answers, answer
from sakiko_jax.studies.repair.agent.choices import Choices
from sakiko_jax.studies.repair.agent.entrants import Entrant, Gated, Outcome, Tried
from sakiko_jax.studies.repair.agent.inputs import AgentInputs
from sakiko_jax.studies.repair.steps import Tested
from sakiko_jax.studies.repair.verdicts.terms import rules_of


def run(
    inputs: AgentInputs, choices: Choices, arrays: Arrays, checkpointed: Checkpointed
) -> Tested:
    """Writes the test rows' replies, each to its end. The real arm is the edit as it ships.

    With no edit, the real arm fires on no row, and only the rivals are tested.

    Args:
      inputs: The run's.
      choices: Of its seal.
      arrays: Of its seal.
      checkpointed: The model, and where its work is kept.
    """
    config, rows = inputs.config, inputs.splits["test"]
    entrants = rivals.unseal(choices.get("rivals", {}), arrays, inputs, checkpointed)
    if choices["remedies"]:
        fitted = edit.Fitted.unsealed(arrays, choices["remedies"], config)
        entrants[EDIT] = fitted.at(tuning.chain_of(edit.tuned(choices)))
    null_fixes = nulls.unseal(choices.get("nulls", {}), arrays, config)
    variants = [v for fix in (entrants | null_fixes).values() for v in fix.variants()]
    longest, margins = config.readout.max_tokens, inputs.needs_margins
    test = answer(
        "Replies on test", rows, inputs, checkpointed, variants, tokens=longest, margins=margins
    )

    links = {name: [*_links(name, entrant, test, inputs)] for name, entrant in entrants.items()}
    counts = {name: [records.count_outcome(test, t.outcome) for t in links[name]] for name in links}
    ends = chains.ship(counts, rules_of(config))
    shipped = {name: links[name][end.link] for name, end in ends.items()}
    of_nulls = _null_outcomes(null_fixes, shipped, test, inputs)
    real = shipped[EDIT].outcome if EDIT in shipped else Outcome.ungated(test.baseline, fired=False)

    whole = {REAL: real} | {chains.arm_of(name): t.outcome for name, t in shipped.items()}
    where_fired = {
        chains.link_arm(name, link): tried.outcome
        for name in links
        for link, tried in enumerate(links[name])
    }
    logs = [records.outcome_log(arm, test, outcome, True) for arm, outcome in whole.items()]
    logs += [
        records.outcome_log(arm, test, o, False) for arm, o in (where_fired | of_nulls).items()
    ]
    if EDIT in shipped:
        logs += controls.run(test, shipped[EDIT], inputs)
    every_arm = pd.concat([entries for entries in logs if len(entries)], ignore_index=True)
    tables = {
        "replies": _replies_table(test, shipped, of_nulls, inputs),
        "likelihoods": likelihood.table(test, shipped, inputs, checkpointed),
        "side_effects": side_effects.table(shipped, inputs, checkpointed),
    }
    measured = {name: table for name, table in tables.items() if table is not None}
    return Tested(every_arm, _row_table(test, real, inputs), measured)


def _links(name: str, entrant: Entrant, test: Answers, inputs: AgentInputs) -> Iterator[Tried]:
    """A rival's chain ends at its first failure, since each line of `prompt` costs a pass.

    But a `comparison` with the user's own entrants needs the end of every chain.
    """
    is_whole = name == EDIT or inputs.entrants
    for setting in entrant.settings:
        yield Tried(entrant, setting, outcome := entrant.outcome(test, setting))
        groups = records.count_outcome(test, outcome)
        if not is_whole and not chains.passes(groups, rules_of(inputs.config)):
            return


def _null_outcomes(
    fixes: Mapping[str, Gated], shipped: Mapping[str, Tried], test: Answers, inputs: AgentInputs
) -> dict[Arm, Outcome]:
    """A shuffled arm walks its own chain. An arbitrary one takes the edit's setting."""
    arms, outcomes = nulls.arms(inputs.config), {}
    for arm in (arm for arm in arms[nulls.SHUFFLED] if arm.name in fixes):
        links = [fixes[arm.name].outcome(test, s) for s in fixes[arm.name].settings]
        groups = [records.count_outcome(test, outcome) for outcome in links]
        outcomes[arm] = links[chains.last_passed(groups, rules_of(inputs.config))]
    for arm in (arm for arm in arms[nulls.ARBITRARY] if arm.name in fixes):
        outcomes[arm] = fixes[arm.name].outcome(test, shipped[EDIT].setting)
    return outcomes


def _replies_table(
    test: Answers, shipped: Mapping[str, Tried], nulls: Mapping[Arm, Outcome], inputs: AgentInputs
) -> pd.DataFrame:
    """Replies are checked now, so that a later change to the checks leaves the result alone."""
    replies = {quality.UNEDITED: test.baseline}
    replies |= {name: tried.outcome.replies for name, tried in shipped.items()}
    replies |= {arm.name: outcome.replies for arm, outcome in nulls.items()}
    prompts = dict.fromkeys(replies, test.rows)
    if PROMPT in shipped:
        prompts[PROMPT] = inputs.with_line(test.rows, shipped[PROMPT].setting.value)
    lengths = np.array([len(row.encoded.prompt) for rows in prompts.values() for row in rows])
    return quality.table(test.rows, replies).assign(prompt_tokens=lengths)


def _row_table(test: Answers, real: Outcome, inputs: AgentInputs) -> pd.DataFrame:
    decisions = [row.decision for row in test.rows]
    earlier = [row.decision for row in inputs.splits["train"] + inputs.splits["dev"]]
    table = records.row_table(test, "test").assign(unseen=calls.unseen_tools(decisions, earlier))
    for when, replies in (("before", test.baseline), ("after", real.replies)):
        checks = [calls.check(d, reply.text) for d, reply in zip(decisions, replies, strict=True)]
        table = table.join(pd.DataFrame(checks, dtype="boolean").add_prefix(f"{when}_"))
    return table
