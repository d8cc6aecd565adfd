"""The step that measures call rates on test, from whole replies: a call may start mid-reply."""

from collections.abc import Sequence

import pandas as pd

from sakiko_jax.studies.grid import REAL_DIRECTION
from sakiko_jax.studies.propensity.choices import Target
from sakiko_jax.studies.propensity.dial import Dial
from sakiko_jax.studies.propensity.records import ALL_TOOLS, TARGETS, Setting, settings_over


def measure(dial: Dial, targets: Sequence[Target]) -> list[pd.DataFrame]:
    """Writes replies to the test queries.

    Args:
      dial: As it was sealed.
      targets: The requested rates, with their sealed strengths.

    Returns:
      The records of each harness: all tools at every strength, all tools at the targets' strengths,
      and, with `generation.alone`, each of several tools alone at every strength.
    """
    inputs, config = dial.inputs, dial.inputs.config
    queries = inputs.queries["test"]
    settings = settings_over(config.dial.strengths, config.generation.random)
    tables = [dial.measure_replies(ALL_TOOLS, queries, settings)]
    if solved := {target["strength"] for target in targets if target["strength"] is not None}:
        at_targets = [Setting(REAL_DIRECTION, strength) for strength in sorted(solved)]
        tables.append(dial.measure_replies(TARGETS, queries, at_targets))
    are_shared = all(inputs.offered(query) == inputs.tools for query in queries)
    if config.generation.alone and are_shared and len(inputs.tools) > 1:
        for name, tool in zip(inputs.tool_names, inputs.tools, strict=True):
            tables.append(dial.measure_replies(f"{name} alone", queries, settings, [tool]))
    return tables
