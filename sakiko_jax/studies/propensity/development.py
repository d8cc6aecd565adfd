"""The direction, its layer, its working range and each target's strength, from train and dev."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from sakiko_jax.data.chat import Tool
from sakiko_jax.data.queries import Query
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.steering.direction import Direction
from sakiko_jax.steering.sweeping import Grid, rotations
from sakiko_jax.studies.openers import propensity
from sakiko_jax.studies.passes import Passes
from sakiko_jax.studies.propensity.generated import HELD_OUT, held_out_queries
from sakiko_jax.studies.propensity.inputs import MALFORMED, NO_CALL, Inputs
from sakiko_jax.studies.propensity.probing import SITE, Dial, arms_over

_NEARLY = 0.05  # Layers this close to the most monotone one compete on range.
_REFINEMENTS, _CLOSE_ENOUGH = 2, 0.02
_CLAMP_VALUES = 7

Rates = dict[float, dict[str, float]]  # By strength.


def develop(inputs: Inputs, passes: Passes) -> tuple[dict[str, Any], Arrays]:
    config = inputs.config
    vectors, seen = _directions(
        "train", inputs.queries["train"], None, inputs.layers, inputs, passes
    )
    mapped = _map(vectors, inputs, passes)
    layer = choose_layer(
        mapped["layers"], config.dial.deepest * (inputs.subject.identity.layers - 1)
    )
    real = vectors[layer]
    nulls = rotations(real[None], max(config.dial.random, config.generation.random), config.seed)
    arrays = {"vectors": np.vstack([real, *nulls]).astype(np.float32)}
    for name, held in HELD_OUT.items() if config.held_out.queries else ():
        queries = held_out_queries(name, config.held_out.queries, config.seed)[::2]
        own = _directions(name, queries, [held.tool], [layer], inputs, passes)[0][layer]
        arrays[name] = (own * np.linalg.norm(real) / np.linalg.norm(own)).astype(np.float32)
    projections = seen[layer] @ real / np.linalg.norm(real)
    reach = np.ptp(projections) / 2
    clamps = np.linspace(projections.min() - reach, projections.max() + reach, _CLAMP_VALUES)
    choices = {"layer": layer, "map": mapped, "clamp_values": sorted({0.0, *clamps.tolist()})}
    return choices | _calibrate(Dial(inputs, passes, layer, arrays["vectors"])), arrays


def _directions(
    name: str,
    queries: list[Query],
    tools: list[Tool] | None,
    layers: list[int],
    inputs: Inputs,
    passes: Passes,
) -> tuple[dict[int, Float[np.ndarray, " D"]], dict[int, Float[np.ndarray, "rows D"]]]:
    """By layer: the top pool's mean less the bottom pool's, and every query's activation."""
    points = [(SITE, layer) for layer in layers]
    scores, seen = passes.baseline(f"Direction, {name}", inputs.encoded(queries, tools), points)
    order = np.argsort(propensity(scores, inputs.openers), kind="stable")
    pool = max(1, int(inputs.config.dial.pool * len(order)))
    by_layer = dict(zip(layers, seen, strict=True))
    return {
        i: x[order[-pool:]].mean(0) - x[order[:pool]].mean(0) for i, x in by_layer.items()
    }, by_layer


def _map(
    vectors: dict[int, Float[np.ndarray, " D"]], inputs: Inputs, passes: Passes
) -> dict[str, Any]:
    settings, depth = inputs.config.dial, inputs.subject.identity.layers
    grid = Grid.of(
        Direction(vectors, SITE), depth, inputs.layers, ["add"], (0, *settings.strengths), 0, 0
    )
    rows = inputs.encoded(inputs.queries["dev"][: settings.map_rows])
    found = [
        propensity(scores, inputs.openers)
        for scores in passes.edited("Layer map", rows, grid.edits())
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


def _calibrate(dial: Dial) -> dict[str, Any]:
    config = dial.inputs.config

    def measured(arms: list) -> Rates:
        actions = dial.replies("dev", dial.inputs.queries["dev"], arms).groupby("strength")[
            "action"
        ]
        return {
            float(strength): {
                "rate": float((own != NO_CALL).mean()),
                "malformed": float((own == MALFORMED).mean()),
            }
            for strength, own in actions
        }

    rates = measured(arms_over(config.dial.strengths, 0))
    low, high = working_range(rates, config.generation.max_malformed)
    usable = {
        strength: found["rate"] for strength, found in rates.items() if low <= strength <= high
    }
    for _ in range(_REFINEMENTS):
        missed = [
            t
            for t in config.dial.targets
            if all(abs(r - t) > _CLOSE_ENOUGH for r in usable.values())
        ]
        if fresh := sorted(
            {x for target in missed if (x := solve(usable, target)) is not None} - set(usable)
        ):
            usable |= {x: found["rate"] for x, found in measured([(0, x) for x in fresh]).items()}
    return {
        "dev_rates": [{"strength": strength} | found for strength, found in rates.items()],
        "working_range": [low, high],
        "targets": [{"target": t, "strength": solve(usable, t)} for t in config.dial.targets],
    }


def working_range(rates: Rates, allowance: float) -> tuple[float, float]:
    """The strengths around zero at which few more replies are malformed calls than at zero."""
    broken = [
        x for x, found in rates.items() if found["malformed"] > rates[0]["malformed"] + allowance
    ]
    floor, ceiling = (
        max((x for x in broken if x < 0), default=-np.inf),
        min((x for x in broken if x > 0), default=np.inf),
    )
    inside = [x for x in rates if floor < x < ceiling]
    return min(inside), max(inside)


def solve(rates: dict[float, float], target: float) -> float | None:
    """Where the curve crosses the target, nearest to zero. None if it never does.

    >>> solve({-1: 0.0, 0: 0.5, 1: 1.0, 2: 0.5}, 0.75), solve({0: 0.5, 1: 0.6}, 0.9)
    (0.5, None)
    """
    points = sorted(rates.items())
    found = [x for x, rate in points if abs(rate - target) <= _CLOSE_ENOUGH]
    if not found:
        found = [
            x0 + (x1 - x0) * (target - y0) / (y1 - y0)
            for (x0, y0), (x1, y1) in itertools.pairwise(points)
            if min(y0, y1) < target < max(y0, y1)
        ]
    return min(found, key=abs, default=None)
