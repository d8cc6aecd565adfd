"""The steps of a run with a trained edit: plan, develop, seal, test once."""

import sys
from typing import Any

import numpy as np
import pandas as pd
from ml_collections import FrozenConfigDict

from sakiko_jax.chat import parsers
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.stats import certified
from sakiko_jax.studies import Prepared
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.repair.agent import controls, development, records
from sakiko_jax.studies.repair.agent.answers import Answers, answer
from sakiko_jax.studies.repair.agent.fix import Fix, Outcome, Setting
from sakiko_jax.studies.repair.agent.inputs import Inputs, Rows, encoded, ported
from sakiko_jax.studies.repair.agent.readout import Readout
from sakiko_jax.studies.repair.gates import NOBODY
from sakiko_jax.studies.repair.verdicts.log import REAL
from sakiko_jax.studies.repair.verdicts.terms import rules_of

_PLENTY = 2000  # Rows, which take a small model most of an hour on a CPU.


def prepare(config: FrozenConfigDict, model: Any) -> Prepared:
    inputs = Inputs.read(config, model)

    def checkpointed(folder: RunFolder) -> Checkpointed:
        parser = config.readout.parser
        return Checkpointed(inputs.model, folder, config, [parser, parsers.source_hash(parser)])

    def develop(folder: RunFolder) -> None:
        if (count := len(inputs.rows.labelled)) > _PLENTY and not config.data.sample:
            print(
                f"sakiko: using all {count:,} rows. About 600 groups usually reach a verdict, so "
                "to finish sooner, set --config.data.sample=ROWS in a new folder.",
                file=sys.stderr,
            )
        folder.fits_on([row.key for row in inputs.splits["train"] + inputs.splits["dev"]])
        folder.seal(*development.develop(inputs, checkpointed(folder)))

    def test(folder: RunFolder) -> None:
        choices, rows = folder.sealed_choices(), inputs.splits["test"]
        if choices["stopped_at"]:
            folder.finish()
            return
        folder.open_test([row.key for row in rows])
        sealed = folder.sealed_arrays(), choices["remedies"], chain_of(choices)
        fix = Fix.from_arrays(*sealed, config.router.min_miss)
        answers = answer(
            "Replies on test", rows, inputs, checkpointed(folder), fix.variants(whole=True)
        )
        folder.finish(*_tested(fix, answers, inputs))

    return Prepared(inputs.plan(), develop, test)


def survey(config: FrozenConfigDict) -> dict[str, Any]:
    """Checks the labelled rows, and counts them by label. It loads no weights."""
    model = ported(config, None)
    rows = Rows.read(config, Readout.of(config, model))
    encoded(rows.labelled, config, model)
    return rows.summary()


def chain_of(choices: dict[str, Any]) -> list[Setting]:
    """The sealed settings, in the order in which they are tested."""
    tried = [choices["settings"][index] for index in choices["chain"]]
    return [Setting(setting["threshold"], setting["dose"]) for setting in tried]


def _tested(fix: Fix, test: Answers, inputs: Inputs) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The records of every arm, and the table of the test rows."""
    outcomes = [fix.outcome(test, setting) for setting in fix.settings]
    units = [row.decision.unit for row in test.rows]
    groups = [
        records.count_groups(units, test.gold, test.before, o.after, o.fired) for o in outcomes
    ]
    ships, _ = certified.certify_chain(groups, rules=rules_of(inputs.config))
    real = outcomes[ships]

    def log(arm: str, outcome: Outcome, rows: np.ndarray) -> pd.DataFrame:
        fired = {i: fix.remedies[r].action for i, r in enumerate(outcome.remedy) if r != NOBODY}
        return records.arm_log(arm, test, {i: outcome.replies[i] for i in rows}, fired)

    logs = [
        log(REAL, real, np.arange(len(test.rows))),
        *(log(f"chain_{i}", o, np.flatnonzero(o.fired)) for i, o in enumerate(outcomes)),
        *controls.run(test, fix, fix.settings[ships].dose, real, inputs),
    ]
    return pd.concat([one for one in logs if len(one)], ignore_index=True), _rows(
        test, real, inputs
    )


def _rows(test: Answers, real: Outcome, inputs: Inputs) -> pd.DataFrame:
    """Calls are checked now, so that a later change to their parser leaves the result alone."""
    decisions = [row.decision for row in test.rows]
    seen = [row.decision for row in inputs.splits["train"] + inputs.splits["dev"]]
    table = records.row_table(test, "test").assign(unseen=records.unseen_tools(decisions, seen))
    for when, replies in (("before", test.baseline), ("after", real.replies)):
        checks = [records.call_checks(d, w.text) for d, w in zip(decisions, replies, strict=True)]
        table = table.join(pd.DataFrame(checks, dtype="boolean").add_prefix(f"{when}_"))
    return table
