"""The step that chooses the dial's layer, from how propensity responds at each one on dev."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float

from sakiko_jax.artifacts.direction import Direction
from sakiko_jax.chat.openers import propensity
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.grid import Grid
from sakiko_jax.studies.propensity.choices import LayerMap, LayerResponse
from sakiko_jax.studies.propensity.config import SITE
from sakiko_jax.studies.propensity.inputs import Inputs

_MONOTONICITY_MARGIN = 0.05


def map_layers(
    inputs: Inputs, checkpointed: Checkpointed, vectors: dict[int, Float[np.ndarray, " D"]]
) -> LayerMap:
    """Adds each layer's direction at each strength, on the first `dial.map_rows` dev queries.

    Args:
      inputs: The config and the queries.
      checkpointed: The model, and where its work is kept.
      vectors: A direction `[D]` for each of `inputs.layers`.

    Returns:
      How propensity responded.
    """
    dial, depth = inputs.config.dial, inputs.model.identity.layers
    direction, strengths = Direction(vectors, SITE), (0, *dial.strengths)
    grid = Grid.of(direction, depth, inputs.layers, ["add"], strengths, random=0, seed=0)
    rows = inputs.encoded(inputs.queries["dev"][: dial.map_rows])
    scores_by_layer = checkpointed.edited("Layer map", rows, grid.edits())
    responses = [
        _response(layer, propensity(scores, inputs.openers))
        for layer, scores in zip(grid.vectors, scores_by_layer, strict=True)
    ]
    return {"strengths": list(grid.strengths), "layers": responses}


def choose_layer(responses: Sequence[LayerResponse], deepest: float) -> int:
    """Of the layers within 0.05 of the best monotonicity, the one with the widest range.

    Args:
      responses: From the map.
      deepest: Layers beyond it are left out. At the very top a direction only pushes the opener's
        logit, and calls come out broken.

    >>> figures = [(0, 1.0, 0.2), (1, 0.97, 0.6), (2, 0.5, 0.8), (3, 1.0, 0.9)]
    >>> responses = [{"layer": i, "monotonicity": m, "range": r} for i, m, r in figures]
    >>> choose_layer(responses, deepest=2.5)
    1
    """
    allowed = [response for response in responses if response["layer"] <= deepest]
    floor = max(response["monotonicity"] for response in allowed) - _MONOTONICITY_MARGIN
    monotone = [response for response in allowed if response["monotonicity"] >= floor]
    return max(monotone, key=lambda response: response["range"])["layer"]


def _response(layer: int, propensities: Float[np.ndarray, "strengths rows"]) -> LayerResponse:
    means = propensities.mean(axis=1)
    return {
        "layer": layer,
        "mean": means.tolist(),
        "range": float(np.ptp(np.exp(propensities).mean(axis=1))),
        "monotonicity": _rank_correlation(means),
    }


def _rank_correlation(values: Float[np.ndarray, " n"]) -> float:
    """Spearman's, with the order in which the values stand; zero if they are all equal."""
    ranks = pd.Series(values).rank()
    return float(np.corrcoef(ranks, range(len(ranks)))[0, 1]) if np.ptp(ranks) else 0.0
