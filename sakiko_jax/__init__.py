"""Did an intervention repair a model's decisions, or only move them?

Names load on first use, so that `import sakiko_jax.interventions` costs no more than JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sakiko_jax.data.chat import encode
    from sakiko_jax.data.logs import decision_log, pair_logs
    from sakiko_jax.engine.batching import Batching
    from sakiko_jax.engine.gradients import gradient
    from sakiko_jax.engine.scoring import capture, score
    from sakiko_jax.errors import InputError
    from sakiko_jax.interventions import Edit, grid
    from sakiko_jax.models.loading import load
    from sakiko_jax.models.model import forward
    from sakiko_jax.studies.configs import default_config, load_config
    from sakiko_jax.studies.repair.adjudication import adjudicate
    from sakiko_jax.studies.repair.planner import plan
    from sakiko_jax.studies.runner import freeze, run, verify
    from sakiko_jax.studies.slices.janus import slices

__version__ = "0.1.0"
__all__ = [
    "Batching",
    "Edit",
    "InputError",
    "adjudicate",
    "capture",
    "decision_log",
    "default_config",
    "encode",
    "forward",
    "freeze",
    "gradient",
    "grid",
    "load",
    "load_config",
    "pair_logs",
    "plan",
    "run",
    "score",
    "slices",
    "verify",
]

_HOMES = {
    "Batching": "engine.batching",
    "Edit": "interventions",
    "InputError": "errors",
    "adjudicate": "studies.repair.adjudication",
    "capture": "engine.scoring",
    "decision_log": "data.logs",
    "default_config": "studies.configs",
    "encode": "data.chat",
    "forward": "models.model",
    "freeze": "studies.runner",
    "gradient": "engine.gradients",
    "grid": "interventions",
    "load": "models.loading",
    "load_config": "studies.configs",
    "pair_logs": "data.logs",
    "plan": "studies.repair.planner",
    "run": "studies.runner",
    "score": "engine.scoring",
    "slices": "studies.slices.janus",
    "verify": "studies.runner",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
