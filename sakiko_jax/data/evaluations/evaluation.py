"""What the logs of all evaluation tools have in common, and which examples a metric passes."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool

from sakiko_jax.data.headers import column_key
from sakiko_jax.errors import InputError

Right = Bool[np.ndarray, " rows"]

_THRESHOLD = re.compile(r"(.+?)\s*([<>]=?)\s*([-+]?(?:\d+\.?\d*|\.\d+))")
_COMPARISONS: dict[str, Callable[[Any, float], Any]] = {
    ">=": np.greater_equal,
    ">": np.greater,
    "<=": np.less_equal,
    "<": np.less,
}
_WORDS = {"true": 1.0, "yes": 1.0, "false": 0.0, "no": 0.0}


class Answers(NamedTuple):
    """Each example's gold answer and the model's, which are equal just where it was right.

    Attributes:
      gold: As text, [rows].
      predicted: Likewise.
      are_written: Whether the model wrote its answers, as against choosing among given ones.
    """

    gold: list[str]
    predicted: list[str]
    are_written: bool


class Marks(NamedTuple):
    """Which examples one metric passes.

    Attributes:
      metric: Its name in the log, with no threshold.
      right: [rows]; false where there is no score.
      scored: Whether each has a score, [rows].
    """

    metric: str
    right: Right
    scored: Bool[np.ndarray, " rows"]


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """One run of an evaluation tool.

    Attributes:
      tool: Its name.
      rows: One for each example, indexed and named as by `read_table`.
      ids: What joins each example to its twin in another run, [rows].
      scores: By metric, a number for each example, with NaN where it has none, [rows]. The usual
        metric comes first.
      outputs: The columns that come from the model's replies, and so do not describe the examples.
      contents: Columns that two runs of one task agree on, the most telling first.
      task: Its name, if the log has one.
      groups: What repeats of one example share, [rows].
      texts: Each example's question, [rows].
      answers: Gives the `Answers` behind some marks, or None if the log does not show them.
      notes: What a reader of the result should know.
    """

    tool: str
    rows: pd.DataFrame
    ids: pd.Series
    scores: Mapping[str, np.ndarray]
    outputs: Sequence[str]
    contents: Sequence[str] = ()
    task: str | None = None
    groups: pd.Series | None = None
    texts: pd.Series | None = None
    answers: Callable[[Marks], Answers | None] = lambda marks: None
    notes: Sequence[str] = ()

    @property
    def name(self) -> str:
        """Where it came from."""
        return self.rows.attrs["name"]

    def find(self, metric: str) -> str | None:
        """The key in `scores` that `metric` names, with or without a threshold; None if none."""
        name = match[1] if (match := _THRESHOLD.fullmatch(metric)) else metric
        # Inspect's own path to a score, such as scores.choice.value, names it too.
        keys = column_key(name), column_key(re.sub(r"^scores\.([^.]+)(\.value)?", r"\1", name))
        return next((known for known in self.scores if column_key(known) in keys), None)

    def usual_metric(self) -> str:
        """The first metric that marks each example right or wrong, or failing that the first.

        Raises:
          InputError: If the log has none.
        """
        if not self.scores:
            raise InputError(f"{self.name} has no scores. Score it with {self.tool} first.")
        binary = (name for name, scores in self.scores.items() if _is_binary(scores))
        return next(binary, next(iter(self.scores)))

    def marks(self, metric: str) -> Marks:
        """Marks each example by a metric of zeros and ones, or by a threshold such as "f1>=0.5".

        Raises:
          InputError: If the metric is unknown, has no number for an example, or needs a threshold.
        """
        listed = f"Its metrics are: {', '.join(self.scores) or 'none'}."
        if (name := self.find(metric)) is None:
            raise InputError(f"{self.name} has no metric {metric!r}. {listed}")
        scores = self.scores[name]
        if not (scored := ~np.isnan(scores)).any():
            raise InputError(
                f"{self.name}: {name} has no number for any one example, so it cannot say which "
                f"are right. {listed}"
            )
        if match := _THRESHOLD.fullmatch(metric):
            return Marks(name, _COMPARISONS[match[2]](scores, float(match[3])), scored)
        if not _is_binary(scores):
            row = (scored & (scores != 0) & (scores != 1)).argmax()
            raise InputError(
                f"{self.name}, data row {self.rows.index[row]}: {name} is {scores[row]:g}, not "
                f"right or wrong. Say which examples are right with a threshold, as in "
                f"'{name}>={scores[row]:g}' or '{name}<={scores[row]:g}'. {listed}"
            )
        return Marks(name, scores == 1, scored)


def number(value: Any) -> float:
    """A score as a number, from a flag, a number or text that spells one; otherwise NaN."""
    if isinstance(value, str) and value.strip().lower() in _WORDS:
        return _WORDS[value.strip().lower()]
    try:
        return float(value) if np.isscalar(value) else np.nan  # type: ignore[arg-type]
    except (ValueError, OverflowError):
        return np.nan


def one_filter(
    rows: pd.DataFrame, by_row: pd.Series, chosen: str | None, noun: str
) -> pd.DataFrame:
    """The rows of one variant of a run that has several, such as a filter or a prompt.

    Args:
      rows: From `read_table`.
      by_row: Each row's variant, as text.
      chosen: The one to take. It may be None if there is only one.
      noun: What the tool calls them, in the plural.

    Raises:
      InputError: If `chosen` is not among them.
    """
    known = sorted(set(by_row))
    if chosen not in known and (chosen or len(known) > 1):
        raise InputError(
            f"{rows.attrs['name']} has the {noun} {', '.join(known[:20])}. Name one with --filter."
        )
    return rows[by_row == chosen] if len(known) > 1 else rows


def written_answers(targets: Sequence[str], replies: Sequence[str], right: Right) -> Answers:
    """The `Answers` of a model that wrote its replies.

    Args:
      targets: Each example's gold answer, as the tool has it.
      replies: The answer that the tool took from each reply.
      right: The tool's marks, [rows].
    """
    gold, predicted = [target.strip() for target in targets], []
    for truth, reply, is_right in zip(gold, map(str.strip, replies), right, strict=True):
        # The tool normalises both sides in its own way, so its judgement stands.
        alike = reply.removesuffix(".0") == truth.removesuffix(".0")
        predicted.append(truth if is_right else f"{reply} (no match)" if alike else reply)
    return Answers(gold, predicted, are_written=True)


def _is_binary(scores: np.ndarray) -> bool:
    known = scores[~np.isnan(scores)]
    return bool(known.size and np.isin(known, (0, 1)).all())
