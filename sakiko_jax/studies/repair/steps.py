"""What a preset gives the protocol, and what the steps pass to each other."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import pandas as pd
from ml_collections import FrozenConfigDict

from sakiko_jax.backends.interface import LanguageModel
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.runs.folder import RunFolder
from sakiko_jax.studies import DryRun, Report
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.examples import Splits
from sakiko_jax.studies.repair.sites import Sites

SPLITS = ("train", "dev", "test")


@dataclasses.dataclass(frozen=True)
class Inputs(abc.ABC):
    """A run's input, checked, split and encoded. No model has run yet.

    Attributes:
      config: With `readout.actions` filled in, if the preset takes them from the rows.
      model: That is to be repaired.
      sites: Where the gates read, and where the vectors are added.
      splits: The labelled rows of each of `SPLITS`.
    """

    config: FrozenConfigDict
    model: LanguageModel
    sites: Sites
    splits: Splits

    @abc.abstractmethod
    def plan(self) -> dict[str, Any]:
        """What is frozen: the settings, and the model, rows and parser by content."""

    @abc.abstractmethod
    def checkpointed(self, folder: RunFolder) -> Checkpointed:
        """The model, with its work kept in `folder`."""

    def unplanned(self, arrays: Arrays) -> str:
        """A hash of those of a seal's `arrays` that the plan does not fix; empty with none."""
        return ""


PresetInputs = TypeVar("PresetInputs", bound=Inputs)
Choices = TypeVar("Choices")
Result = TypeVar("Result")


class Seal(NamedTuple, Generic[Choices]):
    """Everything that development chose. It is stored before any test row is read.

    Attributes:
      choices: As JSON. Its `stopped_at` names the stage that failed, if one did.
      arrays: The gates' probes and the vectors.
      rows: The train and dev rows that were read, as `rows.table` gives them.
    """

    choices: Choices
    arrays: Arrays
    rows: pd.DataFrame


class Tested(NamedTuple):
    """What the test stores. The verdict follows from this, the plan and the seal.

    Attributes:
      records: A decision log, with an entry for each arm and row.
      rows: The test rows, as `rows.table` gives them.
      tables: Any other measurements, by name.
    """

    records: pd.DataFrame
    rows: pd.DataFrame
    tables: dict[str, pd.DataFrame] | None = None


@dataclasses.dataclass(frozen=True)
class Steps(Generic[PresetInputs, Choices, Result]):
    """A preset's parts, in the order in which the protocol calls them.

    Attributes:
      check: Raises InputError for settings that do not go together.
      read: Reads and checks the rows, given the user's model or None.
      develop: Makes every choice. It reads train and dev rows only.
      test: Runs the sealed choices and arrays on the test rows, beside their controls.
      result: As in `Study`.
      report: As in `Study`.
      artifacts: As in `Study`.
      dry_run: As in `Study`.
    """

    check: Callable[[FrozenConfigDict], None]
    read: Callable[[FrozenConfigDict, Any], PresetInputs]
    develop: Callable[[PresetInputs, Checkpointed], Seal[Choices]]
    test: Callable[[PresetInputs, Choices, Arrays, Checkpointed], Tested]
    result: Callable[[RunFolder], Result]
    report: Callable[[RunFolder, Result], Report]
    artifacts: Callable[[RunFolder, Result], dict[str, bytes]]
    dry_run: Callable[[FrozenConfigDict], DryRun]
