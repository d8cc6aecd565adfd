"""The step that checks the direction's effect on propensity: add it, clamp it and ablate it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from sakiko_jax.studies.propensity.dial import Dial
from sakiko_jax.studies.propensity.fitting import Fit
from sakiko_jax.studies.propensity.records import ALL_TOOLS, Setting, settings_over

_CLAMP_VALUES = 7


def choose_clamp_values(fit: Fit) -> list[float]:
    """Even steps over twice the span of the fitted rows' projections on the direction.

    Zero is always among them, since clamping there should match ablation.

    >>> choose_clamp_values(Fit(np.array([2.0]), activations=np.array([[2.5], [5.5]])))
    [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]
    """
    projections = fit.activations @ fit.vector / np.linalg.norm(fit.vector)
    margin = np.ptp(projections) / 2
    values = np.linspace(projections.min() - margin, projections.max() + margin, _CLAMP_VALUES)
    return sorted({0.0, *values.tolist()})


def measure(dial: Dial, clamp_values: Sequence[float]) -> pd.DataFrame:
    """Records of the test queries' propensity under each op, for real and random directions."""
    strengths, random = dial.inputs.config.dial.strengths, dial.inputs.config.dial.random
    directions = range(1 + random)
    settings_by_op = {
        "add": settings_over(strengths, random),
        "clamp": [Setting(direction, value) for value in clamp_values for direction in directions],
        "ablate": [Setting(direction, 0.0) for direction in directions],
    }
    return dial.measure_openers(ALL_TOOLS, dial.inputs.queries["test"], settings_by_op)
