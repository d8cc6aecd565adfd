"""Decision logs: read from a table, joined from two, or made from arrays.

A decision log has one row for each arm and example. `gold` is the right action, `baseline` the
model's action before a change, and `prediction` its action in that arm. An arm is one version of
the change: the real one, or a control.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sakiko_jax.data import columns, lm_eval
from sakiko_jax.data.tables import Source, read_table
from sakiko_jax.errors import InputError

NO_PREDICTION = "(none)"


def decision_log(
    gold: ArrayLike,
    baseline: ArrayLike,
    prediction: ArrayLike,
    *,
    controls: Mapping[str, ArrayLike] | None = None,
    ids: ArrayLike | None = None,
    fired: ArrayLike | None = None,
    group: ArrayLike | None = None,
) -> pd.DataFrame:
    """Makes a log for `adjudicate` from vectors of actions, which may be text or numbers.

    Args:
      gold: Each example's right action, [rows].
      baseline: The model's action before the change, [rows].
      prediction: Its action after the change, [rows]. This is the arm `real`.
      controls: Other arms' predictions by name, each [rows]. A matrix [arms, rows] under "random"
        becomes the arms `random_0`, `random_1` and so on. The name gives the arm's role: "zero" is
        a dose of zero; "random", "covariance" and "shuffled", alone or before an underscore, are
        nulls; and any other is only shown.
      ids: Of the examples, [rows]. By default, their positions.
      fired: Whether the change was applied to each, [rows]. By default, to all.
      group: What related examples share, such as a dialogue's id, [rows].

    Returns:
      A data frame with one row for each arm and example.

    Raises:
      InputError: If the vectors differ in length.

    >>> log = decision_log([0, 1], [1, 1], [0, 1], controls={"random": [[1, 1], [1, 0]]})
    >>> log["arm"].unique().tolist()
    ['real', 'random_0', 'random_1']
    """
    arms = {"real": _labels(prediction)}
    for name, decided in (controls or {}).items():
        array = _labels(decided)
        arms |= (
            {f"{name}_{i}": row for i, row in enumerate(array)}
            if array.ndim == 2
            else {name: array}
        )
    given = {"id": ids, "gold": gold, "baseline": baseline, "fired": fired, "group": group}
    shared = {"id": np.arange(arms["real"].size)}
    shared |= {name: _labels(values) for name, values in given.items() if values is not None}
    shapes = {name: values.shape for name, values in (shared | arms).items()}
    if len(set(shapes.values())) > 1:
        raise InputError(f"Every column needs one label for each row, but the shapes are {shapes}.")
    frames = [pd.DataFrame(shared | {"arm": name, "prediction": p}) for name, p in arms.items()]
    return pd.concat(frames, ignore_index=True)


def _labels(values: ArrayLike) -> np.ndarray:
    # A list that mixes text with NaN must not have its gaps turned into the word "nan".
    return np.asarray(values, object if isinstance(values, list | tuple) else None)


def pair_logs(
    before: Source,
    after: Source,
    *,
    id: str = "id",
    gold: str = "gold",
    prediction: str = "prediction",
    answer_filter: str | None = None,
) -> pd.DataFrame:
    """Makes a log for `adjudicate` by joining two tables of predictions on an id.

    Samples from lm-evaluation-harness need no column names.

    Args:
      before: A data frame or file with the predictions before the change.
      after: The same after the change. Other columns, such as `group`, come from this one.
      id: The name of the column that identifies an example.
      gold: That of its right action.
      prediction: That of the model's action.
      answer_filter: For samples of a task that has several filters, the one to read.

    Returns:
      A data frame with one row for each id in both. Rows on one side only are left out, and
      `adjudicate` reports how many.

    Raises:
      InputError: If a table cannot be read, lacks a column or repeats an id; or if the two have no
        id in common, or disagree on gold.

    >>> before = pd.DataFrame({"id": [1, 2], "gold": ["a", "b"], "prediction": ["b", "b"]})
    >>> after = before.assign(prediction=["a", "b"])
    >>> pair_logs(before, after)[["id", "gold", "baseline", "prediction"]].to_numpy().tolist()
    [['1', 'a', 'b', 'a'], ['2', 'b', 'b', 'b']]
    """
    old, new = (_predictions(side, id, gold, prediction, answer_filter) for side in (before, after))
    shared = new.index.intersection(old.index)
    if shared.empty:
        raise InputError(f"{old.attrs['name']} and {new.attrs['name']} have no id in common.")
    log = new.loc[shared].assign(arm="real", baseline=old["prediction"])
    if (changed := shared[log["gold"] != old["gold"].loc[shared]]).size:
        raise InputError(
            f"{len(changed):,} rows, such as id {changed[0]!r}, have one gold label in "
            f"{old.attrs['name']} and another in {new.attrs['name']}. Are these the same rows?"
        )
    log.attrs["unpaired"] = {"before": len(old) - len(shared), "after": len(new) - len(shared)}
    return log.reset_index(names="id")


def _predictions(
    source: Source, id: str, gold: str, prediction: str, answer_filter: str | None
) -> pd.DataFrame:
    frame = read_table(source)
    if lm_eval.is_samples(frame):
        frame = lm_eval.predictions(frame, answer_filter)
    ids = columns.text(frame, id)
    if (repeats := ids[ids.duplicated()]).size:
        raise InputError(
            f"{frame.attrs['name']}, data row {repeats.index[0]}: the id {repeats.iloc[0]!r} is "
            "already used."
        )
    decided = {"gold": _actions(frame, gold), "prediction": _actions(frame, prediction, gaps=True)}
    taken = [columns.find(frame, name) for name in ("id", "arm", "arm_role", "baseline", *decided)]
    return frame.drop(columns=list(filter(None, taken))).assign(**decided).set_axis(ids.array)


def read_log(source: Source, by: str | None = None) -> pd.DataFrame:
    """Reads a decision log, whatever its file's format and however its headers are spelt.

    Args:
      source: A data frame or file.
      by: A column that gives each row's period, such as its day.

    Returns:
      The columns id, arm, gold, baseline and prediction, as stripped text, with `NO_PREDICTION` for
      an empty action. Where the log has them, also arm_role, fired, group and text; and with `by`,
      period. An arm's role is on all of its rows or on none.

    Raises:
      InputError: If the table cannot be read, a column or a value is missing or malformed, or an
        arm is given two roles.
    """
    frame = read_table(source)
    if lm_eval.is_samples(frame):
        raise InputError("lm-evaluation-harness samples need two files: before and after.")
    log = pd.DataFrame(
        {
            "id": columns.text(frame, "id"),
            "arm": columns.text(frame, "arm").str.lower() if columns.find(frame, "arm") else "real",
            "gold": _actions(frame, "gold"),
            "baseline": _actions(frame, "baseline", gaps=True),
            "prediction": _actions(frame, "prediction", gaps=True),
        }
    )
    if columns.find(frame, "arm_role"):
        log["arm_role"] = _arm_roles(frame, log["arm"])
    if columns.find(frame, "fired"):
        log["fired"] = True  # A control arm may leave it blank, for the rows that it lists.
        stated = real_rows(log) | columns.text(frame, "fired", gaps=True).notna()
        log.loc[stated, "fired"] = columns.flags(frame[stated], "fired")
    if columns.find(frame, "group"):
        log["group"] = columns.text(frame, "group", gaps=True)
    if shown := columns.find(frame, "text") or columns.find(frame, "question"):
        log["text"] = frame[shown]
    if by:
        log["period"] = columns.text(frame[real_rows(log)], by)
    log.attrs = frame.attrs
    return log


def real_rows(log: pd.DataFrame) -> pd.Series:
    """Whether each row of what `read_log` returns is the real arm's, by role or else by name."""
    return (log["arm_role"].fillna(log["arm"]) if "arm_role" in log else log["arm"]) == "real"


def _arm_roles(frame: pd.DataFrame, arms: pd.Series) -> pd.Series:
    """For each row, the role that any row of its arm states."""
    stated = columns.text(frame, "arm_role", gaps=True).str.lower()
    roles = stated.groupby(arms).transform("first")
    if (conflicts := (stated != roles).fillna(False).to_numpy(bool)).any():
        row = conflicts.argmax()
        raise InputError(
            f"{frame.attrs['name']}, data row {frame.index[row]}: the arm {arms.iloc[row]!r} has "
            f"the arm_role {stated.iloc[row]!r} here and {roles.iloc[row]!r} above. An arm has one."
        )
    return roles


def _actions(frame: pd.DataFrame, name: str, gaps: bool = False) -> pd.Series:
    codes, values = pd.factorize(columns.text(frame, name, gaps))
    # A program that met a gap in a column of whole numbers writes 1 as 1.0.
    names = [*values.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True), NO_PREDICTION]
    return pd.Series(pd.array(names, "string").take(codes), frame.index)
