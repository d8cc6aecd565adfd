"""The files of the Berkeley Function Calling Leaderboard.

A category's score file has a summary and then only the failures. Its result file has every example.
"""

from pathlib import Path

import pandas as pd

from sakiko_jax.data import columns, text
from sakiko_jax.data.evaluations.evaluation import Evaluation
from sakiko_jax.data.records import from_records
from sakiko_jax.errors import InputError
from sakiko_jax.home import user_path

SUMMARY_FIELDS = {"accuracy", "correct_count", "total_count"}


def read(table: pd.DataFrame) -> Evaluation | None:
    """Reads a score file together with its result file, given either one.

    Args:
      table: From `read_table`.

    Returns:
      None if the table is not BFCL's.

    Raises:
      InputError: If the other file is missing, or the two are not of one run.
    """
    name = table.attrs["name"]
    if set(table.columns) >= SUMMARY_FIELDS and pd.isna(table.iloc[0].get("id")):
        scores, results = table, _partner(name, "score", "result")
    elif {"id", "result"} <= set(table.columns) and _is_result_file(name):
        scores, results = _partner(name, "result", "score"), table
    else:
        return None
    ids, summary = columns.text(results, "id"), scores.iloc[0]
    failed = columns.text(scores.iloc[1:], "id") if len(scores) > 1 else pd.Series([], dtype=str)
    right = ~ids.isin(failed)
    if right.all() and len(failed):  # Early releases give a failure's line in the result file.
        right = ~pd.Series(range(1, len(ids) + 1), ids.index).astype(str).isin(failed)
    stated = summary.get("correct_count"), summary.get("total_count")
    if stated != (right.sum(), len(right)):
        raise InputError(
            f"{scores.attrs['name']} says that {stated[0]} of {stated[1]} are right, but its "
            f"failures leave {right.sum():,} of the {len(right):,} in {results.attrs['name']}. "
            "Score that result file again."
        )
    return Evaluation(
        tool="BFCL",
        rows=results.assign(valid=right),
        ids=ids,
        scores={"valid": right.to_numpy(float)},
        outputs=["valid", *(c for c in results.columns if c not in ("id", "input_token_count"))],
    )


def _is_result_file(name: str) -> bool:
    is_named_so = "_result.json" in (file := Path(name).name)
    return is_named_so and (file.startswith("BFCL_") or bool(_find(name, "result", "score")))


def _find(name: str, kind: str, other: str) -> Path | None:
    """It lies beside the file, or at the same place under the other of score/ and result/."""
    path = user_path(name).absolute()
    start, found, end = path.name.rpartition(f"_{kind}")
    beside = path.with_name(f"{start}_{other}{end}")
    mirrored = (
        Path(*beside.parts[:i], part.replace(kind, other), *beside.parts[i + 1 :])
        for i, part in reversed(list(enumerate(beside.parts[:-1])))
        if kind in part
    )
    return next((place for place in (beside, *mirrored) if found and place.is_file()), None)


def _partner(name: str, kind: str, other: str) -> pd.DataFrame:
    if not (path := _find(name, kind, other)):
        raise InputError(
            f"{name} is BFCL's {kind} file. A score file lists only the failures, and a result "
            f"file no marks, so both are needed. Put NAME_{other}.json beside NAME_{kind}.json, or "
            "keep BFCL's score and result folders side by side."
        )
    frame = from_records((record for _, record in text.located_records(path)), str(path))
    if frame.empty:
        raise InputError(f"{path} has no rows.")
    frame.index += 1
    frame.attrs["name"] = str(path)
    return frame
