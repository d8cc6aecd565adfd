"""Which features a probe leans on, in which layers, and on what contexts they fire."""

from typing import NotRequired, TypedDict

import numpy as np
from jaxtyping import Float

from sakiko_jax.artifacts.monitor import Head
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.monitor.inputs import Inputs
from sakiko_jax.studies.replies import generate

_NAME_TOKENS = 16
_NAMING = "These texts come just before an agent acts:\n\n{}\n\nIn a few words, what do they share?"


class TopFeature(TypedDict):
    """One of a probe's most important features.

    Attributes:
      layer: Of its autoencoder.
      latent: Its index there.
      importance: The norm of its weights in the probe, times its standard deviation on train rows.
      contexts: How the train contexts on which it fires most strongly end.
      name: What the audited model says that they share, if `explain.name` is set.
    """

    layer: int
    latent: int
    importance: float
    contexts: list[str]
    name: NotRequired[str]


class LayerShare(TypedDict):
    """One layer's part in a probe.

    Attributes:
      layer: Its number.
      features: How many of the probe's are from it.
      importance: Their share of the importance of all.
    """

    layer: int
    features: int
    importance: float


class Explanation(TypedDict):
    """What a probe reads.

    Attributes:
      top: Its most important features, in order.
      layers: One entry for each layer that is read.
      order: The indices of all its features, the most important first.
    """

    top: list[TopFeature]
    layers: list[LayerShare]
    order: list[int]


def explain(
    head: Head,
    values: Float[np.ndarray, "train features"],
    texts: list[str],
    inputs: Inputs,
    checkpointed: Checkpointed,
) -> Explanation:
    """Ranks a probe's features, and describes the top ones.

    Args:
      head: The probe, with its features.
      values: Of those features on the train rows, `[train, features]`.
      texts: The end of each train row's context.
      inputs: The layers, and the `explain` settings.
      checkpointed: The model that names the features, and where its replies are kept.
    """
    settings = inputs.config.explain
    weights = head.probe.weight.reshape(len(head.features), -1)
    importance = np.linalg.norm(weights, axis=1) * values.std(axis=0)
    order = np.argsort(-importance, kind="stable")

    def top_feature(i: int) -> TopFeature:
        layer, latent = head.features[i].tolist()
        return {
            "layer": layer,
            "latent": latent,
            "importance": float(importance[i]),
            "contexts": _strongest_first(texts, values[:, i])[: settings.contexts],
        }

    def layer_share(layer: int) -> LayerShare:
        in_layer = head.features[:, 0] == layer
        share = importance[in_layer].sum() / (importance.sum() or 1)
        return {"layer": layer, "features": int(in_layer.sum()), "importance": float(share)}

    top = [top_feature(i) for i in order[: settings.features]]
    return {
        "top": _named(top, checkpointed) if settings.name and top else top,
        "layers": [layer_share(layer) for layer in inputs.layers],
        "order": order.tolist(),
    }


def _strongest_first(texts: list[str], values: Float[np.ndarray, " train"]) -> list[str]:
    """The distinct texts on which a feature fires."""
    firing = (row for row in np.argsort(-values, kind="stable") if values[row] > 0)
    return list(dict.fromkeys(texts[row] for row in firing))


def _named(features: list[TopFeature], checkpointed: Checkpointed) -> list[TopFeature]:
    questions = [_NAMING.format("\n\n".join(feature["contexts"])) for feature in features]
    prompts = [checkpointed.model.encode([{"role": "user", "content": q}], []) for q in questions]
    (replies,) = generate(checkpointed, "Naming features", prompts, _NAME_TOKENS)
    return [
        {**feature, "name": reply.text.strip()}
        for feature, reply in zip(features, replies, strict=True)
    ]
