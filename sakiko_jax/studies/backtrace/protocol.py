"""Backtrace's steps in order. Nothing is fitted, so the seal is empty and no task is held out."""

from typing import Any

import pandas as pd
from ml_collections import FrozenConfigDict

from sakiko_jax.runs.files import digest
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import Prepared, Study, configs
from sakiko_jax.studies.backtrace.config import KEYS
from sakiko_jax.studies.backtrace.interview import Interview
from sakiko_jax.studies.backtrace.records import to_records, to_table
from sakiko_jax.studies.backtrace.report import report
from sakiko_jax.studies.backtrace.responders import Responder, responder_for
from sakiko_jax.studies.backtrace.result import BacktraceResult, result
from sakiko_jax.studies.backtrace.tasks import Task, read_tasks
from sakiko_jax.studies.backtrace.team import Team


def prepare(config: FrozenConfigDict, model: Any) -> Prepared:
    """Checks the config and reads the tasks. `model` is as in `responder_for`."""
    tasks, team = read_tasks(config), Team.of(config.team)
    responder = responder_for(config, model)

    def develop(folder: RunFolder) -> None:
        folder.seal({})

    def test(folder: RunFolder) -> None:
        interview = Interview(config, responder, folder)
        records = to_records(interview.alone(tasks))
        if team:
            records += to_records(interview.in_teams(tasks, team), team)
        rows = [
            {"id": task.id, "task": task.text, "gold": task.answer, "form": task.form}
            for task in tasks
        ]
        folder.finish(to_table(records), pd.DataFrame(rows))

    return Prepared(_plan(config, responder, tasks), develop, test, holds_out=False)


def _plan(config: FrozenConfigDict, responder: Responder, tasks: list[Task]) -> dict[str, Any]:
    # Where the endpoint is, and how hard it is pressed, change no reply. A URL may hold a secret.
    endpoint = {"temperature": config.endpoint.temperature}
    return {
        "config": configs.planned(config) | {"endpoint": endpoint},
        **responder.planned([task.text for task in tasks]),
        "data": {"rows": digest([vars(task) | {"origin": ""} for task in tasks])},
    }


STUDY: Study[BacktraceResult] = Study(KEYS, prepare, result, report)
