"""Two runs of an evaluation tool as tables of predictions, ready to be joined."""

import json
from typing import Any

import pandas as pd

from sakiko_jax.data.evaluations.evaluation import Answers, Evaluation, Marks
from sakiko_jax.errors import InputError

RIGHT, WRONG = "right", "wrong"
"""The two actions of a log whose answers are judged only as right or wrong."""

_MAX_LABELS = 30  # Written answers with more gold values than this are not a choice of actions.


def compare(
    before: Evaluation, after: Evaluation, metric: str | None, same_task: bool
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Gives each run's gold answers and predictions, which are equal just where it was right.

    They are the answers themselves if both logs show them and agree on gold, and are otherwise
    `RIGHT` and `WRONG`.

    Args:
      before: The run before the change.
      after: The run after it.
      metric: As `Evaluation.marks` takes it. By default, the usual one of `before`.
      same_task: Whether to take it on trust that the runs are of the same examples.

    Returns:
      For each run, the columns id, gold and prediction, and any group and text. The second's
      `attrs` has "notes", and "answers", which is "open" unless they are a choice of actions.

    Raises:
      InputError: If the runs are of different tools or tasks, or the metric cannot mark them.
    """
    if before.tool != after.tool:
        raise InputError(
            f"{before.name} is a log of {before.tool}, and {after.name} one of {after.tool}. "
            "Compare two runs of one tool."
        )
    if not same_task:
        _check_one_task(before, after)
    metric = metric or before.usual_metric()
    runs = [(run, run.marks(metric)) for run in (before, after)]
    answers = [run.answers(marks) for run, marks in runs]
    tables = [_table(*run, shown) for run, shown in zip(runs, answers, strict=True)]
    golds = tables[0].merge(tables[1].drop_duplicates("id"), on="id")
    is_shown = all(answers) and (golds["gold_x"] == golds["gold_y"]).all()
    if not is_shown:
        tables = [_table(*run, None) for run in runs]
    notes = [f"Read as logs of {after.tool}, by the metric {metric}."]
    if others := [name for name in after.scores if name != runs[1][1].metric]:
        notes[0] += f" With --metric, choose among {', '.join(others[:12])}."
    for run, marks in runs:
        notes += run.notes
        if unscored := int((~marks.scored).sum()):
            notes.append(f"Left out of {run.name} for want of a score: {unscored:,}.")
    is_choice = is_shown and _is_choice([shown for shown in answers if shown])
    tables[1].attrs |= {"notes": notes, "answers": "actions" if is_choice else "open"}
    return tables[0], tables[1]


def _table(run: Evaluation, marks: Marks, answers: Answers | None) -> pd.DataFrame:
    gold, predicted = (
        answers[:2] if answers else (RIGHT, [RIGHT if x else WRONG for x in marks.right])
    )
    given = {"id": run.ids, "gold": gold, "prediction": predicted}
    extra = {"group": run.groups, "text": run.texts}
    # The rest are kept for `adjudicate(by=...)`.
    table = run.rows.assign(**given, **{k: v for k, v in extra.items() if v is not None})
    return table[marks.scored]


def _is_choice(answers: list[Answers]) -> bool:
    """Whether the answers are a few actions: chosen ones, or written ones that are mostly gold."""
    if not any(shown.are_written for shown in answers):
        return True
    labels = {gold for shown in answers for gold in shown.gold}
    wrong = [p for shown in answers for g, p in zip(*shown[:2], strict=True) if p and p != g]
    repeat = len(labels) <= min(_MAX_LABELS, len(answers[0].gold) / 2)
    return repeat and 2 * sum(reply in labels for reply in wrong) >= len(wrong)


def _check_one_task(before: Evaluation, after: Evaluation) -> None:
    advice = "If they are the same examples all the same, say so with --same-task."
    if before.task != after.task:
        raise InputError(
            f"{before.name} and {after.name} are of different tasks: {before.task} and "
            f"{after.task}. {advice}"
        )
    shared = [name for name in before.contents if name in before.rows and name in after.rows]
    # Two tasks may ask different questions about the same documents.
    targets = ["target"] if "target" in before.rows and "target" in after.rows else []
    for name in dict.fromkeys(shared[:1] + targets):
        old, new = (
            dict(zip(x.ids, map(_content, x.rows[name]), strict=True)) for x in (before, after)
        )
        both = [id for id in new if id in old]
        if differing := [id for id in both if old[id] != new[id]]:
            raise InputError(
                f"{before.name} and {after.name} are of different tasks: {name} differs for "
                f"{len(differing):,} of the {len(both):,} examples in both, such as id "
                f"{differing[0]!r}. {advice}"
            )


def _content(cell: Any) -> str:
    if isinstance(cell, dict):  # promptfoo adds variables of its own, which differ in every run.
        fields = {k: v for k, v in cell.items() if not k.startswith("_") and k != "sessionId"}
        return json.dumps(fields, sort_keys=True, default=str)
    return str(cell).strip()
