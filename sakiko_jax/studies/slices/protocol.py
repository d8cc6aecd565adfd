"""Janus in a run folder, which freezes its settings before it sees the rows.

Nothing is fitted, so the seal is empty. The test stores the table as the run's records, and
`result` screens them.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import pandas as pd
from ml_collections import FrozenConfigDict

from sakiko_jax.data.columns import Column
from sakiko_jax.data.tables import read_table
from sakiko_jax.runs.files import digest
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import Prepared, Study, configs
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.models import model_for
from sakiko_jax.studies.slices import lookups
from sakiko_jax.studies.slices.config import check_config, default_config
from sakiko_jax.studies.slices.inputs import check_table
from sakiko_jax.studies.slices.report import report
from sakiko_jax.studies.slices.result import SlicesResult, result


class _Rows(NamedTuple):
    keys: list[str]  # A hash of each row, by which the ledger counts its uses.
    plan: dict[str, Any]  # What else the plan records of them.
    table: Callable[[RunFolder], pd.DataFrame]


def prepare(config: FrozenConfigDict, model: Any) -> Prepared:
    """Checks the config and its table. `model` is the user's or None, and answers only look-ups."""
    check_config(config)
    rows = _lookups(config, model) if config.data.source == "lookups" else _users_table(config)
    plan = {
        "config": configs.planned(config),
        **rows.plan,
        "data": {"rows": digest(sorted(rows.keys))},
    }

    def develop(folder: RunFolder) -> None:
        folder.seal({})

    def test(folder: RunFolder) -> None:
        folder.open_test(rows.keys)
        folder.finish(rows.table(folder))

    return Prepared(plan, develop, test)


def _users_table(config: FrozenConfigDict) -> _Rows:
    frame = read_table(config.data.path)
    check_table(frame, **config.columns)
    text = pd.DataFrame({name: Column.of(frame[name]).text() for name in frame.columns})
    keys = [digest(row)[:24] for row in text.fillna("").to_numpy().tolist()]
    return _Rows(keys, {"columns": list(text.columns)}, lambda folder: text)


def _lookups(config: FrozenConfigDict, given_model: Any) -> _Rows:
    model = model_for(config, given_model)
    questions = lookups.generate(config.data.lookups, config.seed)
    return _Rows(
        [digest(question)[:24] for question in questions],
        {"model": dataclasses.asdict(model.identity)},
        lambda folder: lookups.answer(questions, Checkpointed(model, folder, config)),
    )


STUDY: Study[SlicesResult] = Study(default_config, prepare, result, report)
