"""This package's direction file: safetensors, with the settings as JSON in its metadata.

The tensors are `layer.N` for each layer's vector and, if there is a gate, `router.weight`.
"""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from sakiko_jax.artifacts.direction import Direction, Gate
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import HEADS, SITES
from sakiko_jax.probes import Probe
from sakiko_jax.ranges import Range, list_of, one_of, table_of
from sakiko_jax.runs import formats

NAME = "direction.safetensors"  # In a run folder.
_METADATA_KEY = "sakiko_direction"
_JSON_FIELDS = ("site", "budget", "model", "verdict", "experts", "caveat")
_LARGEST = float(np.finfo(np.float32).max)
_FINITE = Range(lambda x: abs(x) <= _LARGEST, "a finite number")
# NumPy's integers are written as floats.
_INDEX = Range(lambda x: 0 <= x < 2**31 and x == int(x), "a whole number, 0 or more")
_FIELD_RANGES = {
    "budget": _FINITE,
    "experts": list_of(_INDEX),
    **dict.fromkeys(
        ("model", "verdict", "caveat", "family"), Range(lambda x: isinstance(x or "", str), "text")
    ),
}
_GATE_RANGES = {
    "bias": Range(lambda x: not math.isnan(x), "a number"),
    "threshold": _FINITE,
    "point": Range(
        lambda x: len(x) == 2 and x[0] in (*SITES, HEADS) and _INDEX.holds(x[1]),
        "a site and a layer",
    ),
    "candidates": table_of(list_of(_INDEX, empty=False)),
    "vocab": _INDEX,
}


def to_bytes(direction: Direction) -> bytes:
    """The content of the file for `direction`, which holds all of it, the gate included."""
    tensors = {
        f"layer.{layer}": np.array(vector, np.float32)
        for layer, vector in direction.vectors.items()
    }
    fields = {name: getattr(direction, name) for name in _JSON_FIELDS}
    settings = {"format": formats.current("direction")} | fields
    if direction.family:
        settings["family"] = direction.family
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
      InputError: If another program or a newer release wrote the file, or a field is unusable.
    """
    with safetensors.safe_open(path, "numpy") as file:
        if _METADATA_KEY not in (metadata := file.metadata() or {}):
            raise InputError("it was not saved by sakiko_jax. Build a Direction from its tensors")
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    settings = json.loads(metadata[_METADATA_KEY])
    version = formats.check("direction", settings["format"], path)
    settings = formats.upgrade("direction", version, settings)
    settings.setdefault("caveat", "")  # Earlier releases gave no verdict where it would need one.
    settings.setdefault("family", "")
    _check(settings, _FIELD_RANGES)
    if unusable := [name for name, tensor in tensors.items() if not _is_vector(tensor)]:
        raise InputError(f"its tensor {unusable[0]} is no vector of finite real numbers")
    gate = None
    if stored := settings.get("gate"):
        _check(stored, _GATE_RANGES | {"source": one_of(stored["candidates"])})
        probe = Probe(tensors.pop("router.weight"), np.asarray(stored.pop("bias"), float))
        gate = Gate(probe, **stored | {"point": tuple(stored["point"])})
    vectors = {int(name.removeprefix("layer.")): vector for name, vector in tensors.items()}
    settings["experts"] = tuple(settings["experts"])
    fields = {name: settings[name] for name in (*_JSON_FIELDS, "family")}
    return Direction(vectors, gate=gate, **fields)


def _check(settings: dict[str, Any], ranges: dict[str, Range]) -> None:
    for name, allowed in ranges.items():
        allowed.check(name, settings[name])


def _is_vector(tensor: np.ndarray) -> bool:
    return tensor.ndim == 1 and tensor.dtype.kind == "f" and bool((abs(tensor) <= _LARGEST).all())
