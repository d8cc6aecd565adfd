"""The need probe's top features against random ones: zeroed in it, and removed in the model.

The paper does only the first, which shows what the probe uses. The second asks whether the model
uses them too.
"""

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from ml_collections import FrozenConfigDict

from sakiko_jax.artifacts.monitor import SITE, Activations, Monitor, latents
from sakiko_jax.chat.openers import propensity
from sakiko_jax.engine.scoring import Progress
from sakiko_jax.interventions import Edit
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.stats.precision import frozen_stream
from sakiko_jax.studies.checkpointing import (
    Checkpointed,
    Encoded,
    fingerprint,
    prompts_and_candidates,
)
from sakiko_jax.studies.monitor.inputs import Inputs
from sakiko_jax.studies.monitor.probing import TASKS

FeatureSets = Int[np.ndarray, "sets size"]
"""Indices into the need probe's features. A column's features are all from one layer."""


def feature_sets(monitor: Monitor, order: list[int], config: FrozenConfigDict) -> FeatureSets:
    """The set of top features, and then random sets with as many from each layer.

    A random set takes a top feature only where its layer has too few others.

    Args:
      monitor: Whose need probe has the features.
      order: Their indices, the most important first.
      config: Of which `ablation` and `seed` apply.

    Returns:
      `[1 + ablation.random, size]`, where `size` is at most `ablation.features`.
    """
    layer_of, stream = monitor.heads["need"].features[:, 0], frozen_stream(config.seed)
    top = sorted(order[: config.ablation.features], key=lambda i: layer_of[i])
    layers, counts = np.unique(layer_of[top], return_counts=True)

    def random_set() -> Int[np.ndarray, " size"]:
        drawn = []
        for layer, count in zip(layers, counts, strict=True):
            shuffled = stream.permutation(np.flatnonzero(layer_of == layer))
            top_last = np.argsort(np.isin(shuffled, top), kind="stable")
            drawn.append(shuffled[top_last][:count])
        return np.concatenate(drawn)

    return np.array([top, *(random_set() for _ in range(config.ablation.random))])


def in_probe(
    monitor: Monitor, sets: FeatureSets, activations: Activations
) -> Float[np.ndarray, "rows sets"]:
    """Sets each set's features to zero in the need probe's input.

    Args:
      monitor: The autoencoders and the probe.
      sets: From `feature_sets`, `[sets, size]`.
      activations: By layer, `[rows, D]`.

    Returns:
      The probe's probability that a tool is needed, `[rows, sets]`.
    """
    head = monitor.heads["need"]
    values = latents(monitor.autoencoders, activations, head.features)
    every_feature = np.arange(len(head.features))
    masks = [~np.isin(every_feature, ablated) for ablated in sets]
    classes = TASKS["need"].classes
    return np.column_stack([head.chances(values * kept, classes)[:, 1] for kept in masks])


def in_model(
    monitor: Monitor, sets: FeatureSets, inputs: Inputs, checkpointed: Checkpointed
) -> pd.Series:
    """Projects each set's decoder directions out of the model's residual stream.

    Args:
      monitor: The autoencoders, and the probe that lists the features.
      sets: From `feature_sets`, `[sets, size]`.
      inputs: Of whose test rows the first `ablation.rows` are scored.
      checkpointed: The model, and where its work is kept.

    Returns:
      Indexed as those rows are, the log-probability of opening a call under each set, `[sets]`.
    """
    edits = _edits(monitor, sets)
    rows = inputs.split("test").head(inputs.config.ablation.rows)

    def compute(part: list[Encoded], progress: Progress) -> Arrays:
        # One entry, so that the edits are applied together.
        ((_, scores),) = inputs.model.score_each(*prompts_and_candidates(part), [edits], progress)
        return {"opener": propensity(scores, part[0].candidates).T}

    key = [fingerprint(edit) for edit in edits]
    scored = checkpointed.by_rows(
        "Ablation in the model", inputs.encoded_for(rows), key, compute, times=len(sets)
    )
    return pd.Series(list(scored["opener"]), rows.index)


def _edits(monitor: Monitor, sets: FeatureSets) -> list[Edit]:
    """An edit for each column of `sets`, with an arm for each set."""
    features, edits = monitor.heads["need"].features[sets], []
    layer_of_column, latent = features[0, :, 0], features[:, :, 1]
    for layer in np.unique(layer_of_column).tolist():
        directions = monitor.autoencoders[layer].w_dec[latent[:, layer_of_column == layer]]
        # Made orthogonal, or removing one direction would bring part of another back.
        bases = np.linalg.qr(np.swapaxes(directions, 1, 2))[0].astype(np.float32)  # [sets, D, n]
        for direction in np.moveaxis(bases, 2, 0):
            edits.append(Edit("ablate", SITE, layer, direction, np.zeros(len(sets))))
    return edits
