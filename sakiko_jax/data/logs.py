"""Decision logs: read from a table, joined from two, or made from arrays."""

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
    """A decision log from one vector of labels for each column.

    `controls` holds other arms' predictions by name. A matrix `[arms, rows]` under "random"
    becomes the arms `random_0`, `random_1` and so on.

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
    """A decision log from two tables of predictions, joined on an id.

    The keywords name the columns; lm-evaluation-harness samples need none, but `answer_filter`
    if the task has several. Other columns come from `after`. Rows on one side only are left
    out, and `adjudicate` reports how many.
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
    taken = [columns.find(frame, name) for name in ("id", "arm", "baseline", *decided)]
    return frame.drop(columns=list(filter(None, taken))).assign(**decided).set_axis(ids.array)


def read_log(source: Source, by: str | None = None) -> pd.DataFrame:
    """A log's columns as clean text."""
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
    if columns.find(frame, "fired"):
        log["fired"] = True  # A control arm may leave it blank, for the rows that it lists.
        stated = (log["arm"] == "real") | columns.text(frame, "fired", gaps=True).notna()
        log.loc[stated, "fired"] = columns.flags(frame[stated], "fired")
    if columns.find(frame, "group"):
        log["group"] = columns.text(frame, "group", gaps=True)
    if shown := columns.find(frame, "text") or columns.find(frame, "question"):
        log["text"] = frame[shown]
    if by:
        log["period"] = columns.text(frame[log["arm"] == "real"], by)
    log.attrs = frame.attrs
    return log


def _actions(frame: pd.DataFrame, name: str, gaps: bool = False) -> pd.Series:
    codes, values = pd.factorize(columns.text(frame, name, gaps))
    # A program that met a gap in a column of whole numbers writes 1 as 1.0.
    names = [*values.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True), NO_PREDICTION]
    return pd.Series(pd.array(names, "string").take(codes), frame.index)
