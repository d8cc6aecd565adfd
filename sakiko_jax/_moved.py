"""Keeps the public names importable from the modules that defined them in earlier releases.

Pickles name a class by that module too. New code imports these names from `sakiko_jax` itself.
"""

import importlib
import importlib.abc
import importlib.machinery
import sys
from collections.abc import Sequence
from types import ModuleType

MOVED = {
    "sakiko_jax.data.calls": "sakiko_jax.chat.calls",
    "sakiko_jax.data.chat": "sakiko_jax.chat.templates",
    "sakiko_jax.steering": "sakiko_jax.artifacts",
    "sakiko_jax.steering.adapter": "sakiko_jax.backends.adapter",
    "sakiko_jax.steering.direction": "sakiko_jax.artifacts.direction",
    "sakiko_jax.steering.exchange": "sakiko_jax.artifacts.exchange",
    "sakiko_jax.steering.monitor": "sakiko_jax.artifacts.monitor",
    "sakiko_jax.steering.sweeping": "sakiko_jax.studies.sweep.in_memory",
    "sakiko_jax.studies.own_model": "sakiko_jax.backends.own",
    "sakiko_jax.studies.repair.adjudication": "sakiko_jax.studies.repair.verdicts.adjudication",
    "sakiko_jax.studies.repair.planner": "sakiko_jax.studies.repair.verdicts.planner",
    "sakiko_jax.studies.repair.preflight": "sakiko_jax.studies.repair.paper.preflight",
    "sakiko_jax.studies.reports": "sakiko_jax.studies.viewing",
}


class _Forwarder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Makes each earlier module on demand, as a view of its successor."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in MOVED:
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=name == "sakiko_jax.steering")

    def exec_module(self, module: ModuleType) -> None:
        successor = vars(importlib.import_module(MOVED[module.__name__]))
        # A package's own submodules would hide the earlier ones of the same names.
        public = {
            name: value
            for name, value in successor.items()
            if not name.startswith("_") and not isinstance(value, ModuleType)
        }
        vars(module).update(public)


def install() -> None:
    """Lets Python find the earlier modules. It imports none of them."""
    sys.meta_path.insert(0, _Forwarder())
