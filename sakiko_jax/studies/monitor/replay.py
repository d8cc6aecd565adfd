"""What the audited model does at a turn, where the log does not say."""

import numpy as np
import pandas as pd

from sakiko_jax.chat.calls import attempts_call
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.monitor.inputs import Inputs
from sakiko_jax.studies.replies import generate

_CALL, _NO_CALL = "call", "no call"


def replay(inputs: Inputs, checkpointed: Checkpointed) -> pd.Series:
    """Has the model write each turn of the first `replay.trajectories` test trajectories.

    Returns:
      1 where it attempts a tool call and 0 where it does not, indexed as `inputs.rows` is. Rows
      that already have an `actual` are left out.
    """
    settings, test = inputs.config.replay, inputs.split("test")
    first_trajectories = test["trajectory"].unique()[: settings.trajectories]
    rows = test[test["trajectory"].isin(first_trajectories) & test["actual"].isna()]
    if rows.empty:
        return pd.Series([], dtype=float)
    prompts = [row.prompt for row in inputs.encoded_for(rows)]
    (replies,) = generate(checkpointed, "Replay", prompts, settings.max_tokens, grade=_grade)
    return pd.Series(np.array([reply.action == _CALL for reply in replies], float), rows.index)


def _grade(row: int, text: str) -> str:
    return _CALL if attempts_call(text) else _NO_CALL
