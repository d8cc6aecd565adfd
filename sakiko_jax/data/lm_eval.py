"""The files that lm-evaluation-harness writes with `--log_samples`."""

from typing import Any

import numpy as np
import pandas as pd

from sakiko_jax.errors import InputError


def is_samples(frame: pd.DataFrame) -> bool:
    return {"doc_id", "target", "filtered_resps", "arguments"} <= set(frame.columns)


def predictions(samples: pd.DataFrame, answer_filter: str | None = None) -> pd.DataFrame:
    """Columns id, gold and prediction, agreeing with the harness on which rows are correct."""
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
    options = [_choices(arguments) for arguments in rows["arguments"]]
    if min(map(len, options)) < 2:
        raise ValueError("a row has only one choice")
    chosen = np.array(
        [np.argmax([float(r[0]) for r in replies]) for replies in rows["filtered_resps"]]
    )
    targets = [str(target).strip() for target in rows["target"]]
    # A target is a choice's index in some tasks and its text in others; `acc` tells which.
    readings = (
        [_place(t, [str(i) for i in range(len(o))]) for t, o in zip(targets, options, strict=True)],
        [_place(t, o) for t, o in zip(targets, options, strict=True)],
    )
    right = rows["acc"].to_numpy(float) > 0
    gold = next((g for g in readings if min(g) >= 0 and ((chosen == g) == right).all()), None)
    if gold is None:
        raise ValueError("its targets name no choices in a way that agrees with `acc`")
    shared = all(o == options[0] for o in options) and len(set(options[0])) == len(options[0])
    label = options[0].__getitem__ if shared else "choice {}".format
    return [label(k) for k in gold], [label(k) for k in chosen]


def _choices(arguments: dict | list) -> list[str]:
    if isinstance(arguments, list):  # Older releases write (context, continuation) pairs.
        return [continuation.strip() for _, continuation in arguments]
    return [request["arg_1"].strip() for request in arguments.values()]


def _place(value: Any, values: list) -> int:
    return values.index(value) if value in values else -1
