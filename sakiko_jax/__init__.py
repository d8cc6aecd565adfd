"""Did an intervention repair a model's decisions, or only move them?

Names load on first use, so that `import sakiko_jax.interventions` costs no more than JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

from sakiko_jax import _moved, _platforms

if TYPE_CHECKING:
    from sakiko_jax.artifacts.direction import Direction
    from sakiko_jax.artifacts.exchange import load_direction, save_direction
    from sakiko_jax.artifacts.fix_loading import load_fix
    from sakiko_jax.artifacts.monitor import load_monitor
    from sakiko_jax.backends.adapter import adapt
    from sakiko_jax.backends.own import Auditable
    from sakiko_jax.chat.calls import parse_calls
    from sakiko_jax.chat.templates import encode
    from sakiko_jax.data.logs import decision_log, pair_logs
    from sakiko_jax.engine.batching import Batching
    from sakiko_jax.engine.capturing import capture
    from sakiko_jax.engine.generation import generate
    from sakiko_jax.engine.gradients import gradient
    from sakiko_jax.engine.scoring import score
    from sakiko_jax.engine.training import train
    from sakiko_jax.errors import InputError
    from sakiko_jax.interventions import Edit, grid
    from sakiko_jax.models.loading import load
    from sakiko_jax.models.model import forward
    from sakiko_jax.studies.configs import default_config, load_config
    from sakiko_jax.studies.repair.paper.preflight import preflight
    from sakiko_jax.studies.repair.verdicts.adjudication import adjudicate
    from sakiko_jax.studies.repair.verdicts.planner import plan
    from sakiko_jax.studies.runner import freeze, run
    from sakiko_jax.studies.slices.janus import slices
    from sakiko_jax.studies.sweep.in_memory import sweep
    from sakiko_jax.studies.verification import verify
    from sakiko_jax.studies.viewing import view

__version__ = "0.1.0"
__all__ = [
    "Auditable",
    "Batching",
    "Direction",
    "Edit",
    "InputError",
    "adapt",
    "adjudicate",
    "capture",
    "decision_log",
    "default_config",
    "encode",
    "forward",
    "freeze",
    "generate",
    "gradient",
    "grid",
    "load",
    "load_config",
    "load_direction",
    "load_fix",
    "load_monitor",
    "pair_logs",
    "parse_calls",
    "plan",
    "preflight",
    "run",
    "save_direction",
    "score",
    "slices",
    "sweep",
    "train",
    "verify",
    "view",
]

_PUBLIC_MODULES = ("directions", "interventions", "probes", "sae", "stats")
_HOMES = {
    "Auditable": "backends.own",
    "Batching": "engine.batching",
    "Direction": "artifacts.direction",
    "Edit": "interventions",
    "InputError": "errors",
    "adapt": "backends.adapter",
    "adjudicate": "studies.repair.verdicts.adjudication",
    "capture": "engine.capturing",
    "decision_log": "data.logs",
    "default_config": "studies.configs",
    "encode": "chat.templates",
    "forward": "models.model",
    "freeze": "studies.runner",
    "generate": "engine.generation",
    "gradient": "engine.gradients",
    "grid": "interventions",
    "load": "models.loading",
    "load_config": "studies.configs",
    "load_direction": "artifacts.exchange",
    "load_fix": "artifacts.fix_loading",
    "load_monitor": "artifacts.monitor",
    "pair_logs": "data.logs",
    "parse_calls": "chat.calls",
    "plan": "studies.repair.verdicts.planner",
    "preflight": "studies.repair.paper.preflight",
    "run": "studies.runner",
    "save_direction": "artifacts.exchange",
    "score": "engine.scoring",
    "slices": "studies.slices.janus",
    "sweep": "studies.sweep.in_memory",
    "train": "engine.training",
    "verify": "studies.verification",
    "view": "studies.viewing",
}


def __getattr__(name: str) -> Any:
    if name in _PUBLIC_MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


_moved.install()
_platforms.keep_cpu()
