"""Decision logs: read from a table, joined from two, or made from arrays.

A decision log has one row for each arm and example. `gold` is the right action, `baseline` the
model's action before a change, and `prediction` its action in that arm. An arm is one version of
the change: the real one, or a control.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sakiko_jax.data import columns, nested
from sakiko_jax.data.evaluations import lm_eval, promptfoo
from sakiko_jax.data.evaluations.comparison import RIGHT, WRONG, compare
from sakiko_jax.data.evaluations.recognition import recognise
from sakiko_jax.data.tables import Source, read_table
from sakiko_jax.errors import InputError

NO_PREDICTION = "(none)"
COLUMNS = ("id", "gold", "baseline", "prediction", "arm", "arm_role", "fired", "group", "text")
_ACTIONS = ["gold", "baseline", "prediction"]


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
        a dose of zero; "random", "covariance" and "shuffled", alone, before an underscore or
        with a number, are nulls; and any other is only shown.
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
    metric: str | None = None,
    same_task: bool = False,
) -> pd.DataFrame:
    """Makes a log for `adjudicate` by joining two tables of predictions on an id.

    Logs of lm-evaluation-harness, Inspect, BFCL and promptfoo need no column names.

    Args:
      before: A data frame or file with the predictions before the change.
      after: The same after the change. Other columns, such as `group`, come from this one.
      id: The name of the column that identifies an example. Any name may be a dotted path.
      gold: That of its right action.
      prediction: That of the model's action.
      answer_filter: For samples of a task that has several filters, the one to read. For promptfoo,
        one `promptIdx`.
      metric: What marks an example as right: an evaluation tool's metric, with a threshold such as
        "f1>=0.5" if it needs one; or in other tables a column of flags, in place of `gold` and
        `prediction`.
      same_task: Join two logs of an evaluation tool even if their tasks or examples differ.

    Returns:
      A data frame with one row for each id in both. Rows on one side only are left out, and
      `adjudicate` reports how many.

    Raises:
      InputError: If a table cannot be read, lacks a column or repeats an id; or if the two have no
        id in common, disagree on gold, or are of different tasks.

    >>> before = pd.DataFrame({"id": [1, 2], "gold": ["a", "b"], "prediction": ["b", "b"]})
    >>> after = before.assign(prediction=["a", "b"])
    >>> pair_logs(before, after)[["id", "gold", "baseline", "prediction"]].to_numpy().tolist()
    [['1', 'a', 'b', 'a'], ['2', 'b', 'b', 'b']]
    """
    tables = [read_table(side, (id, gold, prediction, metric)) for side in (before, after)]
    tables = [nested.with_paths(table, (id, gold, prediction, metric)) for table in tables]
    first, second = (
        None
        if columns.find(x, gold) and columns.find(x, prediction)
        else recognise(x, answer_filter)
        for x in tables
    )
    if first and second:
        if id != "id":
            first, second = (replace(x, ids=columns.text(x.rows, id)) for x in (first, second))
        tables = list(compare(first, second, metric, same_task))
        id, gold, prediction = "id", "gold", "prediction"
    elif tool := first or second:
        raise InputError(f"Only {tool.name} is a log of {tool.tool}. Compare two runs of one tool.")
    elif metric:
        tables = [_graded(table, metric) for table in tables]
        gold, prediction, tables[1].attrs["answers"] = "gold", "prediction", "open"
    old, new = (_predictions(table, id, gold, prediction) for table in tables)
    shared = new.index.intersection(old.index)
    if shared.empty:
        raise InputError(f"{old.attrs['name']} and {new.attrs['name']} have no id in common.")
    log = new.loc[shared].assign(arm="real", baseline=old["prediction"])
    golds = [log["gold"], old["gold"].loc[shared]]
    if any(table.attrs.get("spreadsheet") for table in tables):
        golds, log.attrs["spreadsheet"] = [labels.str.casefold() for labels in golds], True
    if (changed := shared[golds[0] != golds[1]]).size:
        raise InputError(
            f"{len(changed):,} rows, such as id {changed[0]!r}, have one gold label in "
            f"{old.attrs['name']} and another in {new.attrs['name']}. Are these the same rows?"
        )
    log.attrs["unpaired"] = {"before": len(old) - len(shared), "after": len(new) - len(shared)}
    log.attrs.pop("rows", None)  # Its rows are no longer numbered as in the file.
    return log.reset_index(names="id")


def _predictions(frame: pd.DataFrame, id: str, gold: str, prediction: str) -> pd.DataFrame:
    ids = columns.text(frame, id)
    if (repeats := ids[ids.duplicated()]).size:
        raise InputError(
            f"{frame.attrs['name']}, data row {repeats.index[0]}: the id {repeats.iloc[0]!r} is "
            "already used."
        )
    decided = {"gold": _actions(frame, gold), "prediction": _actions(frame, prediction, gaps=True)}
    taken = [columns.find(frame, name) for name in ("id", "arm", "arm_role", "baseline", *decided)]
    return frame.drop(columns=list(filter(None, taken))).assign(**decided).set_axis(ids.array)


def read_log(
    source: Source,
    by: str | None = None,
    names: Mapping[str, str] | None = None,
    real_arm: str | None = None,
    graded: bool = False,
) -> pd.DataFrame:
    """Reads a decision log, whatever its file's format and however its headers are spelt.

    Args:
      source: A data frame or file. promptfoo's results for two prompts or providers are a log too.
      by: A column that gives each row's period, such as its day.
      names: For any of `COLUMNS`, the header or dotted path under which the log has it.
      real_arm: The arm to judge, if it is not named "real".
      graded: Whether baseline and prediction are flags that say if the answer was right. There is
        then no column of gold.

    Returns:
      The columns id, arm, gold, baseline and prediction, as stripped text, with `NO_PREDICTION` for
      an empty action. Where the log has them, also arm_role, fired, group and text; and with `by`,
      period. An arm's role is on all of its rows or on none. In a spreadsheet, actions that differ
      only in case are one, and `attrs["notes"]` says so.

    Raises:
      InputError: If the table cannot be read, a column or a value is missing or malformed, or an
        arm is given two roles.
    """
    frame = _with_usual_headers(source, dict(names or {}), by, graded)
    log = pd.DataFrame(
        {
            "id": columns.text(frame, "id"),
            "arm": columns.text(frame, "arm").str.lower() if columns.find(frame, "arm") else "real",
            "gold": _actions(frame, "gold"),
            "baseline": _actions(frame, "baseline", gaps=True),
            "prediction": _actions(frame, "prediction", gaps=True),
        }
    )
    notes = _merge_cases(log) if frame.attrs.get("spreadsheet") else []
    if columns.find(frame, "arm_role"):
        log["arm_role"] = _arm_roles(frame, log["arm"])
    if real_arm:
        log["arm_role"] = _with_real_arm(log, real_arm, frame.attrs["name"])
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
    log.attrs = frame.attrs | {"notes": frame.attrs.get("notes", []) + notes}
    return log


def wanted_columns(names: Mapping[str, str]) -> list[str]:
    """The headers by which `read_table` knows a log's header row, given those that were named."""
    return [names.get(column, column) for column in ("id", *_ACTIONS)]


def _with_usual_headers(
    source: Source, names: dict[str, str], by: str | None, graded: bool
) -> pd.DataFrame:
    if unknown := sorted(set(names) - set(COLUMNS)):
        raise InputError(f"A log has no column {unknown[0]!r} to name: use {', '.join(COLUMNS)}.")
    frame = nested.with_paths(read_table(source, wanted_columns(names)), [*names.values(), by])
    if not (graded or columns.find(frame, names.get("gold", "gold"))):
        if prompts := promptfoo.prompts(frame):
            chosen = [names.pop(column, None) for column in ("baseline", "prediction")]
            frame = read_table(_two_prompts(frame, prompts, chosen))
        elif lm_eval.is_samples(frame) or recognise(frame):
            raise InputError(
                f"{frame.attrs['name']} is the log of one run. Give two files: before and after."
            )
    for column in ("id", *_ACTIONS[graded:]):
        if column not in names and not columns.find(frame, column):
            flags = ", or give --answers graded if the other two are flags" * (column == "gold")
            raise InputError(
                f"{frame.attrs['name']} has no column {column!r}. Name it with --{column}{flags}. "
                f"Its header has: {', '.join(frame.columns[:30])}."
            )
    named = {column: frame[columns.header(frame, name)] for column, name in names.items()}
    if graded:
        named |= {x: _marked(frame, names.get(x, x)) for x in _ACTIONS[1:]} | {"gold": RIGHT}
    return frame.assign(**{columns.find(frame, x) or x: cells for x, cells in named.items()})


def _two_prompts(frame: pd.DataFrame, prompts: list[str], chosen: list[str | None]) -> pd.DataFrame:
    pair = chosen if any(chosen) else list(prompts)
    if len(set(pair)) != 2 or not set(pair) <= set(prompts):
        raise InputError(
            f"{frame.attrs['name']} has the promptIdx {', '.join(prompts[:20])}. Name two with "
            "--baseline and --prediction, or give two files: before and after."
        )
    by_row = columns.text(frame, "promptIdx")
    log = pair_logs(frame[by_row == pair[0]], frame[by_row == pair[1]])
    log.attrs["notes"].append(f"promptIdx {pair[0]} is taken as before, and {pair[1]} as after.")
    return log


def _graded(frame: pd.DataFrame, metric: str) -> pd.DataFrame:
    marks = {"gold": RIGHT, "prediction": _marked(frame, metric)}
    return frame.assign(**{columns.find(frame, x) or x: cells for x, cells in marks.items()})


def _marked(frame: pd.DataFrame, name: str) -> pd.Series:
    return pd.Series(np.where(columns.flags(frame, name), RIGHT, WRONG), frame.index)


def _merge_cases(log: pd.DataFrame) -> list[str]:
    """Respells, in place, the actions that differ only in case. Returns a note if there are any."""
    spelt = columns.Column.of(pd.Series(np.concatenate([log[x].unique() for x in _ACTIONS])))
    if len(spelt.without_case().values) == len(spelt.values):
        return []
    cells = columns.Column.of(pd.concat([log[column] for column in _ACTIONS]))
    merged = cells.without_case()
    for i, column in enumerate(_ACTIONS):
        log[column] = merged.text()[i * len(log) : (i + 1) * len(log)]
    rarer = ", ".join(cells.values.difference(merged.values)[:6])
    return [f"Labels that differ in case or a final period are one. Respelt: {rarer}."]


def _with_real_arm(log: pd.DataFrame, real_arm: str, name: str) -> pd.Series:
    """The arms' roles, in which an arm that would have been the real one is a control."""
    if not (chosen := log["arm"] == real_arm.strip().lower()).any():
        arms = ", ".join(log["arm"].unique()[:8])
        raise InputError(f"{name} has no arm {real_arm!r}, only {arms}.")
    roles = log["arm_role"] if "arm_role" in log else pd.Series(None, log.index, "string")
    return roles.mask(real_rows(log), "control").mask(chosen, "real")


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
