"""Janus in a run folder, which freezes its settings before it sees the rows.

Nothing is fitted, so the seal is empty. The test stores the table as the run's records, and
`result` screens them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import pandas as pd
from ml_collections import FrozenConfigDict

from sakiko_jax.data.columns import Column, find
from sakiko_jax.data.evaluations.recognition import examples
from sakiko_jax.data.tables import read_table
from sakiko_jax.runs import formats
from sakiko_jax.runs.files import digest
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import Prepared, Study, configs
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.models import model_for, planned_model, prompts_digest
from sakiko_jax.studies.slices import lookups
from sakiko_jax.studies.slices.config import KEYS, check_config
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
    named = config.columns
    outcome = named.error or named.correct
    names = [name for name in (outcome, named.group, *named.ignore) if name]
    frame = read_table(config.data.path, names)
    if outcome:
        rows = examples(frame, outcome, named.group, named.ignore, config.data.filter or None)
        # Earlier releases kept objects whole, and their plans hold the hash of such rows.
        if "tool" in rows.attrs or not all(find(frame, name) for name in names):
            frame = rows
    check_table(frame, **named, result_format=formats.current("result"))
    text = pd.DataFrame({name: Column.of(frame[name]).text() for name in frame.columns})
    keys = [digest(row)[:24] for row in text.fillna("").to_numpy().tolist()]
    tool = {"tool": frame.attrs["tool"]} if "tool" in frame.attrs else {}
    # As text, 1.125 could be read with its point marking thousands.
    floats = [name for name, cells in frame.items() if _holds_floats(cells)]
    stored = text.astype(dict.fromkeys(floats, float))
    return _Rows(keys, {"columns": list(text.columns), **tool}, lambda folder: stored)


def _holds_floats(cells: pd.Series) -> bool:
    return pd.api.types.infer_dtype(cells, skipna=True) in ("floating", "mixed-integer-float")


def _lookups(config: FrozenConfigDict, given_model: Any) -> _Rows:
    model = model_for(config, given_model)
    questions = lookups.generate(config.data.lookups, config.seed)
    return _Rows(
        [digest(question)[:24] for question in questions],
        planned_model(model) | {"prompts": prompts_digest(model, (x.question for x in questions))},
        lambda folder: lookups.answer(questions, Checkpointed(model, folder, config)),
    )


STUDY: Study[SlicesResult] = Study(KEYS, prepare, result, report)
