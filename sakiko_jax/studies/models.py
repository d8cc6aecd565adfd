"""The model that a config names, and what a plan records of it."""

from collections.abc import Mapping
from typing import Any

from ml_collections import FrozenConfigDict

from sakiko_jax.backends.interface import LanguageModel
from sakiko_jax.backends.own import as_language_model
from sakiko_jax.backends.ported import PortedModel
from sakiko_jax.engine.batching import Batching
from sakiko_jax.studies import configs

DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"


def model_keys() -> dict[str, Any]:
    """The `model` and `execution` sections, which the config of every study of a model has."""
    return {
        "model": {"name": DEFAULT_MODEL, "revision": "", "dtype": "auto"},
        "execution": {
            "mesh": (),
            "block": 0,
            "tree": 0,
            "arms": 0,
            "fused": False,
            "checkpoint_tokens": 0,
        },
    }


def model_for(config: FrozenConfigDict, given: Any) -> LanguageModel:
    """The model that a study runs. No weights are loaded until they are needed.

    Args:
      config: With the sections of `model_keys`.
      given: What the user passed to `run`; None for the model that the config names.

    Raises:
      InputError: If the named model cannot be found or run, or the given one lacks a member.
    """
    execution, wanted = config.execution, config.model
    batching = Batching(execution.block, execution.tree, execution.arms, execution.fused)
    if given is None:
        return PortedModel.named(
            wanted.name, wanted.revision, wanted.dtype, batching, execution.mesh
        )
    return as_language_model(given, batching)


def plan_for(config: FrozenConfigDict, model: LanguageModel) -> dict[str, Any]:
    """What every plan that runs a model begins with: its settings, model and chat template."""
    return {
        "config": configs.planned(config),
        "model": vars(model.identity),
        "rendering": model.rendering(),
    }


def portable_name(planned: Mapping[str, Any]) -> str:
    """The hub name of a plan's model, for a file that leaves the run. Empty if it has none."""
    return planned["name"] if "/" in planned["name"] else ""
