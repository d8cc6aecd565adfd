"""The files that lm-evaluation-harness writes with `--log_samples`."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from sakiko_jax.data import columns
from sakiko_jax.data.evaluations.evaluation import (
    Answers,
    Evaluation,
    Marks,
    number,
    one_filter,
    written_answers,
)

_REPLY_COLUMNS = ("arguments", "resps", "filtered_resps", "filter", "metrics")
_HASHES = ("doc_hash", "prompt_hash", "target_hash")
_USUAL_METRICS = ("acc", "exact_match")
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)

# For these the harness logs what its average is made from, and not the example's own score.
_OWN_SCORE: dict[str, Callable[[Any], float]] = {
    "perplexity": lambda log_likelihood: math.exp(min(-log_likelihood, 700)),
    "word_perplexity": lambda pair: math.exp(min(-pair[0] / pair[1], 700)),
    "byte_perplexity": lambda pair: math.exp(min(-pair[0] / pair[1], 700)),
    "bits_per_byte": lambda pair: -pair[0] / pair[1] / math.log(2),
    "brier_score": lambda pair: sum((p - (i == pair[0])) ** 2 for i, p in enumerate(pair[1])),
    "likelihood": lambda pair: float(pair[1][pair[0]]),
    "bypass": lambda _: math.nan,
}
_CHOICE_LENGTH: dict[str, Callable[[str], int]] = {
    "acc_norm": len,
    "acc_bytes": lambda choice: len(choice.encode()),
}


def is_samples(frame: pd.DataFrame) -> bool:
    """Whether a table has the columns of the harness's samples."""
    return {"doc_id", "target", "filtered_resps", "arguments"} <= set(frame.columns)


def read(samples: pd.DataFrame, answer_filter: str | None) -> Evaluation | None:
    """Reads the samples of a task of any type.

    Args:
      samples: From `read_table`.
      answer_filter: Which of the harness's filters to take, if the file has several.

    Returns:
      None if the table is not the harness's.

    Raises:
      InputError: If the filter is unknown or needs to be named.
    """
    if not is_samples(samples):
        return None
    by_row = columns.text(samples, "filter") if "filter" in samples else pd.Series(["none"])
    rows = one_filter(samples, by_row, answer_filter, "filters")
    metrics = _metrics(samples)
    in_filter = [name for name in metrics if rows[name].notna().any()]
    return Evaluation(
        tool="lm-evaluation-harness",
        rows=rows,
        ids=columns.text(rows, "doc_id"),
        scores={name: np.array([_score(name, x) for x in rows[name]]) for name in in_filter},
        outputs=[*_REPLY_COLUMNS, *_HASHES, *metrics],
        contents=("doc_hash", "doc", "target"),
        answers=functools.partial(_answers, rows),
    )


def _metrics(samples: pd.DataFrame) -> list[str]:
    """Older releases do not list them, and then they are all the other columns."""
    lists = (x for x in samples.get("metrics", ()) if isinstance(x, list | np.ndarray))
    listed = {str(name) for names in lists for name in names}
    others = {"doc_id", "doc", "target", *_REPLY_COLUMNS, *_HASHES}
    names = [c for c in samples.columns if (c in listed if listed else c not in others)]
    return sorted(names, key=lambda name: name not in _USUAL_METRICS)


def _score(metric: str, value: Any) -> float:
    value = value.tolist() if isinstance(value, np.ndarray) else value
    try:
        if metric in _OWN_SCORE:
            return float(_OWN_SCORE[metric](value))
        if not isinstance(value, list | tuple):
            return number(value)
        if "f1" in metric or "mcc" in metric:
            gold, predicted = value
            return float(gold == predicted) if np.isscalar(gold) else math.nan
        # One flag for each of an example's instructions, as in IFEval.
        return float(all(value)) if value and all(type(x) is bool for x in value) else math.nan
    except _MALFORMED:
        return math.nan


def _answers(rows: pd.DataFrame, marks: Marks) -> Answers | None:
    try:
        replies = [responses[0] for responses in rows["filtered_resps"]]
        if all(isinstance(reply, str) for reply in replies):
            return written_answers([str(x) for x in rows["target"]], replies, marks.right)
        return _chosen_answers(rows, marks)
    except _MALFORMED:
        return None


def _chosen_answers(rows: pd.DataFrame, marks: Marks) -> Answers | None:
    """None unless the choices differ, and one target for each example accounts for the marks."""
    choices_by_row, chosen = [], []
    for arguments, responses in zip(rows["arguments"], rows["filtered_resps"], strict=True):
        choices = _continuations(arguments)
        # Each choice's response begins with its log-likelihood.
        scores = np.array([float(response[0]) for response in responses])
        if "acc_mutual_info" in rows:  # Each choice is then scored again with no context.
            choices, (scores, alone) = choices[: len(choices) // 2], np.split(scores, 2)
            scores = scores - alone if marks.metric == "acc_mutual_info" else scores
        if length := _CHOICE_LENGTH.get(marks.metric):
            scores = scores / [max(length(choice.removeprefix(" ")), 1) for choice in choices]
        choices_by_row.append([choice.strip() for choice in choices])
        chosen.append(int(np.argmax(scores)))
    # As in WinoGrande, whose choices are contexts for one continuation.
    if all(len(set(choices)) < 2 for choices in choices_by_row):
        return None
    # A target is a choice's index in some tasks and its text in others; the marks tell which.
    as_index, as_text = [], []
    for target, choices in zip(rows["target"], choices_by_row, strict=True):
        text = str(target).strip()
        as_index.append(_index(text, [str(i) for i in range(len(choices))]))
        as_text.append(_index(text, choices))
    for gold in (as_index, as_text):
        if min(gold) >= 0 and (np.equal(chosen, gold) == marks.right).all():
            break
    else:
        return None
    # The choices' own text can name the actions only if all rows have the same, distinct ones.
    first = choices_by_row[0]
    shared = all(choices == first for choices in choices_by_row) and len(set(first)) == len(first)
    label = first.__getitem__ if shared else "choice {}".format
    return Answers(list(map(label, gold)), list(map(label, chosen)), are_written=False)


def _continuations(arguments: Any) -> list[str]:
    if isinstance(arguments, dict):
        return [request["arg_1"] for request in arguments.values() if request]
    return [continuation for _, continuation in arguments]  # As older releases write them.


def _index(value: Any, values: list) -> int:
    return values.index(value) if value in values else -1
