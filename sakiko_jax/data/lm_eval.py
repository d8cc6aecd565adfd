"""The files that lm-evaluation-harness writes with `--log_samples`."""

from typing import Any

import numpy as np
import pandas as pd

from sakiko_jax.errors import InputError


def is_samples(frame: pd.DataFrame) -> bool:
    """Whether a table has the columns of the harness's samples."""
    return {"doc_id", "target", "filtered_resps", "arguments"} <= set(frame.columns)


def predictions(samples: pd.DataFrame, answer_filter: str | None = None) -> pd.DataFrame:
    """Reads each sample's gold answer and prediction.

    Args:
      samples: From `read_table`: a multiple-choice task with `acc`, or a generation task with
        `exact_match`.
      answer_filter: Which of the harness's filters to take, if the file has several.

    Returns:
      The columns id, gold and prediction. The last two are equal just where the harness marked the
      row correct.

    Raises:
      InputError: If the task is of neither kind, or the filter is unknown or needs to be named.
    """
    name = samples.attrs["name"]
    filters = sorted(set(samples.get("filter", ["none"])))
    if answer_filter not in filters and (answer_filter or len(filters) > 1):
        raise InputError(f"{name} has the filters {', '.join(filters)}. Name one with --filter.")
    rows = samples[samples["filter"] == answer_filter] if len(filters) > 1 else samples
    try:
        generated = isinstance(rows["filtered_resps"].iloc[0][0], str)
        gold, predicted = _generated(rows) if generated else _multiple_choice(rows)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise InputError(
            f"{name} is neither a multiple-choice task with `acc` nor a generation task with "
            f"`exact_match` ({error})."
        ) from error
    table = pd.DataFrame({"id": rows["doc_id"], "gold": gold, "prediction": predicted})
    table.attrs["name"] = name
    return table


def _generated(rows: pd.DataFrame) -> tuple[list[str], list[str]]:
    gold, predicted = [str(target).strip() for target in rows["target"]], []
    for truth, replies, right in zip(
        gold, rows["filtered_resps"], rows["exact_match"], strict=True
    ):
        reply = replies[0].strip()
        # The harness normalises both sides in its own way, so its judgement stands.
        alike = reply.removesuffix(".0") == truth.removesuffix(".0")
        predicted.append(truth if float(right) else f"{reply} (no match)" if alike else reply)
    return gold, predicted


def _multiple_choice(rows: pd.DataFrame) -> tuple[list[str], list[str]]:
    choices_by_row = [_choices(arguments) for arguments in rows["arguments"]]
    if min(map(len, choices_by_row)) < 2:
        raise ValueError("a row has only one choice")
    chosen = np.array([_likeliest(responses) for responses in rows["filtered_resps"]])
    # A target is a choice's index in some tasks and its text in others; `acc` tells which.
    as_index, as_text = [], []
    for target, choices in zip(rows["target"], choices_by_row, strict=True):
        text = str(target).strip()
        as_index.append(_index(text, [str(i) for i in range(len(choices))]))
        as_text.append(_index(text, choices))
    correct = rows["acc"].to_numpy(float) > 0
    for gold in (as_index, as_text):
        if min(gold) >= 0 and ((chosen == gold) == correct).all():
            break
    else:
        raise ValueError("its targets name no choices in a way that agrees with `acc`")
    # The choices' own text can name the actions only if all rows have the same, distinct ones.
    first = choices_by_row[0]
    shared = all(choices == first for choices in choices_by_row) and len(set(first)) == len(first)
    label = first.__getitem__ if shared else "choice {}".format
    return [label(index) for index in gold], [label(index) for index in chosen]


def _likeliest(responses: list) -> int:
    """Each choice's response begins with its log-likelihood."""
    return int(np.argmax([float(response[0]) for response in responses]))


def _choices(arguments: dict | list) -> list[str]:
    if isinstance(arguments, list):  # Older releases write (context, continuation) pairs.
        return [continuation.strip() for _, continuation in arguments]
    return [request["arg_1"].strip() for request in arguments.values()]


def _index(value: Any, values: list) -> int:
    return values.index(value) if value in values else -1
