"""Which latents a probe reads: those that best separate its classes."""

import numpy as np
from jaxtyping import Float, Int

from sakiko_jax import sae
from sakiko_jax.artifacts.monitor import Activations, row_chunks
from sakiko_jax.studies.monitor.autoencoders import Autoencoders


def best_features(
    autoencoders: Autoencoders,
    activations: Activations,
    labels: Int[np.ndarray, " rows"],
    keep: int,
) -> Int[np.ndarray, "features 2"]:
    """Ranks the latents of all layers by the F statistic of a one-way ANOVA.

    Args:
      autoencoders: By layer.
      activations: Of train rows, by layer, `[rows, D]`.
      labels: Each row's class, `[rows]`.
      keep: The most features to return. Latents that never fire are left out, but one feature is
        always returned.

    Returns:
      Pairs of a layer and a latent, the best first, `[features, 2]`.
    """
    membership = np.equal.outer(np.unique(labels), labels).astype(float)
    by_layer = {
        layer: _variance_between_classes(autoencoders[layer], x, membership)
        for layer, x in activations.items()
    }
    features = [(layer, i) for layer, shares in by_layer.items() for i in range(len(shares))]
    shares = np.concatenate(list(by_layer.values()))
    count = max(1, min(keep, (shares >= 0).sum()))
    return np.array(features)[np.argsort(-shares, kind="stable")[:count]]


def _variance_between_classes(
    autoencoder: sae.Autoencoder,
    x: Float[np.ndarray, "rows D"],
    membership: Float[np.ndarray, "classes rows"],
) -> Float[np.ndarray, " latents"]:
    """As a share of each latent's variance; -1 for one that never fires.

    The share orders latents as F does, and is never infinite.
    """
    class_sums, squares = np.zeros((len(membership), 1)), np.zeros(1)
    for rows in row_chunks(len(x)):
        latents = np.asarray(autoencoder.encode(x[rows]), float)
        class_sums = class_sums + membership[:, rows] @ latents
        squares = squares + np.square(latents).sum(axis=0)
    class_sizes = membership.sum(axis=1, keepdims=True)
    from_mean = np.square(class_sums.sum(axis=0)) / len(x)
    between = (np.square(class_sums) / class_sizes).sum(axis=0) - from_mean
    total = np.maximum(squares - from_mean, 1e-30)
    return np.where(squares == 0, -1, between / total)
