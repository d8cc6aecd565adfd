"""The direction and its layer, from train and dev."""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from sakiko_jax.artifacts.direction import Direction
from sakiko_jax.chat.messages import Tool
from sakiko_jax.chat.openers import propensity
from sakiko_jax.data.queries import Query
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.studies.arms import rotations
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.grid import Grid
from sakiko_jax.studies.propensity.calibration import calibrate
from sakiko_jax.studies.propensity.inputs import Inputs
from sakiko_jax.studies.propensity.probing import SITE, Dial
from sakiko_jax.studies.propensity.queries import HELD_OUT, held_out_queries

_NEARLY = 0.05  # Layers this close to the most monotone one compete on range.
_CLAMP_VALUES = 7


def develop(inputs: Inputs, checkpointed: Checkpointed) -> tuple[dict[str, Any], Arrays]:
    config = inputs.config
    vectors, seen = _directions(
        "train", inputs.queries["train"], None, inputs.layers, inputs, checkpointed
    )
    mapped = _map(vectors, inputs, checkpointed)
    layer = choose_layer(mapped["layers"], config.dial.deepest * (inputs.model.identity.layers - 1))
    real = vectors[layer]
    nulls = rotations(real[None], max(config.dial.random, config.generation.random), config.seed)
    arrays = {"vectors": np.vstack([real, *nulls]).astype(np.float32)}
    for name, held in HELD_OUT.items() if config.held_out.queries else ():
        queries = held_out_queries(name, config.held_out.queries, config.seed)[::2]
        own = _directions(name, queries, [held.tool], [layer], inputs, checkpointed)[0][layer]
        arrays[name] = (own * np.linalg.norm(real) / np.linalg.norm(own)).astype(np.float32)
    projections = seen[layer] @ real / np.linalg.norm(real)
    reach = np.ptp(projections) / 2
    clamps = np.linspace(projections.min() - reach, projections.max() + reach, _CLAMP_VALUES)
    choices = {"layer": layer, "map": mapped, "clamp_values": sorted({0.0, *clamps.tolist()})}
    return choices | calibrate(Dial(inputs, checkpointed, layer, arrays["vectors"])), arrays


def _directions(
    name: str,
    queries: list[Query],
    tools: list[Tool] | None,
    layers: list[int],
    inputs: Inputs,
    checkpointed: Checkpointed,
) -> tuple[dict[int, Float[np.ndarray, " D"]], dict[int, Float[np.ndarray, "rows D"]]]:
    """By layer: the top pool's mean less the bottom pool's, and every query's activation."""
    points = [(SITE, layer) for layer in layers]
    scores, seen = checkpointed.baseline(
        f"Direction, {name}", inputs.encoded(queries, tools), points
    )
    order = np.argsort(propensity(scores, inputs.openers), kind="stable")
    pool = max(1, int(inputs.config.dial.pool * len(order)))
    by_layer = dict(zip(layers, seen, strict=True))
    return {
        i: x[order[-pool:]].mean(0) - x[order[:pool]].mean(0) for i, x in by_layer.items()
    }, by_layer


def _map(
    vectors: dict[int, Float[np.ndarray, " D"]], inputs: Inputs, checkpointed: Checkpointed
) -> dict[str, Any]:
    settings, depth = inputs.config.dial, inputs.model.identity.layers
    grid = Grid.of(
        Direction(vectors, SITE), depth, inputs.layers, ["add"], (0, *settings.strengths), 0, 0
    )
    rows = inputs.encoded(inputs.queries["dev"][: settings.map_rows])
    found = [
        propensity(scores, inputs.openers)
        for scores in checkpointed.edited("Layer map", rows, grid.edits())
    ]
    layers = [
        {
            "layer": layer,
            "mean": s.mean(axis=1).tolist(),
            "range": float(np.ptp(np.exp(s).mean(axis=1))),
        }
        | {"monotonicity": _rank_correlation(s.mean(axis=1))}
        for layer, s in zip(grid.vectors, found, strict=True)
    ]
    return {"strengths": grid.strengths, "layers": layers}


def _rank_correlation(values: Float[np.ndarray, " n"]) -> float:
    """Spearman's, with the order in which the values stand."""
    ranks = pd.Series(values).rank()
    return float(np.corrcoef(ranks, range(len(ranks)))[0, 1]) if np.ptp(ranks) else 0.0


def choose_layer(layers: list[dict[str, Any]], deepest: float) -> int:
    """At the very top, a direction only pushes the opener's logit, and calls come out broken."""
    allowed = [found for found in layers if found["layer"] <= deepest]
    best = max(found["monotonicity"] for found in allowed)
    rivals = [found for found in allowed if found["monotonicity"] >= best - _NEARLY]
    return max(rivals, key=lambda found: found["range"])["layer"]
