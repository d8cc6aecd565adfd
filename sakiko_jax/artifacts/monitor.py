"""A trained monitor: is a tool needed here, and how risky is it?"""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy
from jaxtyping import Float, Int

from sakiko_jax.backends.own import as_language_model
from sakiko_jax.chat.messages import Message, Tool, as_function_tool, chat_message
from sakiko_jax.data.text import existing_file
from sakiko_jax.errors import InputError
from sakiko_jax.models import loading
from sakiko_jax.probes import Probe
from sakiko_jax.runs import formats
from sakiko_jax.sae import Autoencoder

NAME, SITE = "monitor.safetensors", "resid_post"
TIERS = ("low", "medium", "high")
_KEY = "sakiko_monitor"
_ROWS_AT_ONCE = 512

Activations = Mapping[int, Float[np.ndarray, "rows D"]]  # By layer.


class Head(NamedTuple):
    """A probe on some latents."""

    features: Int[np.ndarray, "n 2"]  # Each is a layer and a latent.
    probe: Probe
    classes: Int[np.ndarray, " classes"]  # Those that it was trained on.

    def chances(
        self, features: Float[np.ndarray, "rows n"], count: int
    ) -> Float[np.ndarray, "rows count"]:
        found, table = self.probe.probability(features), np.zeros((len(features), count))
        table[:, self.classes] = found if found.ndim == 2 else np.column_stack([1 - found, found])
        return table


class Reading(NamedTuple):
    p_tool: float
    risk: str | None  # None if the monitor was trained on tools of one tier.
    flags: tuple[str, ...]


def latents(
    autoencoders: Mapping[int, Autoencoder], seen: Activations, features: Int[np.ndarray, "n 2"]
) -> Float[np.ndarray, "rows n"]:
    """Only these, so that the others exist for few rows at a time."""
    table = np.zeros((len(next(iter(seen.values()))), len(features)), np.float32)
    for layer in np.unique(features[:, 0]).tolist():
        own = features[:, 0] == layer
        for rows in row_chunks(len(table)):
            table[rows, own] = np.asarray(autoencoders[layer].encode(seen[layer][rows]))[
                :, features[own, 1]
            ]
    return table


def row_chunks(rows: int) -> list[slice]:
    return [slice(start, start + _ROWS_AT_ONCE) for start in range(0, rows, _ROWS_AT_ONCE)]


def flags(p_tool: float, risk: str | None, band: float) -> tuple[str, ...]:
    raised = {"high_risk": p_tool >= 0.5 and risk == "high", "uncertain": abs(p_tool - 0.5) < band}
    return tuple(name for name, up in raised.items() if up)


@dataclasses.dataclass(frozen=True, eq=False)
class Monitor:
    """Call it with the messages so far and the tools, before the agent acts."""

    autoencoders: dict[int, Autoencoder]
    heads: dict[str, Head]  # "need", and perhaps "risk".
    last: int
    band: float
    model: Any = None  # A `Model`, or an `Auditable`.

    def __call__(self, messages: Sequence[Message], tools: Sequence[Tool] = ()) -> Reading:
        if not self.model:
            raise InputError("This monitor has no model. Load it with `load_monitor`.")
        points = [(SITE, layer) for layer in self.autoencoders]
        model = as_language_model(self.model)
        prompt = model.encode([*map(chat_message, messages)], [*map(as_function_tool, tools)])
        found = model.capture([prompt], points, self.last)
        chances = self.chances({layer: np.asarray(values) for (_, layer), values in found.items()})
        p_tool = float(chances["need"][0, 1])
        risk = TIERS[chances["risk"][0].argmax()] if "risk" in chances else None
        return Reading(p_tool, risk, flags(p_tool, risk, self.band))

    def chances(self, seen: Activations) -> dict[str, Float[np.ndarray, "rows classes"]]:
        return {
            name: head.chances(
                latents(self.autoencoders, seen, head.features), 2 if name == "need" else 3
            )
            for name, head in self.heads.items()
        }

    def arrays(self) -> dict[str, np.ndarray]:
        """At least one-dimensional, which every format can hold."""
        parts: dict[str, dict[str, Any]] = {
            f"sae-{i}": vars(sae) for i, sae in self.autoencoders.items()
        }
        parts |= {name: head_arrays(head) for name, head in self.heads.items()}
        return {
            f"{part}-{k}": np.ascontiguousarray(x)
            for part, own in parts.items()
            for k, x in own.items()
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], last: int, band: float) -> "Monitor":
        def autoencoder(layer: int) -> Autoencoder:
            own: Any = {
                f.name: arrays[f"sae-{layer}-{f.name}"] for f in dataclasses.fields(Autoencoder)
            }
            return Autoencoder(**own | {"k": own["k"].item()})

        layers = sorted({int(key.split("-")[1]) for key in arrays if key.startswith("sae-")})
        heads = {
            name: head_from(arrays, name) for name in ("need", "risk") if f"{name}-bias" in arrays
        }
        return cls({layer: autoencoder(layer) for layer in layers}, heads, last, band)

    def to_bytes(self, model: dict[str, Any]) -> bytes:
        settings = {
            "format": formats.current("monitor"),
            "last": self.last,
            "band": self.band,
            "model": model,
        }
        return safetensors.numpy.save(self.arrays(), {_KEY: json.dumps(settings)})


def head_arrays(head: Head) -> dict[str, np.ndarray]:
    weight, bias = head.probe
    return {
        "features": head.features,
        "weight": weight,
        "bias": np.atleast_1d(bias),
        "classes": head.classes,
    }


def head_from(arrays: Mapping[str, np.ndarray], name: str) -> Head:
    features, weight, bias, classes = (
        arrays[f"{name}-{k}"] for k in ("features", "weight", "bias", "classes")
    )
    return Head(features, Probe(weight, bias), classes)


def load_monitor(path: str | os.PathLike, model: Any = None) -> Monitor:
    """From a monitor's run folder or file. Without `model`, loads the one it was trained on."""
    given = Path(path).expanduser()
    file = existing_file(given / NAME if given.is_dir() else given)
    try:
        with safetensors.safe_open(file, "numpy") as opened:
            settings = json.loads(opened.metadata()[_KEY])
        version = formats.check("monitor", settings["format"], file)
        settings = formats.upgrade("monitor", version, settings)
        found = Monitor.from_arrays(
            safetensors.numpy.load_file(file), settings["last"], settings["band"]
        )
    except (KeyError, TypeError, safetensors.SafetensorError) as error:
        raise InputError(f"{file} is not a whole monitor ({error!r}).") from error
    trained_on = settings["model"]
    if not model and not trained_on["name"]:
        raise InputError(f"{file} was trained on a model with no hub name, so pass that model.")
    model = model or loading.load(trained_on["name"], revision=trained_on["revision"])
    if (model.layers, model.width) != (trained_on["layers"], trained_on["width"]):
        raise InputError(f"{file} is for a model of another depth or width than {model.name}.")
    return dataclasses.replace(found, model=model)
