"""An exploratory estimate for few rows: each fold is tested on choices made from the others."""

from typing import Any

import numpy as np
import pandas as pd

from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import Prepared, examples
from sakiko_jax.studies.repair.baseline import Baseline
from sakiko_jax.studies.repair.inputs import Audit
from sakiko_jax.studies.repair.paper import development, sealed_test


def prepare(audit: Audit) -> Prepared:
    config, count = audit.config, audit.config.data.folds
    rows = [row for split in audit.rows.values() for row in split]
    names = [f"fold {k + 1}" for k in range(count)]
    assigned = examples.assign([row.decision for row in rows], dict.fromkeys(names, 1), config.seed)
    fold = np.array([names.index(name) for name in assigned])
    ids = {
        name: [rows[i].decision.id for i in np.flatnonzero(fold == k)]
        for k, name in enumerate(names)
    }

    def develop(folder: RunFolder) -> None:
        folder.open_test([row.key for row in rows])
        checkpointed = audit.checkpointed(folder)
        train, dev = audit.development_baseline(checkpointed)
        whole = Baseline.joined([train, dev, audit.test_baseline(checkpointed)])
        discovered = development.discover(train, dev, config)
        channel = development.to_steer(discovered, config)[0]
        developed: list[dict[str, Any]] = []
        arrays: dict[str, np.ndarray] = {}
        for k in range(count):
            tuned_on = fold == (k + 1) % count
            train, dev = (
                whole.part(np.flatnonzero(m)) for m in ((fold != k) & ~tuned_on, tuned_on)
            )
            chosen, found = development.develop_channel(
                channel, train, dev, audit, checkpointed, go_on=True
            )
            arrays |= {f"{k}-{name}": array for name, array in found.items()}
            developed.append(chosen | {"fold": k + 1})
        choices = development.summary(whole, discovered, developed, config) | {"exploratory": True}
        if not all(chosen["steered"] for chosen in developed):
            choices["stopped_at"] = "support"
            developed.sort(key=lambda chosen: chosen["steered"])
        folder.seal(choices, arrays, whole.table(assigned, config.readout.actions))

    def test(folder: RunFolder) -> None:
        choices, checkpointed = folder.sealed_choices(), audit.checkpointed(folder)
        if choices["stopped_at"]:
            folder.finish()
            return
        whole = Baseline.joined(
            [*audit.development_baseline(checkpointed), audit.test_baseline(checkpointed)]
        )
        treatments = sealed_test.unseal(choices, folder.sealed_arrays(), config.readout.actions)
        names = sealed_test.arm_names(choices, config.arms.controls)
        logs = [
            sealed_test.run_arms(
                whole.part(np.flatnonzero(fold == k)),
                [own],
                names,
                audit.sites,
                config,
                checkpointed,
            )
            for k, own in enumerate(treatments)
        ]
        folder.finish(pd.concat(logs, ignore_index=True))

    return Prepared(audit.plan() | {"splits": ids}, develop, test, holds_out=False)
