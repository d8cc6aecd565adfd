"""A decision log as integer arrays."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from sakiko_jax.errors import InputError
from sakiko_jax.studies.arms import Arm

REAL = "real"


class Entries(NamedTuple):
    arm: Int[np.ndarray, " n"]
    gold: Int[np.ndarray, " n"]
    baseline: Int[np.ndarray, " n"]
    prediction: Int[np.ndarray, " n"]
    fired: Bool[np.ndarray, " n"]

    def where(self, mask: Bool[np.ndarray, " n"]) -> "Entries":
        return Entries(*(column[mask] for column in self))


@dataclasses.dataclass(frozen=True)
class Log:
    actions: list[str]
    arms: list[str]
    entries: Entries
    real: Entries
    groups: Int[np.ndarray, " rows"] | None  # Of the real arm's rows.
    problems: list[str]  # Any of them makes the verdict VOID.


def code(frame: pd.DataFrame, actions: Sequence[str] = (), arms: Sequence[Arm] = ()) -> Log:
    """From clean text columns. `actions` and `arms` add to, and order, those that occur."""
    labels = [frame[name] for name in ("gold", "baseline", "prediction")]
    action_names, arm_names = (
        _vocabulary(actions, labels),
        _vocabulary([a.name for a in arms], [frame["arm"]]),
    )
    if REAL not in arm_names:
        raise InputError(f"The log has no arm named {REAL!r}, only {', '.join(arm_names[:8])}.")
    gold, baseline, prediction = (_codes(column, action_names) for column in labels)
    fired = frame["fired"].to_numpy(bool) if "fired" in frame else np.ones(len(frame), bool)
    entries = Entries(_codes(frame["arm"], arm_names), gold, baseline, prediction, fired)
    is_real = entries.arm == arm_names.index(REAL)
    groups = None
    if "group" in frame and frame["group"].notna().any():
        groups = pd.factorize(frame["group"][is_real])[0]
        alone = groups < 0  # A row with no group is a group of its own.
        groups[alone] = groups.max() + 1 + np.arange(alone.sum())
    problems = _problems(frame, entries, is_real)
    return Log(action_names, arm_names, entries, entries.where(is_real), groups, problems)


def as_own_channel(entries: Entries) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Gold, baseline and prediction, recoded so that every error is in the channel (0, 1)."""
    wrong = (entries.baseline != entries.gold).astype(int)
    moved = entries.prediction != entries.baseline
    landed = np.where(entries.prediction == entries.gold, 0, np.where(moved, 2, wrong))
    return np.zeros_like(wrong), wrong, landed


def _vocabulary(first: Sequence[str], columns: list[pd.Series]) -> list[str]:
    found = {name for column in columns for name in column.unique()}
    return [*first, *sorted(found - set(first))]


def _codes(column: pd.Series, names: list[str]) -> Int[np.ndarray, " n"]:
    codes, values = pd.factorize(column)
    return pd.Index(names).get_indexer(values)[codes]


def _problems(frame: pd.DataFrame, entries: Entries, is_real: np.ndarray) -> list[str]:
    row, ids = pd.factorize(frame["id"])
    in_real = np.full(len(ids), -1)
    in_real[row[is_real]] = np.flatnonzero(is_real)
    twin = in_real[row]
    differs = (entries.gold != entries.gold[twin]) | (entries.baseline != entries.baseline[twin])
    faults = {
        "repeat an (arm, id) pair": pd.Index(entries.arm * len(ids) + row).duplicated(),
        "have an id that the real arm lacks": twin < 0,
        "differ from the real arm in gold or baseline": (twin >= 0) & differs,
    }
    firsts = {fault: frame.iloc[mask.argmax()] for fault, mask in faults.items() if mask.any()}
    return [
        f"{faults[fault].sum()} entries {fault}, such as id {first['id']!r} in arm {first['arm']!r}"
        for fault, first in firsts.items()
    ]
