"""Backtrace's protocol. Nothing is fitted, so no task is held out."""

import functools
from typing import Any

import pandas as pd
from ml_collections import ConfigDict, FrozenConfigDict

from sakiko_jax.runs.files import digest
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import Prepared, Report, Study, configs
from sakiko_jax.studies.backtrace import interview as protocol
from sakiko_jax.studies.backtrace import report, tasks
from sakiko_jax.studies.backtrace.report import figures
from sakiko_jax.studies.backtrace.responders import backend_for
from sakiko_jax.studies.backtrace.result import NUMBERS, result
from sakiko_jax.studies.configs import NOT_NEGATIVE, POSITIVE, between, one_of
from sakiko_jax.studies.models import model_keys

_RULES: dict[str, configs.Rule] = {
    "seed": configs.SEED,
    "data.answers": one_of("text", "maths", "yes or no"),
    "logic.tasks": between(0, 100_000),
    "logic.depths": (lambda x: x and 2 <= min(x) <= max(x) <= 25, "from 2 to 25"),
    "team.holder": one_of("", *protocol.ROLES),
    "detectors.similarity": configs.SHARE,
    "endpoint.concurrency": between(1, 256),
    "endpoint.length_field": one_of("max_tokens", "max_completion_tokens"),
    **dict.fromkeys(("agent.max_tokens", "agent.short_tokens", "endpoint.timeout"), POSITIVE),
    **dict.fromkeys(
        ("data.sample", "math.tasks", "endpoint.retries", "endpoint.temperature"), NOT_NEGATIVE
    ),
}


def default_config() -> ConfigDict:
    keys = {
        "study": "backtrace",
        "seed": 0,
        "data": {"path": "", "sample": 0, "answers": "text"},
        **{name: {"path": ""} for name in ("skill", "paraphrase", "misleading")},
        "logic": {"tasks": 0, "depths": (2, 4, 6, 8, 10)},
        "math": {"path": "", "tasks": 283},
        "agent": {"system": "You are a helpful assistant.", "max_tokens": 1024, "short_tokens": 48},
        "team": {"holder": "solver"},
        "detectors": {"similarity": 0.2, "judge": True},
        "endpoint": {
            "url": "",
            "model": "",
            "temperature": 0.0,
            "key_variable": "OPENAI_API_KEY",
            "length_field": "max_tokens",
            "concurrency": 8,
            "retries": 6,
            "timeout": 120.0,
        },
    }
    return ConfigDict(keys | model_keys())


def prepare(config: FrozenConfigDict, model: Any) -> Prepared:
    configs.check(config, _RULES)
    listed, backend, holder = tasks.read(config), backend_for(config, model), config.team.holder

    def test(folder: RunFolder) -> None:
        interview = protocol.Interview(config, backend, folder)
        records = protocol.records(interview.alone(listed), False, holder)
        if holder:
            records += protocol.records(interview.in_teams(listed), True, holder)
        rows = pd.DataFrame(
            [(task.id, task.text, task.answer) for task in listed], columns=["id", "task", "gold"]
        )
        folder.finish(pd.DataFrame(records).astype(dict.fromkeys(NUMBERS, float)), rows)

    # Where the endpoint is, and how hard it is pressed, change no reply. A URL may hold a secret.
    settings = configs.planned(config) | {"endpoint": {"temperature": config.endpoint.temperature}}
    data = {"rows": digest([vars(task) | {"origin": ""} for task in listed])}
    plan = {"config": settings, "model": backend.identity, "data": data}
    return Prepared(plan, functools.partial(RunFolder.seal, choices={}), test, holds_out=False)


def _report(folder: RunFolder, result: dict[str, Any]) -> Report:
    document = report.build(result)
    return Report(document.html, document.show, lambda: figures(result))


STUDY = Study(default_config, prepare, result, _report)
