"""A sweep's steps in order: every cell on dev, then each direction's best cell on sealed rows.

Picking the best of many cells flatters any direction. So each random direction gets its own best
cell too, and the real one has to beat those.
"""

import functools
from typing import Any

from ml_collections import FrozenConfigDict

from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import DryRun, Prepared, Report, Study
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.sweep import confirmation, cost, development, records, report
from sakiko_jax.studies.sweep.config import KEYS
from sakiko_jax.studies.sweep.inputs import Inputs
from sakiko_jax.studies.sweep.result import Choices, SweepResult, result, sealed_cells


def _prepare(config: FrozenConfigDict, model: Any) -> Prepared:
    inputs = Inputs.read(config, model)
    return Prepared(
        inputs.plan(), functools.partial(_develop, inputs), functools.partial(_test, inputs)
    )


def _develop(inputs: Inputs, folder: RunFolder) -> None:
    rows = inputs.rows["dev"]
    folder.note_fitted_rows([row.key for row in rows])
    checkpointed = Checkpointed(inputs.model, folder, inputs.config)
    shards = development.score_every_cell(inputs, checkpointed, folder)
    choices: Choices = {"cells": records.best_cells(records.summed(shards))}
    folder.seal(choices, rows=records.row_table(rows, "dev"), shards=shards)


def _test(inputs: Inputs, folder: RunFolder) -> None:
    rows = inputs.rows["test"]
    folder.open_test([row.key for row in rows])
    checkpointed = Checkpointed(inputs.model, folder, inputs.config)
    table = confirmation.score_best_cells(inputs, checkpointed, sealed_cells(folder))
    folder.finish(table, records.row_table(rows, "test"))


def _report(folder: RunFolder, result: SweepResult) -> Report:
    document = report.build(result)
    return Report(document.html, document.show, lambda: report.figures(result))


def _dry_run(config: FrozenConfigDict) -> DryRun:
    estimate = cost.estimate(Inputs.read(config, None))
    return DryRun(estimate, lambda: report.show_cost(estimate))


STUDY: Study[SweepResult] = Study(KEYS, _prepare, result, _report, dry_run=_dry_run)
