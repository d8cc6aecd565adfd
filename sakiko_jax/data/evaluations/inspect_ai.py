"""The logs of Inspect, as .json and as .eval archives."""

import functools
import json
import os
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from sakiko_jax.data import columns, text
from sakiko_jax.data.evaluations.evaluation import (
    Answers,
    Evaluation,
    Marks,
    number,
    written_answers,
)
from sakiko_jax.data.nested import at
from sakiko_jax.data.records import from_records
from sakiko_jax.errors import InputError
from sakiko_jax.json_text import parse_json

_HEADERS = ("header.json", "_journal/start.json")  # A run that was cut short has only the second.
_GRADES = {"C": 1.0, "I": 0.0, "N": 0.0, "P": 0.0}  # Correct, incorrect, no answer and partial.


def is_log(value: Any) -> bool:
    """Whether the content of a .json file is a log of Inspect's."""
    return isinstance(at(value, "eval", "task"), str) and isinstance(value, dict)


def read_archive(path: str | os.PathLike) -> pd.DataFrame:
    """Reads an .eval file, which is a zip of a header and a JSON file for each sample.

    Returns:
      What `samples_table` does.

    Raises:
      InputError: If it is damaged, is no log of Inspect's, or unpacks past the limits.
    """
    # Inspect compresses with Zstandard, which the standard library reads from Python 3.14.
    if sys.version_info >= (3, 14):
        import zipfile

        from compression import zstd
    else:
        from backports import zstd
        from backports.zstd import zipfile

    with text.open_bytes(path) as raw:
        try:
            archive = zipfile.ZipFile(raw)
            # A sample that was run again is written again, and the later copy holds.
            sizes = {member.filename: member.file_size for member in archive.infolist()}
            samples = [name for name in sizes if name.startswith("samples/") and name[-1] != "/"]
            if not (header := next((name for name in _HEADERS if name in sizes), None)):
                raise InputError(f"{path} has no header.json, so it is not a log of Inspect's.")
            needed = [sizes[name] for name in (header, *samples)]
            if sum(needed) > text.MAX_BYTES or max(needed) > text.MAX_HELD_BYTES:
                raise InputError(
                    f"{path} unpacks past the limit of {text.MAX_BYTES >> 30} GiB, or of "
                    f"{text.MAX_HELD_BYTES >> 20} MiB for one sample."
                )
            contents = (parse_json(archive.read(name).decode()) for name in (header, *samples))
            return samples_table(next(contents), contents, str(path))
        except InputError:
            raise
        except (zipfile.BadZipFile, zstd.ZstdError, ValueError) as error:
            raise text.unreadable(path, error) from error


def samples_table(header: Any, samples: Iterable[Any], name: str) -> pd.DataFrame:
    """A row for each sample and epoch, without its transcript.

    Args:
      header: The log's fields `eval` and `status`.
      samples: As Inspect stores them.
      name: The file, for messages.

    Returns:
      The columns id, epoch, input, target, metadata and scores. `attrs["inspect"]` has the task and
      the status.

    Raises:
      InputError: If there are no samples.
    """
    rows = [
        {key: at(sample, key) for key in ("id", "epoch", "target", "metadata", "scores")}
        | {"input": _question(at(sample, "input"))}
        for sample in (samples if isinstance(samples, Iterable) else ())
    ]
    if not rows:
        raise InputError(f"{name} has no samples. Run Inspect without --no-log-samples.")
    frame = from_records(rows, name)
    task = str(at(header, "eval", "task")).rpartition("/")[2]  # Less the package that has it.
    frame.attrs["inspect"] = {"task": task, "status": at(header, "status")}
    return frame


def read(rows: pd.DataFrame) -> Evaluation | None:
    """Reads what `read_table` made of a log; None if the table is not Inspect's."""
    if not (header := rows.attrs.get("inspect")):
        return None
    ids, epochs = columns.text(rows, "id"), columns.text(rows, "epoch", gaps=True).fillna("1")
    name, values, notes = rows.attrs["name"], _values(rows["scores"]), []
    if header["status"] != "success":
        notes.append(f"{name} is of a run that did not finish.")
    for metric, cells in values.items():
        if partial := cells.count("P"):
            notes.append(f"In {name}, partial credit from {metric} counts as wrong: {partial:,}.")
    return Evaluation(
        tool="Inspect",
        rows=rows,
        ids=ids.where(epochs == "1", ids + "#" + epochs),
        scores={metric: np.array(list(map(_score, cells))) for metric, cells in values.items()},
        outputs=["scores"],
        contents=["input"],
        task=header["task"],
        groups=ids if epochs.nunique() > 1 else None,
        texts=rows["input"],
        answers=functools.partial(_answers, rows),
        notes=notes,
    )


def _question(given: Any) -> str | None:
    """Messages have ids that differ from run to run, so only their content is kept."""
    if not isinstance(given, list):
        return None if given is None else str(given)
    contents = [at(message, "content") for message in given]
    parts = [x for content in contents for x in (content if type(content) is list else [content])]
    return "\n".join(x if type(x) is str else str(at(x, "text") or json.dumps(x)) for x in parts)


def _values(scores: pd.Series) -> dict[str, list[Any]]:
    """Each scorer's values. One that gives an object has a metric for each of its keys."""
    values: dict[str, list[Any]] = {}
    for row, by_scorer in enumerate(scores):
        for scorer in by_scorer if isinstance(by_scorer, dict) else ():
            value = at(by_scorer[scorer], "value")
            parts = value.items() if isinstance(value, dict) else [(None, value)]
            for key, part in parts:
                if (metric := f"{scorer}.{key}" if key else scorer) not in values:
                    values[metric] = [None] * len(scores)
                values[metric][row] = part
    return values


def _score(value: Any) -> float:
    return _GRADES[value] if isinstance(value, str) and value in _GRADES else number(value)


def _answers(rows: pd.DataFrame, marks: Marks) -> Answers | None:
    targets = [x[0] if isinstance(x, list) and len(x) == 1 else x for x in rows["target"]]
    replies = [at(at(scores, marks.metric), "answer") for scores in rows["scores"]]
    if not all(isinstance(x, str) and x.strip() for x in targets) or not any(replies):
        return None
    return written_answers(targets, [str(reply or "") for reply in replies], marks.right)
