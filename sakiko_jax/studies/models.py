"""The model that a config names, and what a plan records of it."""

from collections.abc import Iterable, Mapping
from typing import Any

from ml_collections import FrozenConfigDict

from sakiko_jax.backends.interface import LanguageModel
from sakiko_jax.backends.own import as_language_model
from sakiko_jax.backends.ported import PortedModel
from sakiko_jax.engine.batching import Batching
from sakiko_jax.models.loading import DTYPES
from sakiko_jax.ranges import (
    AT_LEAST_ONE,
    COUNT,
    FLAG,
    PATH,
    SIZE,
    TEXT,
    Key,
    Keys,
    Range,
    one_of,
    unset_or,
)
from sakiko_jax.runs.files import digest
from sakiko_jax.studies import configs

DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"

_MESH = Range(
    lambda x: len(x) == 3 and all(map(AT_LEAST_ONE.holds, x)),
    "three whole numbers (arms, data, model)",
)
MODEL_KEYS: Keys = {
    "model": {
        "name": Key(DEFAULT_MODEL, PATH),
        "revision": Key("", TEXT),
        "dtype": Key("auto", one_of(("auto", *DTYPES))),
    },
    "execution": {
        "mesh": Key((), unset_or((), _MESH)),
        "block": Key(0, unset_or(0, SIZE)),
        "tree": Key(0, unset_or(0, SIZE)),
        "arms": Key(0, unset_or(0, SIZE)),
        "fused": Key(False, FLAG),
        "checkpoint_tokens": Key(0, COUNT),
    },
}
"""The sections that the config of every study has."""


def model_for(config: FrozenConfigDict, given: Any) -> LanguageModel:
    """The model that a study runs. No weights are loaded until they are needed.

    Args:
      config: With the sections of `MODEL_KEYS`.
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
    return {"config": configs.planned(config), **planned_model(model)}


def planned_model(model: LanguageModel) -> dict[str, Any]:
    """The part of a plan that fixes a model: its weights, its prompts and where a reply ends."""
    # A local folder's revision is a hash of its weights and architecture alone.
    ends = {"end_tokens": model.end_tokens} if isinstance(model, PortedModel) else {}
    return {"model": vars(model.identity), "rendering": model.rendering(), **ends}


def prompts_digest(model: LanguageModel, requests: Iterable[str]) -> str:
    """A hash of the tokens that the `model` makes of some `requests`, which fixes its template."""
    return digest([digest(model.encode([{"role": "user", "content": x}], [])) for x in requests])


def portable_name(planned: Mapping[str, Any]) -> str:
    """The hub name of a plan's model, for a file that leaves the run. Empty if it has none."""
    return planned["name"] if "/" in planned["name"] else ""
