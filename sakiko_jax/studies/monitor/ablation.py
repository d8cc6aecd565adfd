"""The need probe's top features against random ones: zeroed in it, and removed in the model."""

import numpy as np
from jaxtyping import Float, Int

from sakiko_jax.artifacts.monitor import SITE, Activations, Monitor, latents
from sakiko_jax.interventions import Edit
from sakiko_jax.stats.precision import frozen_stream


def feature_sets(
    monitor: Monitor, order: list[int], size: int, random: int, seed: int
) -> Int[np.ndarray, "sets size"]:
    """Places among the probe's features. First the top ones; then others from the same layers."""
    layers, stream = monitor.heads["need"].features[:, 0], frozen_stream(seed)
    top = sorted(order[:size], key=layers.__getitem__)
    wanted = np.unique(layers[top], return_counts=True)

    def drawn(layer: int, count: int) -> np.ndarray:
        own = stream.permutation(np.flatnonzero(layers == layer))
        return own[np.argsort(np.isin(own, top), kind="stable")][:count]

    return np.array([top, *(np.concatenate([*map(drawn, *wanted)]) for _ in range(random))])


def in_probe(
    monitor: Monitor, seen: Activations, sets: Int[np.ndarray, "sets size"]
) -> Float[np.ndarray, "rows sets"]:
    head = monitor.heads["need"]
    table, places = (
        latents(monitor.autoencoders, seen, head.features),
        np.arange(len(head.features)),
    )
    return np.column_stack([head.chances(table * ~np.isin(places, own), 2)[:, 1] for own in sets])


def in_model(monitor: Monitor, sets: Int[np.ndarray, "sets size"]) -> list[Edit]:
    """An arm for each set. Directions are made orthogonal, or one ablation would undo another."""
    features, edits = monitor.heads["need"].features[sets], []
    for layer in np.unique(features[0, :, 0]).tolist():
        rows = monitor.autoencoders[layer].w_dec[features[:, features[0, :, 0] == layer, 1]]
        bases = np.linalg.qr(np.swapaxes(rows, 1, 2))[0].astype(np.float32)
        edits += [
            Edit("ablate", SITE, layer, v, np.zeros(len(sets))) for v in np.moveaxis(bases, 2, 0)
        ]
    return edits
