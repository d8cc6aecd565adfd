"""Our own direction file: safetensors, with the settings as JSON in its metadata."""

import json
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from sakiko_jax.artifacts.direction import Direction, Gate
from sakiko_jax.errors import InputError
from sakiko_jax.probes import Probe
from sakiko_jax.runs import formats

NAME = "direction.safetensors"  # In a run folder.
_KEY = "sakiko_direction"
_PLAIN = ("site", "budget", "model", "verdict", "experts")


def to_bytes(direction: Direction) -> bytes:
    tensors = {f"layer.{i}": np.array(v, np.float32) for i, v in direction.vectors.items()}
    plain = {name: getattr(direction, name) for name in _PLAIN}
    settings = {"format": formats.current("direction")} | plain
    if gate := direction.gate:
        tensors["router.weight"] = np.array(gate.probe.weight)
        settings["gate"] = {
            "bias": float(gate.probe.bias),
            "threshold": gate.threshold,
            "point": gate.point,
            "source": gate.source,
            "candidates": gate.candidates,
            "vocab": gate.vocab,
        }
    return safetensors.numpy.save(tensors, {_KEY: json.dumps(settings, default=float)})


def read(path: Path) -> Direction:
    with safetensors.safe_open(path, "numpy") as file:
        if _KEY not in (metadata := file.metadata() or {}):
            raise InputError("it was not saved by sakiko_jax. Build a Direction from its tensors")
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    settings, gate = json.loads(metadata[_KEY]), None
    version = formats.check("direction", settings["format"], path)
    settings = formats.upgrade("direction", version, settings)
    if stored := settings.get("gate"):
        probe = Probe(tensors.pop("router.weight"), np.asarray(stored.pop("bias")))
        gate = Gate(probe, **stored | {"point": tuple(stored["point"])})
    vectors = {int(name.removeprefix("layer.")): vector for name, vector in tensors.items()}
    settings["experts"] = tuple(settings["experts"])
    return Direction(vectors, gate=gate, **{name: settings[name] for name in _PLAIN})
