"""What is read from the unedited model just before each turn."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from sakiko_jax.artifacts.monitor import SITE, Activations
from sakiko_jax.chat.openers import propensity
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.monitor.inputs import Inputs


class Captured(NamedTuple):
    """The model's state on some rows.

    Attributes:
      opener: The log-probability that its reply opens a tool call, `[rows]`.
      activations: By layer, `resid_post` averaged over the prompt's last tokens, `[rows, D]`.
      earlier_turns: How many the assistant has taken, `[rows]`.
    """

    opener: Float[np.ndarray, " rows"]
    activations: Activations
    earlier_turns: Int[np.ndarray, " rows"]

    def activations_of(self, rows: Bool[np.ndarray, " rows"]) -> Activations:
        """The activations of the rows that a mask selects."""
        return {layer: values[rows] for layer, values in self.activations.items()}


def capture(title: str, rows: pd.DataFrame, inputs: Inputs, checkpointed: Checkpointed) -> Captured:
    """Reads the openers' scores and the activations together.

    Args:
      title: Of the progress bar.
      rows: Some of `inputs.rows`.
      inputs: Their tokens, and the layers to read.
      checkpointed: The model, and where its work is kept.
    """
    encoded, points = inputs.encoded_for(rows), [(SITE, layer) for layer in inputs.layers]
    scores, activations = checkpointed.baseline(title, encoded, points, inputs.config.features.last)
    opener = propensity(scores, encoded[0].candidates)
    by_layer = dict(zip(inputs.layers, activations, strict=True))
    return Captured(opener, by_layer, rows["earlier_turns"].to_numpy())
