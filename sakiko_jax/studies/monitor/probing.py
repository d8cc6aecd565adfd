"""Fitting and applying each task's probes: the one on SAE features, and its baselines.

A probe is named by what it reads and by its task, as in "sae_need" or "raw_risk". That is also the
column of the records that holds its probabilities.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from ml_collections import FrozenConfigDict

from sakiko_jax import probes
from sakiko_jax.artifacts.monitor import TIERS, Head, Monitor, head_arrays, head_from, latents
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.studies.monitor.autoencoders import Autoencoders
from sakiko_jax.studies.monitor.capture import Captured
from sakiko_jax.studies.monitor.selection import best_features

RAW_MAIN = "raw_main"
# What a turn's number says differs between data sets, so others would only weaken that baseline.
_WITHOUT_EXTRA = (RAW_MAIN, "turn")
_TURNS = 10  # Each of the first few has a weight of its own.


class Task(NamedTuple):
    """What a probe predicts.

    Attributes:
      name: "need" or "risk".
      column: Of the rows, with each one's class. A row with a negative class is left out.
      classes: How many there are.
      baselines: What the simpler probes read: "raw" is the residual stream of all the chosen
        layers, "opener" is the model's own log-probability of opening a call, and "turn" is the
        turn's number. `RAW_MAIN` is "raw" fitted without `extra.path`, if that is set.
    """

    name: str
    column: str
    classes: int
    baselines: tuple[str, ...]


TASKS = {
    "need": Task("need", "needed", 2, ("raw", RAW_MAIN, "opener", "turn")),
    "risk": Task("risk", "tier", len(TIERS), ("raw",)),
}


class Labels(NamedTuple):
    """One task's labels on the train and dev rows.

    Attributes:
      task: That they are for.
      values: Each row's class, `[rows]`.
      train: The train rows that have one, `[rows]`.
      dev: The dev rows that have one, `[rows]`.
      extra: The rows from `extra.path`, `[rows]`.
    """

    task: Task
    values: Int[np.ndarray, " rows"]
    train: Bool[np.ndarray, " rows"]
    dev: Bool[np.ndarray, " rows"]
    extra: Bool[np.ndarray, " rows"]

    def train_shares(self) -> list[float]:
        """Each class's share of the train rows."""
        counts = np.bincount(self.values[self.train], minlength=self.task.classes)
        return (counts / self.train.sum()).tolist()


def learnable_tasks(rows: pd.DataFrame) -> list[Labels]:
    """Given the train and dev rows, the labels of each task that has two or more train classes."""
    in_train, learnable = (rows["split"] == "train").to_numpy(), []
    for task in TASKS.values():
        values = rows[task.column].to_numpy()
        known = values >= 0
        labels = Labels(task, values, in_train & known, ~in_train & known, rows["extra"].to_numpy())
        if len(np.unique(values[labels.train])) > 1:
            learnable.append(labels)
    return learnable


def fit_sae_probe(
    labels: Labels, captured: Captured, autoencoders: Autoencoders, config: FrozenConfigDict
) -> tuple[Head, Float[np.ndarray, "train features"]]:
    """Selects features on the train rows, and fits a probe to them.

    Args:
      labels: Of the train and dev rows.
      captured: On the same rows.
      autoencoders: By layer.
      config: Of which `features.keep` and `probe` apply.

    Returns:
      The probe with its features, and their values on the train rows, `[train, features]`.
    """
    train, keep = labels.train, config.features.keep
    features = best_features(
        autoencoders, captured.activations_of(train), labels.values[train], keep
    )
    values = latents(autoencoders, captured.activations, features)
    return _fit(values, labels, config.probe)._replace(features=features), values[train]


def fit_baselines(labels: Labels, captured: Captured, settings: FrozenConfigDict) -> Arrays:
    """Fits the simpler probes that the one on SAE features is set against.

    Args:
      labels: Of the train and dev rows.
      captured: On the same rows.
      settings: A config's `probe` section.

    Returns:
      Their arrays, named for the seal.
    """
    arrays, without_extra = {}, labels._replace(train=labels.train & ~labels.extra)
    for baseline in labels.task.baselines:
        if baseline == RAW_MAIN and not labels.extra.any():
            continue
        its_labels = without_extra if baseline in _WITHOUT_EXTRA else labels
        head = _fit(_baseline_input(baseline, captured), its_labels, settings)
        for key, array in head_arrays(head).items():
            arrays[f"{baseline}_{labels.task.name}-{key}"] = array
    return arrays


def probabilities(
    monitor: Monitor, sealed: Arrays, captured: Captured
) -> dict[str, Float[np.ndarray, "rows classes"]]:
    """Applies every probe.

    Args:
      monitor: The autoencoders, and the probes on their features.
      sealed: With the arrays from `fit_baselines`.
      captured: On the rows to classify.

    Returns:
      By the probe's name, each row's probability of each class, `[rows, classes]`.
    """
    by_probe = {f"sae_{name}": p for name, p in monitor.chances(captured.activations).items()}
    for task in (TASKS[name] for name in monitor.heads):
        for baseline in task.baselines:
            probe = f"{baseline}_{task.name}"
            if f"{probe}-bias" in sealed:
                x = _baseline_input(baseline, captured)
                by_probe[probe] = head_from(sealed, probe).chances(x, task.classes)
    return by_probe


def _baseline_input(baseline: str, captured: Captured) -> Float[np.ndarray, "rows inputs"]:
    if baseline == "opener":
        return captured.opener[:, None]
    if baseline == "turn":
        turns = captured.earlier_turns
        return np.column_stack([turns, np.eye(_TURNS + 1)[np.minimum(turns, _TURNS)]])
    return np.hstack(list(captured.activations.values()))


def _fit(x: Float[np.ndarray, "rows inputs"], labels: Labels, settings: FrozenConfigDict) -> Head:
    """Fits on train rows with each penalty, and keeps the fit that makes dev labels most likely."""
    classes, codes = np.unique(labels.values[labels.train], return_inverse=True)
    fit = probes.fit_logistic if len(classes) == 2 else probes.fit_softmax
    no_features = np.zeros((1, 2), int)  # A checkpoint cannot hold an empty array.
    heads = [
        Head(no_features, fit(x[labels.train], codes, c, settings.l1_ratio), classes)
        for c in settings.c
    ]
    dev_labels = labels.values[labels.dev]

    def dev_log_likelihood(head: Head) -> float:
        predicted = head.chances(x[labels.dev], labels.task.classes)
        return np.log(1e-12 + predicted[np.arange(len(dev_labels)), dev_labels]).sum()

    return max(heads, key=dev_log_likelihood)
