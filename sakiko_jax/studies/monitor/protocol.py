"""The monitor's protocol: fit on train and dev, then score sealed and transfer rows, frozen."""

from typing import Any

import numpy as np
import pandas as pd
from ml_collections import FrozenConfigDict

from sakiko_jax.artifacts.monitor import NAME, Monitor, head_from
from sakiko_jax.chat.calls import attempts_call
from sakiko_jax.chat.openers import propensity
from sakiko_jax.engine.scoring import Progress
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.runs.files import digest
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import Prepared, Report, Study
from sakiko_jax.studies.checkpointing import (
    Checkpointed,
    Encoded,
    fingerprint,
    prompts_and_candidates,
)
from sakiko_jax.studies.models import portable_name
from sakiko_jax.studies.monitor import ablation, development, report
from sakiko_jax.studies.monitor.config import default_config
from sakiko_jax.studies.monitor.inputs import Inputs
from sakiko_jax.studies.monitor.report import figures
from sakiko_jax.studies.monitor.result import result
from sakiko_jax.studies.replies import generate


def prepare(config: FrozenConfigDict, model: Any) -> Prepared:
    inputs = Inputs.read(config, model)

    def develop(folder: RunFolder) -> None:
        folder.seal(*development.develop(inputs, Checkpointed(inputs.model, folder, config)))

    def test(folder: RunFolder) -> None:
        rows, checkpointed = (
            inputs.split("test", "transfer"),
            Checkpointed(inputs.model, folder, config),
        )
        folder.open_test([digest(inputs.encoded[i].prompt)[:24] for i in rows.index])
        arrays, settings = folder.sealed_arrays(), config.ablation
        monitor = Monitor.from_arrays(arrays, config.features.last, config.probe.band)
        opener, seen = inputs.measure("Capture on test", rows, checkpointed)
        read = {f"sae_{task}": list(table) for task, table in monitor.chances(seen).items()}
        for task in monitor.heads:
            for name, table in development.baselines(task, opener, seen).items():
                head = head_from(arrays, f"{name}_{task}")
                read[f"{name}_{task}"] = list(head.chances(table, development.TASKS[task][1]))
        order = folder.sealed_choices()["tasks"]["need"]["order"]
        sets = ablation.feature_sets(
            monitor, order, settings.features, settings.random, config.seed
        )
        records = rows.assign(
            opener=opener, ablated_in_probe=list(ablation.in_probe(monitor, seen, sets)), **read
        )
        if settings.rows:
            records["ablated_in_model"] = _ablated(
                inputs, checkpointed, ablation.in_model(monitor, sets)
            )
        records["actual"] = records["actual"].fillna(_replayed(inputs, checkpointed))
        folder.finish(records)

    return Prepared(inputs.plan(), develop, test)


def _ablated(inputs: Inputs, checkpointed: Checkpointed, edits: list) -> pd.Series:
    """For the first test rows, the opener's log-probability under each arm."""

    def compute(part: list[Encoded], progress: Progress) -> Arrays:
        ((_, scores),) = inputs.model.score_each(*prompts_and_candidates(part), [edits], progress)
        return {"opener": propensity(scores, part[0].candidates).T}

    index = inputs.split("test").index[: inputs.config.ablation.rows]
    rows = [inputs.encoded[i] for i in index]
    found = checkpointed.by_rows(
        "Ablation in the model",
        rows,
        [*map(fingerprint, edits)],
        compute,
        times=len(edits[0].strength),
    )
    return pd.Series(list(found["opener"]), index)


def _replayed(inputs: Inputs, checkpointed: Checkpointed) -> pd.Series:
    """Whether the model makes a call in the first test trajectories, if the log does not say."""
    rows, settings = inputs.split("test"), inputs.config.replay
    rows = rows[
        rows["trajectory"].isin(rows["trajectory"].unique()[: settings.trajectories])
        & rows["actual"].isna()
    ]
    if rows.empty:
        return pd.Series([], dtype=float)
    prompts = [inputs.encoded[i].prompt for i in rows.index]
    (replies,) = generate(checkpointed, "Replay", prompts, settings.max_tokens)
    called = [attempts_call(reply.text) for reply in replies]
    return pd.Series(np.array(called, float), rows.index)


def _report(folder: RunFolder, result: dict[str, Any]) -> Report:
    document = report.build(result)
    return Report(document.html, document.show, lambda: figures(result))


def _artifacts(folder: RunFolder, result: dict[str, Any]) -> dict[str, bytes]:
    config = folder.plan()["config"]
    monitor = Monitor.from_arrays(
        folder.sealed_arrays(), config["features"]["last"], config["probe"]["band"]
    )
    return {NAME: monitor.to_bytes(result["model"] | {"name": portable_name(result["model"])})}


STUDY = Study(default_config, prepare, result, _report, _artifacts)
