"""A sweep's dry run: what it will cost, worked out without the weights."""

from typing import TypedDict

from sakiko_jax.backends.interface import Forecast
from sakiko_jax.studies.checkpointing import prompts_and_candidates
from sakiko_jax.studies.sweep.inputs import Inputs


class Cost(TypedDict):
    """What `--dry-run --json` prints.

    Attributes:
      cells: In the grid.
      arms: On dev: every direction at every cell.
      tokens: Computed on both splits, once prefixes are shared.
      records: Written on both splits.
      peak_bytes: On each device.
      seconds: On this machine, without compiling.
    """

    cells: int
    arms: int
    tokens: int
    records: int
    peak_bytes: int
    seconds: float


def estimate(inputs: Inputs) -> Cost:
    """The cost of both steps, for the model that the config names."""
    cells = sum(map(len, inputs.grid.cell_groups()))
    directions = inputs.grid.direction_count
    arms = {"dev": cells * directions, "test": directions}
    forecasts = [_forecast(inputs, split, count) for split, count in arms.items()]
    return {
        "cells": cells,
        "arms": arms["dev"],
        "tokens": sum(forecast.tokens for forecast in forecasts),
        "records": sum(count * len(inputs.rows[split]) for split, count in arms.items()),
        "peak_bytes": int(max(forecast.peak_bytes for forecast in forecasts)),
        "seconds": sum(forecast.seconds for forecast in forecasts),
    }


def _forecast(inputs: Inputs, split: str, arms: int) -> Forecast:
    # The layers of the best cells are not known yet, so test's arms too are spread evenly.
    layers = list(inputs.grid.vectors)
    prompts, candidates = prompts_and_candidates([row.encoded for row in inputs.rows[split]])
    forecast = inputs.model.forecast(prompts, candidates, dict.fromkeys(layers, arms / len(layers)))
    assert forecast is not None, "Only a user's own model has none."
    return forecast
