"""An exploratory estimate for few rows: each fold is tested on choices made from the others."""

from typing import cast

import numpy as np
import pandas as pd

from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import Prepared, examples
from sakiko_jax.studies.repair.paper import baseline, channels, development, treatments
from sakiko_jax.studies.repair.paper.arms import sealed_arms
from sakiko_jax.studies.repair.paper.baseline import Baseline
from sakiko_jax.studies.repair.paper.choices import Choices
from sakiko_jax.studies.repair.paper.inputs import PaperInputs
from sakiko_jax.studies.repair.paper.sealed_test import run_arms


def prepare(inputs: PaperInputs) -> Prepared:
    """Plans an audit with `data.folds` folds. For each, the next one is dev and the rest train."""
    config, count = inputs.config, inputs.config.data.folds
    rows = [row for split in inputs.splits.values() for row in split]
    names = [f"fold {k + 1}" for k in range(count)]
    assigned = examples.assign([row.decision for row in rows], dict.fromkeys(names, 1), config.seed)
    fold = np.array([names.index(name) for name in assigned])
    ids = {
        name: [rows[i].decision.id for i in np.flatnonzero(fold == k)]
        for k, name in enumerate(names)
    }

    def develop(folder: RunFolder) -> None:
        folder.open_test([row.key for row in rows])
        checkpointed = inputs.checkpointed(folder)
        train, dev = baseline.on_train_and_dev(inputs, checkpointed)
        whole = Baseline.joined([train, dev, baseline.on_test(inputs, checkpointed)])
        discovered = channels.discover(train, dev, config)
        channel = channels.to_steer(discovered, config)[0]
        developed, arrays = [], []
        for k in range(count):
            is_dev = fold == (k + 1) % count
            train, dev = whole.where((fold != k) & ~is_dev), whole.where(is_dev)
            chosen, its_arrays = development.develop_channel(
                channel, train, dev, inputs, checkpointed, go_on=True
            )
            chosen["fold"] = k + 1
            developed.append(chosen)
            arrays.append(its_arrays)
        # A fold that has no edit comes first, so that the report explains the stop by it.
        developed.sort(key=lambda chosen: chosen["steered"])
        choices: Choices = {
            **channels.summary(whole, discovered, config.readout.actions),
            "stopped_at": None if developed[0]["steered"] else "support",
            "exploratory": True,
            "channels": developed,
        }
        table = whole.table(assigned, config.readout.actions)
        folder.seal(choices, treatments.numbered(arrays), table)

    def test(folder: RunFolder) -> None:
        choices, checkpointed = cast(Choices, folder.sealed_choices()), inputs.checkpointed(folder)
        if choices["stopped_at"]:
            folder.finish()
            return
        train, dev = baseline.on_train_and_dev(inputs, checkpointed)
        whole = Baseline.joined([train, dev, baseline.on_test(inputs, checkpointed)])
        arms = sealed_arms(choices, config.arms)
        by_fold = treatments.unseal(choices, folder.sealed_arrays(), config)
        logs = [
            run_arms(whole.where(fold == k), [treatment], arms, inputs, checkpointed)
            for k, treatment in enumerate(by_fold)
        ]
        folder.finish(pd.concat(logs, ignore_index=True))

    return Prepared(inputs.plan() | {"splits": ids}, develop, test, holds_out=False)
