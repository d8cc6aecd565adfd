"""Each layer's sparse autoencoder: the user's or one trained here, and how good it is."""

from collections.abc import Callable
from typing import TypedDict

import numpy as np
from jaxtyping import Bool, Float
from ml_collections import FrozenConfigDict

from sakiko_jax import sae
from sakiko_jax.artifacts.monitor import Activations, row_chunks
from sakiko_jax.backends.interface import Identity
from sakiko_jax.errors import InputError
from sakiko_jax.runs import checkpoints
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.sae.formats import check_training_point
from sakiko_jax.sae.training import train_in_stages

Autoencoders = dict[int, sae.Autoencoder]  # By layer.

_BATCH = 256


class Quality(TypedDict):
    """How well one layer's autoencoder describes the activations.

    Attributes:
      layer: That it reads.
      trained: Whether it was trained in this run.
      explained_variance: On dev rows, about the train rows' mean; None if there is no variance.
      dead: The share of its latents that no train row uses.
    """

    layer: int
    trained: bool
    explained_variance: float | None
    dead: float


def load(config: FrozenConfigDict, layers: list[int], model: Identity) -> Autoencoders:
    """Loads the user's autoencoders; none if `sae.path` is empty.

    Args:
      config: In whose `sae.path`, "{layer}" stands for a layer's number.
      layers: That are read.
      model: Whose width they must have.

    Raises:
      InputError: If one file is named for several layers, or a file is unusable or was trained
        on another site or layer.
    """
    if not config.sae.path:
        return {}
    if "{layer}" not in config.sae.path and len(config.features.layers) != 1:
        raise InputError("sae.path needs {layer} in it, unless features.layers names just one.")
    loaded = {}
    for layer in layers:
        path = config.sae.path.replace("{layer}", str(layer))
        loaded[layer] = sae.load(path)
        check_training_point(path, layer)
        model.check_width(f"The SAE {path}", len(loaded[layer].b_dec))
    return loaded


def train(
    activations: Activations,
    in_train: Bool[np.ndarray, " rows"],
    config: FrozenConfigDict,
    folder: RunFolder,
) -> Autoencoders:
    """Trains a TopK autoencoder for each layer.

    Args:
      activations: By layer, `[rows, D]`.
      in_train: The rows to train on, `[rows]`.
      config: Of which `sae` and `seed` apply.
      folder: Whose checkpoints keep each stage of training, for a resumed run.
    """
    options = {key: config.sae[key] for key in ("latents", "k", "steps", "learning_rate")}

    def train_layer(layer: int, x: Float[np.ndarray, "train D"]) -> sae.Autoencoder:
        def remember(step: int, compute: Callable[[], Arrays]) -> Arrays:
            return checkpoints.restore_or_compute(
                folder.checkpoints / f"sae-{layer}-{step}", compute
            )

        return train_in_stages(remember, x, **options, batch=min(_BATCH, len(x)), seed=config.seed)

    return {layer: train_layer(layer, x[in_train]) for layer, x in activations.items()}


def quality(
    autoencoders: Autoencoders,
    activations: Activations,
    in_train: Bool[np.ndarray, " rows"],
    trained: bool,
) -> list[Quality]:
    """Measures each layer's autoencoder.

    Args:
      autoencoders: By layer.
      activations: Of train and dev rows, by layer, `[rows, D]`.
      in_train: Which of them are train rows, `[rows]`.
      trained: Whether the autoencoders were trained in this run.
    """
    return [
        {
            "layer": layer,
            "trained": trained,
            "explained_variance": _explained_variance(
                autoencoders[layer], x[~in_train], x[in_train].mean(axis=0)
            ),
            "dead": _dead_share(autoencoders[layer], x[in_train]),
        }
        for layer, x in activations.items()
    ]


def _explained_variance(
    autoencoder: sae.Autoencoder, x: Float[np.ndarray, "rows D"], mean: Float[np.ndarray, " D"]
) -> float | None:
    residual = sum(
        float(np.square(autoencoder.decode(autoencoder.encode(x[rows])) - x[rows]).sum())
        for rows in row_chunks(len(x))
    )
    total = float(np.square(x - mean).sum())
    return 1 - residual / total if total else None


def _dead_share(autoencoder: sae.Autoencoder, x: Float[np.ndarray, "rows D"]) -> float:
    active_by_chunk = [
        (np.asarray(autoencoder.encode(x[rows])) > 0).any(axis=0) for rows in row_chunks(len(x))
    ]
    return float(1 - np.any(active_by_chunk, axis=0).mean())
