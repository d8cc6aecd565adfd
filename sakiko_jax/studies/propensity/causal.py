"""The step that checks the direction's effect: add it, clamp it and ablate it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from sakiko_jax.studies.propensity.dial import Dial
from sakiko_jax.studies.propensity.fitting import Fit
from sakiko_jax.studies.propensity.records import ALL_TOOLS, Setting, settings_over


def choose_clamp_values(fit: Fit, count: int) -> list[float]:
    """So many even steps over twice the span of the fitted rows' projections on the direction.

    Zero is always among them, since clamping there should match ablation.

    >>> choose_clamp_values(Fit(np.array([2.0]), activations=np.array([[2.5], [5.5]])), 7)
    [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]
    """
    projections = fit.activations @ fit.vector / np.linalg.norm(fit.vector)
    margin = np.ptp(projections) / 2
    values = np.linspace(projections.min() - margin, projections.max() + margin, count)
    return sorted({0.0, *values.tolist()})


def measure(dial: Dial, clamp_values: Sequence[float]) -> list[pd.DataFrame]:
    """Records of the test queries: the opener under each op, and replies when clamped or ablated.

    The replies with the direction added are those of `call_rates`.
    """
    config, queries = dial.inputs.config, dial.inputs.queries["test"]
    scored = {
        "add": settings_over(config.dial.strengths, config.dial.random),
        **_clamped_and_ablated(clamp_values, config.dial.random),
    }
    written = _clamped_and_ablated(clamp_values, config.generation.random)
    return [
        dial.measure_openers(ALL_TOOLS, queries, scored),
        *(dial.measure_replies(ALL_TOOLS, queries, x, op=op) for op, x in written.items()),
    ]


def _clamped_and_ablated(clamp_values: Sequence[float], random: int) -> dict[str, list[Setting]]:
    directions = range(1 + random)
    return {
        "clamp": [Setting(direction, value) for value in clamp_values for direction in directions],
        "ablate": [Setting(direction, 0.0) for direction in directions],
    }
