"""The monitor's steps in order: fit on train and dev, seal, then score test and transfer rows."""

import dataclasses
import functools
from typing import Any

import pandas as pd
from ml_collections import FrozenConfigDict

from sakiko_jax.artifacts.monitor import NAME, Monitor
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.runs.files import digest
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import Prepared, Study
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.models import portable_name
from sakiko_jax.studies.monitor import alerts, autoencoders, model_ablation, probe_ablation, probing
from sakiko_jax.studies.monitor.capture import capture
from sakiko_jax.studies.monitor.config import KEYS, TRANSFER
from sakiko_jax.studies.monitor.explanation import explain
from sakiko_jax.studies.monitor.inputs import Inputs, read_inputs
from sakiko_jax.studies.monitor.replay import actual_calls
from sakiko_jax.studies.monitor.report import report
from sakiko_jax.studies.monitor.result import (
    Choices,
    FittedTask,
    MonitorResult,
    result,
    sealed_choices,
)


def prepare(config: FrozenConfigDict, model: Any) -> Prepared:
    """Checks the config and reads the trajectories. `model` is the user's, or None."""
    inputs = read_inputs(config, model)
    develop, test = functools.partial(_develop, inputs), functools.partial(_test, inputs)
    return Prepared(inputs.plan(), develop, test).with_parser_version()


def _develop(inputs: Inputs, folder: RunFolder) -> None:
    """Autoencoders, features and probes come from train rows, and penalties and alerts from dev."""
    config, checkpointed = inputs.config, Checkpointed(inputs.model, folder, inputs.config)
    rows = inputs.split("train", "dev")
    folder.note_fitted_rows(_row_keys(inputs, rows))
    captured = capture("Capture on train and dev", rows, inputs, checkpointed)

    in_train, given = (rows["split"] == "train").to_numpy(), inputs.given_autoencoders
    saes = given or autoencoders.train(captured.activations, in_train, config, folder)
    quality = autoencoders.quality(saes, captured.activations, in_train, trained=not given)

    heads, baselines = {}, Arrays()
    tasks: dict[str, FittedTask] = {}
    for labels in probing.learnable_tasks(rows):
        head, train_values = probing.fit_sae_probe(labels, captured, saes, config)
        baselines |= probing.fit_baselines(labels, captured, config.probe)
        train_texts = rows["text"][labels.train].tolist()
        explanation = explain(head, train_values, train_texts, inputs, checkpointed)
        heads[labels.task.name] = head
        tasks[labels.task.name] = {"shares": labels.train_shares(), **explanation}

    monitor = Monitor(saes, heads, config.features.last, config.probe.band)
    dev = rows[~in_train].assign(actual=actual_calls("dev", inputs, checkpointed))
    p_tool = {
        probe.removesuffix("_need"): probabilities[~in_train, 1]
        for probe, probabilities in probing.probabilities(monitor, baselines, captured).items()
        if probe.endswith("_need")
    }
    calibrated = alerts.calibrate(dev, p_tool, config.alerts.false_alarms)
    choices: Choices = {"tasks": tasks, "autoencoders": quality, "alert_thresholds": calibrated}
    folder.seal(choices, baselines | monitor.arrays(), rows)


def _test(inputs: Inputs, folder: RunFolder) -> None:
    """The records are the test and transfer rows, with a column for each thing that is measured."""
    config, checkpointed = inputs.config, Checkpointed(inputs.model, folder, inputs.config)
    rows = inputs.split("test", TRANSFER)
    folder.open_test(_row_keys(inputs, rows))
    sealed = folder.sealed_arrays()
    monitor = Monitor.from_arrays(sealed, config.features.last, config.probe.band)

    captured = capture("Capture on test", rows, inputs, checkpointed)
    records = rows.assign(opener=captured.opener)

    for probe, probabilities in probing.probabilities(monitor, sealed, captured).items():
        records[probe] = list(probabilities)
    records["actual"] = records["actual"].fillna(actual_calls("test", inputs, checkpointed))

    order = sealed_choices(folder)["tasks"]["need"]["order"]
    sets = probe_ablation.feature_sets(monitor, order, config)
    records["ablated_in_probe"] = list(probe_ablation.in_probe(monitor, sets, captured.activations))
    if config.ablation.rows:
        on_test = captured.activations_of((rows["split"] == "test").to_numpy())
        matched = model_ablation.matched_sets(monitor, order, on_test, config)
        records = records.join(model_ablation.measure(monitor, matched, inputs, checkpointed))
    folder.finish(records)


def _row_keys(inputs: Inputs, rows: pd.DataFrame) -> list[str]:
    return [digest(row.prompt)[:24] for row in inputs.encoded_for(rows)]


def _artifacts(folder: RunFolder, result: MonitorResult) -> dict[str, bytes]:
    """The file that `load_monitor` reads."""
    config = folder.plan()["config"]
    last, band = config["features"]["last"], config["probe"]["band"]
    monitor = Monitor.from_arrays(folder.sealed_arrays(), last, band)
    thresholds = {
        alert: calibrated["thresholds"]["sae"]
        for alert, calibrated in result.get("alert_thresholds", {}).items()
        if calibrated["thresholds"]
    }
    monitor = dataclasses.replace(monitor, thresholds=thresholds)
    return {NAME: monitor.to_bytes({**result["model"], "name": portable_name(result["model"])})}


STUDY: Study[MonitorResult] = Study(KEYS, prepare, result, report, _artifacts)
