"""Janus with its settings frozen in a run folder."""

import dataclasses
import functools
from typing import Any

import pandas as pd
from ml_collections import ConfigDict, FrozenConfigDict

from sakiko_jax.data import columns
from sakiko_jax.data.tables import read_table
from sakiko_jax.errors import InputError
from sakiko_jax.runs.files import digest
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import Prepared, Report, Study, configs
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.models import model_for, model_keys
from sakiko_jax.studies.slices import janus, lookups, report, summary
from sakiko_jax.studies.slices.settings import Settings


def default_config() -> ConfigDict:
    keys = {
        "study": "slices",
        "seed": 0,
        "data": {"source": "table", "path": "", "lookups": 160},
        "columns": {"error": "", "correct": "", "group": "", "ignore": ()},
        "janus": {key: value for key, value in vars(Settings()).items() if key != "seed"},
    }
    return ConfigDict(keys | model_keys())


def prepare(config: FrozenConfigDict, model: Any) -> Prepared:
    checks = {"data.source": configs.one_of("table", "lookups"), "data.lookups": configs.POSITIVE}
    configs.check(config, checks)
    Settings(config.seed, **config.janus)
    plan: dict[str, Any] = {"config": configs.planned(config)}
    if config.data.source == "lookups":
        if config.columns.error != "error" or config.columns.correct:
            raise InputError('The look-ups have one outcome: set columns.error to "error".')
        model = model_for(config, model)
        tasks = lookups.generate(config.data.lookups, config.seed)
        keys = [digest(task)[:24] for task in tasks]
        plan["model"] = dataclasses.asdict(model.identity)

        def table(folder: RunFolder) -> pd.DataFrame:
            checkpointed = Checkpointed(model, folder, config)
            return lookups.answer(tasks, checkpointed)

    else:
        text = _text_table(config)
        keys = [digest(row)[:24] for row in text.fillna("").to_numpy().tolist()]
        plan["columns"] = list(text.columns)

        def table(folder: RunFolder) -> pd.DataFrame:
            return text

    def test(folder: RunFolder) -> None:
        folder.open_test(keys)
        folder.finish(table(folder))

    # Nothing is fitted, so the seal is empty.
    seal = functools.partial(RunFolder.seal, choices={})
    return Prepared(plan | {"data": {"rows": digest(sorted(keys))}}, seal, test)


def _text_table(config: FrozenConfigDict) -> pd.DataFrame:
    if not config.data.path:
        raise InputError("Name your table with --config.data.path=FILE.")
    frame = read_table(config.data.path)
    janus.check_table(frame, **config.columns)
    return pd.DataFrame({name: columns.Column.of(frame[name]).text() for name in frame.columns})


def result(folder: RunFolder) -> dict[str, Any]:
    config, table = folder.plan()["config"], folder.records()
    if table is None:
        return {"stopped_at": "seal"}
    found = janus.slices(table, **config["columns"], **config["janus"], seed=config["seed"])
    return found | {"stopped_at": None, **folder.uses_of_test_set()}


def _report(folder: RunFolder, result: dict[str, Any]) -> Report:
    return Report(
        lambda: report.render(result).encode(errors="replace"),
        lambda: summary.show(result),
        lambda: summary.figures(result),
    )


STUDY = Study(default_config, prepare, result, _report)
