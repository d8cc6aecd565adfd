"""Did an intervention repair a model's decisions, or only move them?

Names load on first use, so that `import sakiko_jax.interventions` costs no more than JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sakiko_jax.data.calls import parse_calls
    from sakiko_jax.data.chat import encode
    from sakiko_jax.data.logs import decision_log, pair_logs
    from sakiko_jax.engine.batching import Batching
    from sakiko_jax.engine.generation import generate
    from sakiko_jax.engine.gradients import gradient
    from sakiko_jax.engine.scoring import capture, score
    from sakiko_jax.engine.training import train
    from sakiko_jax.errors import InputError
    from sakiko_jax.interventions import Edit, grid
    from sakiko_jax.models.loading import load
    from sakiko_jax.models.model import forward
    from sakiko_jax.steering.adapter import adapt
    from sakiko_jax.steering.direction import Direction
    from sakiko_jax.steering.exchange import load_direction, save_direction
    from sakiko_jax.steering.monitor import load_monitor
    from sakiko_jax.steering.sweeping import sweep
    from sakiko_jax.studies.configs import default_config, load_config
    from sakiko_jax.studies.own_model import Auditable
    from sakiko_jax.studies.repair.adjudication import adjudicate
    from sakiko_jax.studies.repair.planner import plan
    from sakiko_jax.studies.repair.preflight import preflight
    from sakiko_jax.studies.reports import view
    from sakiko_jax.studies.runner import freeze, run, verify
    from sakiko_jax.studies.slices.janus import slices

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

_HOMES = {
    "Auditable": "studies.own_model",
    "Batching": "engine.batching",
    "Direction": "steering.direction",
    "Edit": "interventions",
    "InputError": "errors",
    "adapt": "steering.adapter",
    "adjudicate": "studies.repair.adjudication",
    "capture": "engine.scoring",
    "decision_log": "data.logs",
    "default_config": "studies.configs",
    "encode": "data.chat",
    "forward": "models.model",
    "freeze": "studies.runner",
    "generate": "engine.generation",
    "gradient": "engine.gradients",
    "grid": "interventions",
    "load": "models.loading",
    "load_config": "studies.configs",
    "load_direction": "steering.exchange",
    "load_monitor": "steering.monitor",
    "pair_logs": "data.logs",
    "parse_calls": "data.calls",
    "plan": "studies.repair.planner",
    "preflight": "studies.repair.preflight",
    "run": "studies.runner",
    "save_direction": "steering.exchange",
    "score": "engine.scoring",
    "slices": "studies.slices.janus",
    "sweep": "steering.sweeping",
    "train": "engine.training",
    "verify": "studies.runner",
    "view": "studies.reports",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
