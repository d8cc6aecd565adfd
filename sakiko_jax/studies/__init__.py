"""The studies. Each is a package whose `study` module has the functions of `Study`."""

import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol, cast

from ml_collections import ConfigDict, FrozenConfigDict

from sakiko_jax.errors import InputError
from sakiko_jax.runs.folder import RunFolder

NAMES = ("repair", "slices")


class Prepared(NamedTuple):
    """A study whose input has been read and checked."""

    plan: dict[str, Any]
    develop: Callable[[RunFolder], None]  # Ends by sealing.
    test: Callable[[RunFolder], None]  # Ends by finishing.


class Study(Protocol):
    def default_config(self) -> ConfigDict: ...

    def prepare(self, config: FrozenConfigDict, model: Any) -> Prepared: ...

    def result(self, folder: RunFolder) -> dict[str, Any]:
        """A function of the folder's plan, seal and records alone."""

    def outputs(self, folder: RunFolder, result: dict[str, Any]) -> dict[Path, bytes]:
        """The report, and any other files that follow from the result."""

    def show(self, result: dict[str, Any]) -> None: ...


def find(name: str) -> Study:
    if name not in NAMES:
        raise InputError(f"Unknown study {name!r}: use {' or '.join(NAMES)}.")
    return cast(Study, importlib.import_module(f"{__name__}.{name}.study"))
