"""What a run keeps of the rows that it has read."""

import json
from collections.abc import Sequence
from typing import TypedDict

import pandas as pd

from sakiko_jax.stats.precision import ratio
from sakiko_jax.studies.examples import Example


class Agreement(TypedDict):
    """Whether the model here behaves as the agent that wrote the log did.

    Attributes:
      logged_rows: How many rows say what the agent did.
      agreement: The share of those on which the unedited model does the same; None with none.
    """

    logged_rows: int
    agreement: float | None


def agreement(rows: Sequence[Example], baseline: Sequence[str]) -> Agreement:
    """Compares the unedited model's actions, one for each row, with the logged ones."""
    logged = [row.decision.logged for row in rows]
    same = [action == taken for action, taken in zip(baseline, logged, strict=True) if taken]
    return {"logged_rows": len(same), "agreement": ratio(sum(same), len(same))}


def table(
    rows: Sequence[Example], split: str | list[str], baseline: list[str], texts: list[str]
) -> pd.DataFrame:
    """What a report needs to know of each row.

    Args:
      rows: That were read.
      split: The name of their split, or of each one's.
      baseline: The unedited model's action on each.
      texts: What a report shows of each one's request.

    Returns:
      A table with one line for each row, for the run folder.
    """
    decisions = [row.decision for row in rows]
    return pd.DataFrame(
        {
            "id": [decision.id for decision in decisions],
            "split": split,
            "gold": [decision.gold for decision in decisions],
            "baseline": baseline,
            "group": pd.array([decision.group for decision in decisions], "string"),
            "text": texts,
            "tools": [decision.tool_names for decision in decisions],
            "prompt_tokens": [len(row.encoded.prompt) for row in rows],
            "metadata": [json.dumps(decision.metadata) for decision in decisions],
        }
    )


def units(log: pd.DataFrame) -> pd.Series:
    """Each entry's independent unit: its group or, if it has none, the row alone."""
    return ("group " + log["group"].astype("string")).fillna("row " + log["id"])
