"""The paper's ablation: the need probe's top features, and random ones, are zeroed in its input.

The top features are those with most weight in the probe, so they are bound to matter most to it.
This is kept for comparison with the paper. `model_ablation` has the test that can fail.
"""

import numpy as np
from jaxtyping import Float, Int
from ml_collections import FrozenConfigDict

from sakiko_jax.artifacts.monitor import Activations, Monitor, latents
from sakiko_jax.stats.precision import frozen_stream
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
