"""A decision log as integer arrays, with each arm's role and any faults of integrity.

A log has one *entry* for each arm and row. The real arm lists every row; another arm may list only
the rows that it touched.
"""

import dataclasses
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from sakiko_jax.errors import InputError
from sakiko_jax.studies.arms import NULL_ROLES, Arm, Role

REAL = "real"
"""The real arm's name in a run's records, and by default in a user's log."""

Codes = Int[np.ndarray, " entries"]


class Entries(NamedTuple):
    """A log's columns, each [entries].

    Attributes:
      arm: An index into `Log.arms`.
      gold: The right action, as an index into `Log.actions`.
      baseline: The model's action without the intervention.
      prediction: Its action in this arm.
      fired: Whether the intervention was applied.
    """

    arm: Codes
    gold: Codes
    baseline: Codes
    prediction: Codes
    fired: Bool[np.ndarray, " entries"]

    def where(self, mask: Bool[np.ndarray, " entries"]) -> "Entries":
        """The entries that `mask` selects."""
        return Entries(*(column[mask] for column in self))


@dataclasses.dataclass(frozen=True)
class Log:
    """What `code` returns.

    Attributes:
      actions: Their names, by code.
      arms: Their names, by code.
      roles: Of each arm. Exactly one is `Role.REAL`.
      entries: Of every arm.
      real: The real arm's entries, which are the log's rows.
      groups: Each of those rows' group, numbered from zero, [rows]; None if the log has none.
      problems: Faults of integrity, in words. Any of them makes the verdict VOID.
    """

    actions: list[str]
    arms: list[str]
    roles: list[Role]
    entries: Entries
    real: Entries
    groups: Int[np.ndarray, " rows"] | None
    problems: list[str]

    @property
    def real_arm(self) -> int:
        """The real arm's code."""
        return self.roles.index(Role.REAL)

    @property
    def units(self) -> int:
        """How many independent units there are: the groups or, with none, the rows."""
        return len(self.real.gold) if self.groups is None else int(self.groups.max()) + 1

    def arms_with(self, role: Role) -> list[int]:
        """The codes of the arms that have this role."""
        return [arm for arm, its_role in enumerate(self.roles) if its_role is role]


def code(frame: pd.DataFrame, actions: Sequence[str] = (), arms: Sequence[Arm] = ()) -> Log:
    """Turns a log's text into integer codes, and checks that its arms agree with each other.

    An arm takes its role from `arms`; failing that from the column `arm_role`; and failing that
    from its name: `real`, `zero`, a null role such as `random` alone, before an underscore or with
    a number, as in `random-3`, and otherwise a control.

    Args:
      frame: A run's records, or what `read_log` returns: id, arm, gold, baseline and prediction,
        and optionally fired, group and arm_role.
      actions: These get the first codes, whether or not they occur. The rest follow, sorted.
      arms: Likewise, with their roles.

    Returns:
      The coded log.

    Raises:
      InputError: If a role is unknown, or there is not exactly one real arm.

    >>> from sakiko_jax import decision_log
    >>> frame = decision_log(["a"], ["b"], ["a"], controls={"random_layer": ["b"]})
    >>> code(frame).arms, [role.value for role in code(frame).roles]
    (['random_layer', 'real'], ['random', 'real'])
    >>> code(frame, arms=[Arm("random_layer", Role.CONTROL)]).roles[0].value
    'control'
    """
    labels = [frame[name] for name in ("gold", "baseline", "prediction")]
    action_names = _vocabulary(actions, labels)
    stated_roles = _roles_in_column(frame) | {arm.name: arm.role for arm in arms}
    arm_names = _vocabulary([arm.name for arm in arms], [frame["arm"]])
    roles = [stated_roles.get(name) or _role_by_name(name) for name in arm_names]
    gold, baseline, prediction = (_codes(column, action_names) for column in labels)
    fired = frame["fired"].to_numpy(bool) if "fired" in frame else np.ones(len(frame), bool)
    entries = Entries(_codes(frame["arm"], arm_names), gold, baseline, prediction, fired)
    is_real = entries.arm == _only_real_arm(arm_names, roles, bool(stated_roles))
    return Log(
        actions=action_names,
        arms=arm_names,
        roles=roles,
        entries=entries,
        real=entries.where(is_real),
        groups=_groups(frame, is_real),
        problems=_problems(frame, entries, is_real),
    )


def as_own_channel(entries: Entries) -> tuple[Codes, Codes, Codes]:
    """Recodes each entry's actions so that every error, of whatever kind, is in the channel (0, 1).

    Counting that channel then pools all errors.

    Returns:
      Gold, baseline and prediction, each [entries]. In them 0 is the entry's own gold action, 1 its
      wrong baseline, and 2 any other action.
    """
    wrong = (entries.baseline != entries.gold).astype(int)
    moved = entries.prediction != entries.baseline
    landed = np.where(entries.prediction == entries.gold, 0, np.where(moved, 2, wrong))
    return np.zeros_like(wrong), wrong, landed


def _role_by_name(name: str) -> Role:
    if name in (Role.REAL, Role.ZERO):
        return Role(name)
    match = re.fullmatch(r"([a-z]+)(_.*|(\W.*)?\d\W?)?", name, re.DOTALL)
    return Role(match[1]) if match and match[1] in NULL_ROLES else Role.CONTROL


def _roles_in_column(frame: pd.DataFrame) -> dict[str, Role]:
    if "arm_role" not in frame:
        return {}
    stated = frame[["arm", "arm_role"]].dropna().drop_duplicates()
    for arm, role in stated.itertuples(index=False):
        if role not in list(Role):
            raise InputError(
                f"{frame.attrs.get('name', 'The log')}: the arm {arm!r} has the unknown arm_role "
                f"{role!r}. Use one of {', '.join(Role)}, or leave it empty to go by the name."
            )
    return {arm: Role(role) for arm, role in stated.itertuples(index=False)}


def _only_real_arm(names: list[str], roles: list[Role], roles_stated: bool) -> int:
    real = [name for name, role in zip(names, roles, strict=True) if role is Role.REAL]
    if not real:
        wanted = "with the role" if roles_stated else "named"
        raise InputError(
            f"The log has no arm {wanted} {REAL!r}, only {', '.join(names[:8])}. Name the one to "
            "judge with --real-arm."
        )
    if len(real) > 1:
        raise InputError(
            f"The arms {', '.join(real[:8])} all have the role {REAL!r}, but only one can be "
            "judged. Give the others the arm_role 'control'."
        )
    return names.index(real[0])


def _vocabulary(first: Sequence[str], columns: list[pd.Series]) -> list[str]:
    occurring = {name for column in columns for name in column.unique()}
    return [*first, *sorted(occurring - set(first))]


def _codes(column: pd.Series, names: list[str]) -> Codes:
    codes, values = pd.factorize(column)
    return pd.Index(names).get_indexer(values)[codes]


def _groups(
    frame: pd.DataFrame, is_real: Bool[np.ndarray, " entries"]
) -> Int[np.ndarray, " rows"] | None:
    if "group" not in frame or frame["group"].isna().all():
        return None
    groups = pd.factorize(frame["group"][is_real])[0]
    alone = groups < 0  # A row with no group is a group of its own.
    groups[alone] = groups.max() + 1 + np.arange(alone.sum())
    return groups


def _problems(
    frame: pd.DataFrame, entries: Entries, is_real: Bool[np.ndarray, " entries"]
) -> list[str]:
    row, ids = pd.factorize(frame["id"])
    real_entry_of_row = np.full(len(ids), -1)
    real_entry_of_row[row[is_real]] = np.flatnonzero(is_real)
    twin = real_entry_of_row[row]  # The real arm's entry with the same id, or -1.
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
