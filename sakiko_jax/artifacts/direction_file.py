"""This package's direction file: safetensors, with the settings as JSON in its metadata.

The tensors are `layer.N` for each layer's vector and, if there is a gate, `router.weight`.
"""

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
_METADATA_KEY = "sakiko_direction"
_JSON_FIELDS = ("site", "budget", "model", "verdict", "experts", "caveat")


def to_bytes(direction: Direction) -> bytes:
    """The content of the file for `direction`, which holds all of it, the gate included."""
    tensors = {
        f"layer.{layer}": np.array(vector, np.float32)
        for layer, vector in direction.vectors.items()
    }
    fields = {name: getattr(direction, name) for name in _JSON_FIELDS}
    settings = {"format": formats.current("direction")} | fields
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
    return safetensors.numpy.save(tensors, {_METADATA_KEY: json.dumps(settings, default=float)})


def read(path: Path) -> Direction:
    """The direction in the file at `path`. `load_direction` adds messages for a damaged file.

    Raises:
      InputError: If another program or a newer release wrote the file.
    """
    with safetensors.safe_open(path, "numpy") as file:
        if _METADATA_KEY not in (metadata := file.metadata() or {}):
            raise InputError("it was not saved by sakiko_jax. Build a Direction from its tensors")
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    settings = json.loads(metadata[_METADATA_KEY])
    version = formats.check("direction", settings["format"], path)
    settings = formats.upgrade("direction", version, settings)
    gate = None
    if stored := settings.get("gate"):
        probe = Probe(tensors.pop("router.weight"), np.asarray(stored.pop("bias")))
        gate = Gate(probe, **stored | {"point": tuple(stored["point"])})
    vectors = {int(name.removeprefix("layer.")): vector for name, vector in tensors.items()}
    settings["experts"] = tuple(settings["experts"])
    settings.setdefault("caveat", "")  # Earlier releases gave no verdict where it would need one.
    return Direction(vectors, gate=gate, **{name: settings[name] for name in _JSON_FIELDS})
