"""A fix's file: safetensors, with the settings as JSON in its metadata.

The settings are the fields of `Fix`, with `model` an object and each remedy an object that has its
`action` and `opening`. The tensors are `signature` `[D]` and, stacked by remedy, `need_weights` and
`miss_weights` `[remedies, D]`, `need_biases` and `miss_biases` `[remedies]`, and `vectors`
`[remedies, D]`. Those that a fix has no use for are left out.
"""

import dataclasses
import json
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from sakiko_jax.artifacts.fix import Audited, Fix, Remedy
from sakiko_jax.errors import InputError
from sakiko_jax.probes import Probe
from sakiko_jax.runs import formats

NAME = "fix.safetensors"  # In a run folder, the recommended entrant's or else the edit's.
_METADATA_KEY = "sakiko_fix"
_PROBES = ("need", "miss")


def name_of(entrant: str) -> str:
    """Where a run folder keeps one entrant's fix."""
    return f"fixes/{entrant}.safetensors"


def to_bytes(fix: Fix) -> bytes:
    """The content of the file for `fix`."""
    settings = {field.name: getattr(fix, field.name) for field in dataclasses.fields(fix)}
    settings["model"] = fix.model._asdict()
    settings["remedies"] = [{"action": r.action, "opening": r.opening} for r in fix.remedies]
    tensors = {}
    if (signature := settings["model"].pop("signature")) is not None:
        tensors["signature"] = np.array(signature, np.float32)
    for name in _PROBES * bool(fix.remedies):
        probes = [getattr(remedy, name) for remedy in fix.remedies]
        tensors[f"{name}_weights"] = np.array([probe.weight for probe in probes], np.float64)
        tensors[f"{name}_biases"] = np.array([probe.bias for probe in probes], np.float64)
    if vectors := [remedy.vector for remedy in fix.remedies if remedy.vector is not None]:
        tensors["vectors"] = np.array(vectors, np.float32)
    text = json.dumps({"format": formats.current("fix")} | settings)
    return safetensors.numpy.save(tensors, {_METADATA_KEY: text})


def read(path: Path) -> Fix:
    """The fix in the file at `path`. `load_fix` adds messages for a damaged file.

    Raises:
      InputError: If another program or a newer release wrote the file.
    """
    with safetensors.safe_open(path, "numpy") as file:
        if _METADATA_KEY not in (metadata := file.metadata() or {}):
            raise InputError(f"{path} is not a fix from `sakiko repair`.")
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    settings = json.loads(metadata[_METADATA_KEY])
    settings = formats.upgrade("fix", formats.check("fix", settings.pop("format"), path), settings)

    def remedy(i: int, stored: dict) -> Remedy:
        need, miss = (Probe(tensors[f"{p}_weights"][i], tensors[f"{p}_biases"][i]) for p in _PROBES)
        vector = tensors["vectors"][i] if "vectors" in tensors else None
        return Remedy(stored["action"], need, miss, vector, tuple(stored["opening"]))

    settings |= {name: tuple(settings[name]) for name in ("observe", "inject", "line_tokens")}
    settings["model"] = Audited(**settings["model"], signature=tensors.get("signature"))
    settings["remedies"] = tuple(remedy(*pair) for pair in enumerate(settings["remedies"]))
    return Fix(**settings)
