"""Does the model use the need probe's top features? They are removed from it, and so are others.

A feature that fires often and strongly disturbs the model more when it is removed, whatever it
means. So each top feature is set against random ones of its layer that are about as active.
"""

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from ml_collections import FrozenConfigDict

from sakiko_jax import sae
from sakiko_jax.artifacts.monitor import SITE, Activations, Monitor, row_chunks
from sakiko_jax.backends.ported import PortedModel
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
from sakiko_jax.studies.monitor.replay import written_calls

FeatureSets = Int[np.ndarray, "sets size 2"]
"""A layer and a latent for each feature of each set. A column's features are from one layer."""

_NEIGHBOURS = 10  # A random feature is one of so many that are nearest in activity.
_FLOOR = 1e-3  # Under a logarithm, so that latents which all but never fire are alike.


def matched_sets(
    monitor: Monitor, order: list[int], activations: Activations, config: FrozenConfigDict
) -> FeatureSets:
    """The set of top features, and then random sets that match it feature by feature.

    Args:
      monitor: The autoencoders, and the need probe.
      order: Indices into that probe's features, the most important first.
      activations: On which activity is measured, by layer, `[rows, D]`. No label is read.
      config: Of which `ablation` and `seed` apply.

    Returns:
      `[1 + ablation.random, size, 2]`, where `size` is at most `ablation.features`. A random set
      takes a top feature only where its layer has too few others.
    """
    top = monitor.heads["need"].features[order[: config.ablation.features]]
    sets, stream = np.tile(top, (1 + config.ablation.random, 1, 1)), frozen_stream(config.seed)
    for layer in np.unique(top[:, 0]).tolist():
        columns = np.flatnonzero(top[:, 0] == layer)
        activity = np.log(_FLOOR + _activity(monitor.autoencoders[layer], activations[layer]))
        distances = np.abs(activity[top[columns, 1], None] - activity).sum(axis=-1)
        for drawn in sets[1:]:
            taken = top[columns, 1].tolist()
            for column, distance in zip(columns, distances, strict=True):
                nearest = np.argsort(distance, kind="stable")
                if len(free := nearest[~np.isin(nearest, taken)][:_NEIGHBOURS]):
                    taken.append(stream.choice(free))
                    drawn[column, 1] = taken[-1]
    return sets


def measure(
    monitor: Monitor, sets: FeatureSets, inputs: Inputs, checkpointed: Checkpointed
) -> pd.DataFrame:
    """Projects each set's decoder directions out of the residual stream, at every position.

    Args:
      monitor: The autoencoders.
      sets: From `matched_sets`.
      inputs: Of whose test rows the first `ablation.rows` are used.
      checkpointed: The model, and where its work is kept.

    Returns:
      Indexed as those rows are, `ablated_in_model`: the log-probability of opening a call under
      each set, `[sets]`. And `ablated_calls`: whether the written reply attempts one, unedited and
      then under each set, `[1 + sets]`. That is left out if `replay.trajectories` is 0, or for a
      user's own model, which writes under only one edit.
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
    columns = {"ablated_in_model": list(scored["opener"])}
    if inputs.config.replay.trajectories and isinstance(inputs.model, PortedModel):
        unedited = written_calls("Replies before ablation", rows, None, inputs, checkpointed)
        ablated = written_calls("Replies after ablation", rows, edits, inputs, checkpointed)
        columns["ablated_calls"] = list(np.vstack([unedited, ablated]).T)
    return pd.DataFrame(columns, rows.index)


def _activity(
    autoencoder: sae.Autoencoder, x: Float[np.ndarray, "rows D"]
) -> Float[np.ndarray, "latents 3"]:
    """For each latent: how often it fires, how much it adds, and how much ablation would remove."""
    lengths = np.linalg.norm(autoencoder.w_dec, axis=1)
    directions = np.asarray(autoencoder.w_dec) / np.maximum(lengths, _FLOOR)[:, None]
    totals = np.zeros((len(lengths), 3))
    for rows in row_chunks(len(x)):
        latents = np.asarray(autoencoder.encode(x[rows]))
        measures = latents > 0, latents * lengths, np.abs(x[rows] @ directions.T)
        totals += np.stack(measures, axis=-1).sum(axis=0)
    return totals / len(x)


def _edits(monitor: Monitor, sets: FeatureSets) -> list[Edit]:
    """An edit for each column of `sets`, with an arm for each set."""
    layer_of_column, latent, edits = sets[0, :, 0], sets[:, :, 1], []
    for layer in np.unique(layer_of_column).tolist():
        directions = monitor.autoencoders[layer].w_dec[latent[:, layer_of_column == layer]]
        # Made orthogonal, or removing one direction would bring part of another back.
        bases = np.linalg.qr(np.swapaxes(directions, 1, 2))[0].astype(np.float32)  # [sets, D, n]
        for direction in np.moveaxis(bases, 2, 0):
            edits.append(Edit("ablate", SITE, layer, direction, np.zeros(len(sets))))
    return edits
