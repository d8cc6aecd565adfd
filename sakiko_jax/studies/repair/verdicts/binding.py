"""Binds the judging of a log to a frozen plan."""

import dataclasses
import hashlib
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from sakiko_jax.data.tables import Source
from sakiko_jax.errors import InputError
from sakiko_jax.home import user_path
from sakiko_jax.ranges import check
from sakiko_jax.runs import files
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.stats import Rules
from sakiko_jax.stats.licence import LICENCES
from sakiko_jax.studies.repair.presets import preset_of
from sakiko_jax.studies.repair.verdicts.log import Log
from sakiko_jax.studies.repair.verdicts.result import ChannelNames
from sakiko_jax.studies.repair.verdicts.terms import LICENCE_KEYS, rules_of
from sakiko_jax.studies.verification import require_intact


@dataclasses.dataclass(frozen=True)
class Binding:
    """The terms that a plan fixed before the log existed.

    Attributes:
      folder: That holds the plan.
      channel: As "GOLD:SOURCE". None for the whole change, under a licence that judges that.
      licence: The name of the one that gives the verdict.
      rules: Its thresholds.
      exploratory: Whether the plan's own development rules out an ADMIT.
    """

    folder: RunFolder
    channel: str | None
    licence: str
    rules: Rules
    exploratory: bool

    def record(self, frame: pd.DataFrame, log: Log) -> int:
        """Notes a log in the plan's ledger.

        Args:
          frame: As `read_log` gave it.
          log: The same, coded.

        Returns:
          How many different logs the plan has judged.
        """
        decisions = frame[["id", "arm", "gold", "baseline", "prediction"]]
        whole = decisions.assign(
            fired=log.entries.fired,
            role=np.array([role.value for role in log.roles], object)[log.entries.arm],
            group=frame["group"].astype(object).fillna("") if "group" in frame else "",
        )
        digests = {"log": _digest(decisions), "whole_log": _digest(whole)}
        with self.folder.writing():
            judged = [e for e in self.folder.ledger.entries() if e["event"] == "adjudicated"]
            if all(entry.get("whole_log") != digests["whole_log"] for entry in judged):
                self.folder.note("adjudicated", **digests)
                judged.append(digests)
        # An earlier release noted only "log". Such an entry stands for a later one that matches it.
        known = [entry["log"] for entry in judged if "whole_log" in entry]
        return len(known) + len({entry["log"] for entry in judged} - set(known))


def _digest(table: pd.DataFrame) -> str:
    """It ignores the order of the rows."""
    rows = np.sort(pd.util.hash_pandas_object(table, index=False).to_numpy())
    return hashlib.sha256(rows.tobytes()).hexdigest()


def bind(workdir: str | os.PathLike, channel: str | None, licence: str | None) -> Binding:
    """Reads a plan's terms.

    Args:
      workdir: The folder in which the plan was frozen.
      channel: If the caller named one too, it must be the plan's.
      licence: Likewise.

    Raises:
      InputError: If either differs, or the folder does not verify or holds another study.
    """
    folder = RunFolder(workdir)
    config = folder.plan()["config"]
    if problems := folder.problems():
        raise InputError(f"{workdir} does not verify: {'; '.join(problems)}.")
    if config["study"] != "repair":
        raise InputError(f"{workdir} holds a plan for {config['study']}, not for a repair audit.")
    planned, exploratory = config["channels"]["primary"], False
    if folder.ledger.find("sealed") and preset_of(config).audits_a_channel:
        choices = folder.sealed_choices()
        planned = "{gold}:{source}".format(**choices["channels"][0])
        exploratory = choices["exploratory"] or bool(choices["stopped_at"])
    binds = config["licence"]["binding"]
    if not planned and not LICENCES[binds].judges_whole_change:
        raise InputError(f"The plan in {workdir} names no channel. Set channels.primary.")
    for what, given, fixed in (("channel", channel, planned), ("licence", licence, binds)):
        if given not in (None, fixed):
            raise InputError(
                f"The plan fixes the {what} as {fixed or 'the whole change'}, so it cannot be "
                f"{given}. To look outside the plan, give the log alone; a run's log is its "
                "records folder."
            )
    check(LICENCE_KEYS, config["licence"], "licence.")  # An earlier release froze any max_p.
    return Binding(folder, planned or None, binds, rules_of(config), exploratory)


class Origin(NamedTuple):
    """The run that a log's records came from, and what its decisions alone do not show.

    Attributes:
      root: Its folder.
      exploratory: Whether its result was.
      faults: Its failed checks, each of which makes a verdict VOID.
      second_look: As `is_second_look`.
      partial_arms: Whether its other arms ran on some rows only, and so cannot be counted.
      channel: The one that carried its verdict; None if the whole change did.
    """

    root: Path
    exploratory: bool
    faults: list[str]
    second_look: bool
    partial_arms: bool
    channel: ChannelNames | None


def is_second_look(folder: RunFolder) -> bool:
    """Whether another plan had opened any of this run's test rows before it did."""
    return folder.uses_of_test_set()["looks"] > 1


def origin(log: Source) -> Origin | None:
    """The run behind a log that is a run folder, its `records`, or one shard of them; else None.

    Raises:
      InputError: If the run has no records.
    """
    if isinstance(log, pd.DataFrame):
        return None
    path = user_path(log).resolve()
    roots = [path, *(p.parent for p in (path, path.parent) if p.name == "records")]
    if not (root := next((r for r in roots if (r / "plan.json").exists()), None)):
        return None
    if not (root / "records").exists():
        raise InputError(f"{root} has no records: its test has not been run.")
    require_intact(root)
    stored = files.read_json(RunFolder(root).result_path)
    drifted = ["the run's zero arm moved the scores"] * ("zero_arm" in stored.get("failed", ()))
    faults = drifted + (stored.get("integrity_problems") or [])
    folder, exploratory = RunFolder(root), stored.get("exploratory", False)
    partial_arms = preset_of(folder.plan()["config"]).curtails_arms
    return Origin(
        root, exploratory, faults, is_second_look(folder), partial_arms, stored.get("channel")
    )
