"""A channel's edit as a seal keeps it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sakiko_jax.probes import Probe
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.studies.repair.gates import Errors, Gate
from sakiko_jax.studies.repair.paper.choices import ChannelChoices, Choices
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
    """

    channel: Channel
    route: Route
    directions: Arrays
    budget: float
    margin_shift: float | None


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
        probes = {
            name: Probe(arrays[f"{i}-{name}_weight"], arrays[f"{i}-{name}_bias"][0])
            for name in PAPER.gate.PROBES
        }
        gate = PAPER.gate(probes, Errors(*channel), config["router"])
        return Treatment(
            channel,
            Route(gate, chosen["router"]["threshold"] or 0.0),
            dict(zip(chosen["directions"], arrays[f"{i}-directions"], strict=True)),
            chosen["budget"],
            chosen["margin_shift"],
        )

    return [treatment(i, c) for i, c in enumerate(choices["channels"]) if c["steered"]]
