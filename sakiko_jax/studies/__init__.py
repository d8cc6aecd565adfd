"""The studies, and what they share.

Each study is a package with `config.py`, `protocol.py`, `result.py`, `report.py` and a file for
each step. Its `protocol.STUDY` is all that `runner` knows of it. The modules beside the packages
are shared: configs, the model, checkpoints, replies, arms and labelled examples.
"""

import dataclasses
import functools
import importlib
from collections.abc import Callable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

from ml_collections import FrozenConfigDict

from sakiko_jax.chat import parsers
from sakiko_jax.errors import InputError
from sakiko_jax.ranges import Keys
from sakiko_jax.runs import plans
from sakiko_jax.runs.folder import RunFolder

NAMES = ("repair", "sweep", "propensity", "monitor", "backtrace", "slices")

Result = TypeVar("Result", bound=Mapping[str, Any])


class Prepared(NamedTuple):
    """A study whose input has been read and checked. No model has run yet.

    Attributes:
      plan: What is frozen: the settings, and the model and rows by content.
      develop: Makes every choice from train and dev rows, and ends with `RunFolder.seal`.
      test: Opens the test rows, and ends with `RunFolder.finish`.
      holds_out: Whether any rows are still unseen after `develop`.
    """

    plan: dict[str, Any]
    develop: Callable[[RunFolder], None]
    test: Callable[[RunFolder], None]
    holds_out: bool = True

    def with_parser_version(self) -> "Prepared":
        """For a study that reads replies, so that two versions of a parser never share a test."""
        return self._replace(plan=self.plan | {"parser_version": parsers.VERSION})


class Report(NamedTuple):
    """A result as people read it. Each part is made only when it is asked for.

    Attributes:
      html: Makes the page.
      show: Prints a summary in the terminal.
      figures: Gives the few by which runs are compared, as text by title.
    """

    html: Callable[[], bytes]
    show: Callable[[], None]
    figures: Callable[[], dict[str, str]]


class DryRun(NamedTuple):
    """What a run would use or cost.

    Attributes:
      values: As `--json` prints them.
      show: Prints them for people.
    """

    values: Mapping[str, Any]
    show: Callable[[], None]


def _no_artifacts(folder: RunFolder, result: Any) -> dict[str, bytes]:
    return {}


def _no_dry_run(config: FrozenConfigDict) -> DryRun:
    raise InputError("A dry run is for a sweep. For an audit, use `sakiko preflight`.")


@dataclasses.dataclass(frozen=True)
class Study(Generic[Result]):
    """Everything that `runner` needs to freeze, run, report and verify one kind of study.

    Attributes:
      keys: Of its config, each with a default and a range.
      prepare: Checks a config and its input, given the user's model or None.
      result: Computes what `result.json` holds from a folder's plan, seal and records alone, since
        `verify` calls it again with no model.
      report: Presents a folder's result.
      artifacts: Gives the other files that follow from a result, such as a direction, by name.
      dry_run: Checks a config's input, and loads no weights.
    """

    keys: Keys
    prepare: Callable[[FrozenConfigDict, Any], Prepared]
    result: Callable[[RunFolder], Result]
    report: Callable[[RunFolder, Result], Report]
    artifacts: Callable[[RunFolder, Result], dict[str, bytes]] = _no_artifacts
    dry_run: Callable[[FrozenConfigDict], DryRun] = _no_dry_run


def find(name: str) -> Study:
    """Imports the study of this name, which is one of `NAMES`, or raises InputError."""
    if not isinstance(name, str) or name not in NAMES:
        raise InputError(f"Unknown study {name!r}: use {', '.join(NAMES)}.")
    return importlib.import_module(f"{__name__}.{name}.protocol").STUDY


def _planned_defaults(name: str) -> dict[str, Any]:
    from sakiko_jax.studies import configs  # It imports this module.

    return configs.planned(FrozenConfigDict(configs.default_config(name)))


plans.DEFAULTS.update({name: functools.partial(_planned_defaults, name) for name in NAMES})
