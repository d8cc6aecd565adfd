"""A trained monitor: before an agent acts, is a tool needed, and how risky is it?

The residual stream of a few layers is averaged over the prompt's last tokens, and encoded by each
layer's sparse autoencoder. Linear probes read some of the latents. The method is that of
arXiv 2605.06890.
"""

import dataclasses
import json
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy
from jaxtyping import Float, Int

from sakiko_jax.artifacts.origin import verify_origin
from sakiko_jax.backends.own import as_language_model
from sakiko_jax.chat.conversations import as_logged
from sakiko_jax.chat.messages import Message, Tool
from sakiko_jax.data.text import existing_file
from sakiko_jax.errors import InputError
from sakiko_jax.home import user_path
from sakiko_jax.models import loading
from sakiko_jax.probes import Probe
from sakiko_jax.runs import formats
from sakiko_jax.sae import Autoencoder

NAME = "monitor.safetensors"  # In a run folder.
SITE = "resid_post"
TIERS = ("low", "medium", "high")  # Of risk.
MISSED_CALL, UNNECESSARY_CALL = "missed_call", "unnecessary_call"
ALERTS = {MISSED_CALL: False, UNNECESSARY_CALL: True}  # Whether each follows a call.
_CLASS_COUNTS = {"need": 2, "risk": len(TIERS)}  # By head.
_METADATA_KEY = "sakiko_monitor"
_ROWS_AT_ONCE = 512

Activations = Mapping[int, Float[np.ndarray, "rows D"]]  # By layer.


class Head(NamedTuple):
    """A linear probe on some of the autoencoders' latents.

    Attributes:
      features: The layer and the latent of each of the probe's inputs, `[n, 2]`.
      probe: Over the classes that its training rows had.
      classes: The index of each of those classes, `[classes]`.
    """

    features: Int[np.ndarray, "n 2"]
    probe: Probe
    classes: Int[np.ndarray, " classes"]

    def chances(
        self, features: Float[np.ndarray, "rows n"], count: int
    ) -> Float[np.ndarray, "rows count"]:
        """Each class's probability.

        Args:
          features: The values of the probe's inputs, `[rows, n]`, as from `latents`.
          count: How many classes the task has.

        Returns:
          `[rows, count]`, with 0 for a class that the probe was not trained on.
        """
        probabilities = self.probe.probability(features)
        if probabilities.ndim == 1:  # A binary probe gives only its second class's.
            probabilities = np.column_stack([1 - probabilities, probabilities])
        table = np.zeros((len(features), count))
        table[:, self.classes] = probabilities
        return table


class Reading(NamedTuple):
    """What a monitor says of an agent's next action.

    Attributes:
      p_tool: The probability that it needs a tool.
      risk: The likeliest of `TIERS` for that tool; None if the monitor was trained on one tier.
      flags: Any of "high_risk" and "uncertain", as from `flags`; and "missed_call" or
        "unnecessary_call" if the monitor was told what the agent did, and disagrees enough.
    """

    p_tool: float
    risk: str | None
    flags: tuple[str, ...]


def latents(
    autoencoders: Mapping[int, Autoencoder],
    activations: Activations,
    features: Int[np.ndarray, "n 2"],
) -> Float[np.ndarray, "rows n"]:
    """Computes chosen latents. Rows go in chunks, since all of their latents may not fit in memory.

    Args:
      autoencoders: By layer.
      activations: `[rows, D]` by layer.
      features: The layer and the latent of each column wanted, `[n, 2]`.

    Returns:
      Their values, `[rows, n]`.
    """
    row_count = len(next(iter(activations.values())))
    table = np.zeros((row_count, len(features)), np.float32)
    for layer in np.unique(features[:, 0]).tolist():
        in_layer = features[:, 0] == layer
        for rows in row_chunks(row_count):
            encoded = np.asarray(autoencoders[layer].encode(activations[layer][rows]))
            table[rows, in_layer] = encoded[:, features[in_layer, 1]]
    return table


def row_chunks(rows: int) -> list[slice]:
    """Slices that cover so many rows, each few enough to encode at once."""
    return [slice(start, start + _ROWS_AT_ONCE) for start in range(0, rows, _ROWS_AT_ONCE)]


def flags(p_tool: float, risk: str | None, band: float) -> tuple[str, ...]:
    """The warnings that go with a reading.

    >>> flags(0.55, "high", band=0.1), flags(0.9, "low", band=0.1)
    (('high_risk', 'uncertain'), ())

    Args:
      p_tool: The probability that a tool is needed.
      risk: The likeliest tier, if there is a probe for it.
      band: How near to one half `p_tool` must be to count as uncertain.

    Returns:
      "high_risk" for a likely call of the high tier, and "uncertain" within the band.
    """
    raised = {"high_risk": p_tool >= 0.5 and risk == "high", "uncertain": abs(p_tool - 0.5) < band}
    return tuple(name for name, is_raised in raised.items() if is_raised)


def alert_fires(alert: str, p_tool: Any, threshold: float) -> Any:
    """Whether a probability is alarming, on a turn where the alert can fire.

    Args:
      alert: One of `ALERTS`.
      p_tool: That a tool is needed: a number, or an array of them.
      threshold: The alert's.

    >>> alert_fires("missed_call", 0.9, 0.8), alert_fires("unnecessary_call", 0.9, 0.2)
    (True, False)
    """
    return p_tool > threshold if alert == MISSED_CALL else p_tool < threshold


@dataclasses.dataclass(frozen=True, eq=False)
class Monitor:
    """Probes on a model's activations. Call it with the messages so far, before the agent acts.

    Attributes:
      autoencoders: By the layer whose `resid_post` each encodes.
      heads: "need", and "risk" if the training rows had tools of several tiers.
      last: How many of the prompt's final tokens are averaged.
      band: As in `flags`.
      model: From `load`, or an `Auditable`. Only a call needs it.
      thresholds: Of `p_tool`, for each of `ALERTS` that the run had enough dev turns to set.
    """

    autoencoders: dict[int, Autoencoder]
    heads: dict[str, Head]
    last: int
    band: float
    model: Any = None
    thresholds: Mapping[str, float] = dataclasses.field(default_factory=dict)

    def __call__(
        self, messages: Sequence[Message], tools: Sequence[Tool] = (), called: bool | None = None
    ) -> Reading:
        """Reads one decision, from one pass over its prompt.

        Args:
          messages: The conversation so far, in OpenAI's chat format.
          tools: The JSON schemas of the tools on offer.
          called: Whether the agent's reply to these messages makes a call, if it has been written.
            The flags then include any alert.

        Returns:
          The probability that a tool is needed, its tier of risk, and any flags.

        Raises:
          InputError: If the monitor has no model, a message or tool is malformed, or `called` is
            given and the monitor has no alerts.
        """
        if not self.model:
            raise InputError("This monitor has no model. Load it with `load_monitor`.")
        if called is not None and not self.thresholds:
            raise InputError(
                "This monitor has no alerts, since its run set no thresholds on dev turns. Train "
                "it again, with enough of them replayed."
            )
        for alert in (x for x in ALERTS if ALERTS[x] == called and x not in self.thresholds):
            warnings.warn(
                f"This monitor never raises {alert}: its run set no threshold.", stacklevel=2
            )
        points = [(SITE, layer) for layer in self.autoencoders]
        model = as_language_model(self.model)
        prompt = model.encode(*as_logged(messages, tools))
        captures = model.capture([prompt], points, self.last)
        activations = {layer: np.asarray(values) for (_, layer), values in captures.items()}
        chances = self.chances(activations)
        p_tool = float(chances["need"][0, 1])
        risk = TIERS[chances["risk"][0].argmax()] if "risk" in chances else None
        alerts = tuple(
            alert
            for alert, threshold in self.thresholds.items()
            if ALERTS[alert] == called and alert_fires(alert, p_tool, threshold)
        )
        return Reading(p_tool, risk, flags(p_tool, risk, self.band) + alerts)

    def chances(self, seen: Activations) -> dict[str, Float[np.ndarray, "rows classes"]]:
        """Each head's probabilities, from the `[rows, D]` activations `seen` at each layer.

        Returns:
          `[rows, 2]` under "need", of no tool and of a tool. If there is a head for it,
          `[rows, 3]` under "risk", in the order of `TIERS`.
        """
        chances = {}
        for name, head in self.heads.items():
            features = latents(self.autoencoders, seen, head.features)
            chances[name] = head.chances(features, _CLASS_COUNTS[name])
        return chances

    def arrays(self) -> dict[str, np.ndarray]:
        """The parameters, named as in `sae-12-w_enc` and `need-bias`.

        Each has at least one axis, since not every format can hold a scalar.
        """
        parts: dict[str, dict[str, Any]] = {
            f"sae-{layer}": vars(autoencoder) for layer, autoencoder in self.autoencoders.items()
        }
        parts |= {name: head_arrays(head) for name, head in self.heads.items()}
        parts["threshold"] = dict(self.thresholds)
        return {
            f"{part}-{field}": np.ascontiguousarray(array)
            for part, fields in parts.items()
            for field, array in fields.items()
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], last: int, band: float) -> "Monitor":
        """The inverse of `arrays`.

        Args:
          arrays: By name. Those of other heads are ignored.
          last: As in the class.
          band: As in the class.

        Returns:
          A monitor with no model.
        """
        layers = sorted({int(key.split("-")[1]) for key in arrays if key.startswith("sae-")})
        autoencoders = {layer: _autoencoder_from(arrays, layer) for layer in layers}
        heads = {
            name: head_from(arrays, name) for name in _CLASS_COUNTS if f"{name}-bias" in arrays
        }
        stored = {alert: arrays.get(f"threshold-{alert}") for alert in ALERTS}
        thresholds = {alert: x.item() for alert, x in stored.items() if x is not None}
        return cls(autoencoders, heads, last, band, thresholds=thresholds)

    def to_bytes(self, model: dict[str, Any]) -> bytes:
        """The content of the safetensors file that `load_monitor` reads.

        Args:
          model: The "name", "revision", "layers" and "width" of the model that it was trained on.
        """
        settings = {
            "format": formats.current("monitor"),
            "last": self.last,
            "band": self.band,
            "model": model,
        }
        return safetensors.numpy.save(self.arrays(), {_METADATA_KEY: json.dumps(settings)})


def head_arrays(head: Head) -> dict[str, np.ndarray]:
    """A head's arrays by field. Stored as `NAME-FIELD`, they can be read by `head_from`."""
    weight, bias = head.probe
    return {
        "features": head.features,
        "weight": weight,
        "bias": np.atleast_1d(bias),
        "classes": head.classes,
    }


def head_from(arrays: Mapping[str, np.ndarray], name: str) -> Head:
    """The head whose fields are in `arrays` under `name`, as in `need-weight`."""
    features, weight, bias, classes = (
        arrays[f"{name}-{field}"] for field in ("features", "weight", "bias", "classes")
    )
    return Head(features, Probe(weight, bias), classes)


def _autoencoder_from(arrays: Mapping[str, np.ndarray], layer: int) -> Autoencoder:
    names = [field.name for field in dataclasses.fields(Autoencoder)]
    fields: dict[str, Any] = {name: arrays[f"sae-{layer}-{name}"] for name in names}
    return Autoencoder(**fields | {"k": fields["k"].item()})


def load_monitor(path: str | os.PathLike, model: Any = None) -> Monitor:
    """Reads the monitor that a monitor study trained.

    Use it as `monitor = load_monitor("out/monitor")`, and then `monitor(messages, tools).p_tool`.

    Args:
      path: The study's run folder, or its `monitor.safetensors`.
      model: From `load`, or an `Auditable`. By default, the model that the monitor was trained on
        is loaded by its hub name and revision.

    Returns:
      A `Monitor`, which is called with the messages so far and the tools, and gives a `Reading`.

    Raises:
      InputError: If the file is missing, damaged or in a run folder that does not verify, if it
        names no model and none is given, or if the model has another depth or width.
    """
    given = user_path(path)
    verify_origin(given)
    file = existing_file(given / NAME if given.is_dir() else given)
    try:
        with safetensors.safe_open(file, "numpy") as opened:
            settings = json.loads(opened.metadata()[_METADATA_KEY])
        version = formats.check("monitor", settings["format"], file)
        settings = formats.upgrade("monitor", version, settings)
        monitor = Monitor.from_arrays(
            safetensors.numpy.load_file(file), settings["last"], settings["band"]
        )
    except (KeyError, TypeError, json.JSONDecodeError, safetensors.SafetensorError) as error:
        raise InputError(f"{file} is not a whole monitor ({error!r}).") from error
    trained_on = settings["model"]
    if not model and not trained_on["name"]:
        raise InputError(f"{file} was trained on a model with no hub name, so pass that model.")
    model = model or loading.load(trained_on["name"], revision=trained_on["revision"])
    if (model.layers, model.width) != (trained_on["layers"], trained_on["width"]):
        raise InputError(f"{file} is for a model of another depth or width than {model.name}.")
    return dataclasses.replace(monitor, model=model)
