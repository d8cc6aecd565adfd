"""The step that asks whether the dial carries over to tools that it was not fitted on.

Each held-out tool is offered alone. Most of its queries fit a direction of its own, and on the
rest that direction is compared with the dial's.
"""

import dataclasses

import numpy as np
import pandas as pd
from jaxtyping import Float

from sakiko_jax.data.queries import Query
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.propensity.dial import Dial
from sakiko_jax.studies.propensity.fitting import fit_directions
from sakiko_jax.studies.propensity.held_out_tools import HELD_OUT, fitting_and_test_queries
from sakiko_jax.studies.propensity.inputs import Inputs
from sakiko_jax.studies.propensity.records import TOOL_DIRECTION, Setting, settings_over

_POOL = 0.25  # A tool has fewer queries than the dial, so its pools are a larger share.


def fit_tool_directions(
    inputs: Inputs, checkpointed: Checkpointed, layer: int, real: Float[np.ndarray, " D"]
) -> Arrays:
    """Fits each held-out tool's own direction, in the way that the dial's was fitted.

    Args:
      inputs: The config, and how queries become prompts.
      checkpointed: The model, and where its work is kept.
      layer: Of the dial.
      real: The dial's direction, `[D]`, whose norm they are given.

    Returns:
      A direction `[D]` by each tool's name; none if `held_out.queries` is 0.
    """
    if not inputs.config.held_out.queries:
        return {}
    directions = {}
    for name, held_out in HELD_OUT.items():
        fitting_queries, _ = _queries(inputs, name)
        rows = inputs.encoded(fitting_queries, [held_out.tool])
        vector = fit_directions(inputs, checkpointed, name, rows, [layer], _POOL)[layer].vector
        norm_matched = vector * np.linalg.norm(real) / np.linalg.norm(vector)
        directions[name] = norm_matched.astype(np.float32)
    return directions


def measure(dial: Dial, sealed: Arrays) -> list[pd.DataFrame]:
    """Scores the opener under the dial's direction, random ones, and each tool's own.

    Args:
      dial: As it was sealed.
      sealed: The sealed arrays, with what `fit_tool_directions` gave among them.

    Returns:
      Records for each tool that has a direction, with its name as the harness.
    """
    strength, random = dial.inputs.config.held_out.strength, dial.inputs.config.dial.random
    settings = [*settings_over([strength], random), Setting(TOOL_DIRECTION, strength)]
    tables = []
    for name, held_out in HELD_OUT.items():
        if name in sealed:
            _, queries = _queries(dial.inputs, name)
            # It goes last, where `TOOL_DIRECTION` finds it as an index.
            extended = dataclasses.replace(dial, vectors=np.vstack([dial.vectors, sealed[name]]))
            tables.append(
                extended.measure_openers(name, queries, {"add": settings}, [held_out.tool])
            )
    return tables


def _queries(inputs: Inputs, name: str) -> tuple[list[Query], list[Query]]:
    return fitting_and_test_queries(name, inputs.config.held_out.queries, inputs.config.seed)
