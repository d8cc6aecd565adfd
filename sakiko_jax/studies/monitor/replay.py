"""What the audited model does at a turn, where the log does not say."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from sakiko_jax.chat.calls import attempts_call
from sakiko_jax.interventions import Edits
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.monitor.inputs import Inputs
from sakiko_jax.studies.replies import generate


def actual_calls(split: str, inputs: Inputs, checkpointed: Checkpointed) -> pd.Series:
    """Whether the model makes a call at each turn of a split.

    Args:
      split: Its name.
      inputs: Where the log gives no `actual`, the model writes each turn of the split's first
        `replay.trajectories` trajectories.
      checkpointed: The model, and where its replies are kept.

    Returns:
      1, 0, or NaN if it is unknown, indexed as `inputs.rows` is.
    """
    rows = inputs.split(split)
    first_trajectories = rows["trajectory"].unique()[: inputs.config.replay.trajectories]
    unknown = rows[rows["trajectory"].isin(first_trajectories) & rows["actual"].isna()]
    if unknown.empty:
        return rows["actual"]
    (called,) = written_calls(f"Replay on {split}", unknown, None, inputs, checkpointed)
    return rows["actual"].fillna(pd.Series(called, unknown.index))


def written_calls(
    title: str, rows: pd.DataFrame, edits: Edits, inputs: Inputs, checkpointed: Checkpointed
) -> Float[np.ndarray, "arms rows"]:
    """Has the model write some turns.

    Args:
      title: Of the progress bar.
      rows: Some of `inputs.rows`.
      edits: Applied together, each with an arm axis. None is one unedited arm.
      inputs: The rows' tokens, and `replay.max_tokens`.
      checkpointed: The model, and where its replies are kept.

    Returns:
      1 where a reply attempts a tool call and 0 where it does not, `[arms, rows]`.
    """
    prompts = [row.prompt for row in inputs.encoded_for(rows)]
    by_arm = generate(checkpointed, title, prompts, inputs.config.replay.max_tokens, edits)
    return np.array([[attempts_call(reply.text) for reply in arm] for arm in by_arm], float)
