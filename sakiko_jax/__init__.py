"""Did an intervention repair a model's decisions, or only move them?

Names load on first use, so that `import sakiko_jax.interventions` costs no more than JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sakiko_jax.engine.batching import Batching
    from sakiko_jax.engine.gradients import gradient
    from sakiko_jax.engine.scoring import capture, score
    from sakiko_jax.errors import InputError
    from sakiko_jax.interventions import Edit, grid
    from sakiko_jax.models.loading import load
    from sakiko_jax.models.model import forward

__version__ = "0.1.0"
__all__ = [
    "Batching",
    "Edit",
    "InputError",
    "capture",
    "forward",
    "gradient",
    "grid",
    "load",
    "score",
]

_HOMES = {
    "Batching": "engine.batching",
    "Edit": "interventions",
    "InputError": "errors",
    "capture": "engine.scoring",
    "forward": "models.model",
    "gradient": "engine.gradients",
    "grid": "interventions",
    "load": "models.loading",
    "score": "engine.scoring",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
