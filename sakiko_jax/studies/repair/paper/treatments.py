"""A channel's edit as a seal keeps it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sakiko_jax.probes import Probe
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.studies.repair.gates import Errors, Gate
from sakiko_jax.studies.repair.paper.choices import ChannelChoices, Choices, Refit
from sakiko_jax.studies.repair.paper.routing import Route
from sakiko_jax.studies.repair.presets import PAPER
from sakiko_jax.studies.repair.verdicts.terms import Channel


@dataclasses.dataclass(frozen=True)
class Treatment:
    """What is done to the rows of one steered channel.

    Attributes:
      channel: That it repairs.
      route: Decides which rows get it.
      directions: Unit vectors, `[D]`, by the name of their arm.
      budget: The length at which each is added.
      margin_shift: For the `score_shift` control. None for generated decisions.
      refits: By the name of each arm that was developed on shuffled labels, its own treatment;
        None if it stopped.
    """

    channel: Channel
    route: Route
    directions: Arrays
    budget: float
    margin_shift: float | None
    refits: Mapping[str, "Treatment | None"] = dataclasses.field(default_factory=dict)


def to_arrays(gate: Gate, directions: Arrays) -> Arrays:
    """One channel's gate and directions as they are stored."""
    arrays = {"directions": np.stack(list(directions.values()))}
    for name, probe in gate.probes.items():
        arrays |= {f"{name}_weight": probe.weight, f"{name}_bias": probe.bias.reshape(1)}
    return arrays


def numbered(by_channel: Sequence[Arrays]) -> Arrays:
    """Joins what `to_arrays` gave for each of a seal's channels."""
    return {f"{i}-{name}": x for i, arrays in enumerate(by_channel) for name, x in arrays.items()}


def unseal(choices: Choices, arrays: Arrays, config: Mapping[str, Any]) -> list[Treatment]:
    """Rebuilds the treatment of each steered channel.

    Args:
      choices: Of a seal.
      arrays: Of the same seal.
      config: The run's, or its plan's copy.
    """
    actions = config["readout"]["actions"]

    def treatment(i: int, chosen: ChannelChoices) -> Treatment:
        channel = actions.index(chosen["gold"]), actions.index(chosen["source"])

        def route(prefix: str, threshold: float) -> Route:
            probes = {
                name: Probe(arrays[f"{prefix}-{name}_weight"], arrays[f"{prefix}-{name}_bias"][0])
                for name in PAPER.gate.PROBES
            }
            return Route(PAPER.gate(probes, Errors(*channel), config["router"]), threshold)

        def refit(arm: str, null: Refit) -> Treatment | None:
            if null["budget"] is None:
                return None
            vectors = {arm: arrays[f"{i}-{arm}-directions"][0]}
            gated = route(f"{i}-{arm}", null["threshold"])
            return Treatment(channel, gated, vectors, null["budget"], None)

        return Treatment(
            channel,
            route(str(i), chosen["router"]["threshold"] or 0.0),
            dict(zip(chosen["directions"], arrays[f"{i}-directions"], strict=True)),
            chosen["budget"],
            chosen["margin_shift"],
            {arm: refit(arm, null) for arm, null in chosen.get("refits", {}).items()},
        )

    return [treatment(i, c) for i, c in enumerate(choices["channels"]) if c["steered"]]
