"""The studies. Each is a package whose `study` module has the functions of `Study`."""

import functools
import importlib
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, cast

from etils.epath import Path
from ml_collections import ConfigDict, FrozenConfigDict

from sakiko_jax.errors import InputError
from sakiko_jax.runs import plans
from sakiko_jax.runs.folder import RunFolder

NAMES = ("repair", "sweep", "propensity", "monitor", "backtrace", "slices")


class Prepared(NamedTuple):
    """A study whose input has been read and checked."""

    plan: dict[str, Any]
    develop: Callable[[RunFolder], None]  # Ends by sealing.
    test: Callable[[RunFolder], None]  # Ends by finishing.
    holds_out: bool = True  # Whether any rows are still unseen after development.
    forecast: Callable[[], dict[str, Any]] | None = None  # What it will cost, without running it.


class Study(Protocol):
    def default_config(self) -> ConfigDict: ...

    def prepare(self, config: FrozenConfigDict, model: Any) -> Prepared: ...

    def result(self, folder: RunFolder) -> dict[str, Any]:
        """A function of the folder's plan, seal and records alone."""

    def outputs(self, folder: RunFolder, result: dict[str, Any]) -> dict[Path, bytes]:
        """The report, and any other files that follow from the result."""

    def show(self, result: dict[str, Any]) -> None: ...

    def figures(self, result: dict[str, Any]) -> dict[str, str]:
        """The few by which runs are compared."""


def find(name: str) -> Study:
    if name not in NAMES:
        raise InputError(f"Unknown study {name!r}: use {', '.join(NAMES)}.")
    return cast(Study, importlib.import_module(f"{__name__}.{name}.study"))


def _planned_defaults(name: str) -> dict[str, Any]:
    from sakiko_jax.studies import configs  # It imports this module.

    return configs.planned(FrozenConfigDict(configs.default_config(name)))


plans.DEFAULTS.update({name: functools.partial(_planned_defaults, name) for name in NAMES})
