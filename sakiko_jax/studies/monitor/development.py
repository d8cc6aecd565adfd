"""Autoencoders, features and probes, from train rows; each probe's penalty from dev rows."""

import functools
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from ml_collections import FrozenConfigDict

from sakiko_jax import probes, sae
from sakiko_jax.artifacts.monitor import (
    Activations,
    Head,
    Monitor,
    head_arrays,
    latents,
    row_chunks,
)
from sakiko_jax.runs import checkpoints
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.sae.training import train_in_stages
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.monitor.inputs import Inputs
from sakiko_jax.studies.replies import generate

TASKS = {"need": ("needed", 2), "risk": ("tier", 3)}  # The label's column, and how many classes.
_NAME_TOKENS = 16
_NAMING = "These texts come just before an agent acts:\n\n{}\n\nIn a few words, what do they share?"

Mask = Bool[np.ndarray, " rows"]


def develop(
    inputs: Inputs, checkpointed: Checkpointed
) -> tuple[dict[str, Any], Arrays, pd.DataFrame]:
    config, rows = inputs.config, inputs.split("train", "dev")
    opener, seen = inputs.measure("Capture on train and dev", rows, checkpointed)
    in_train = (rows["split"] == "train").to_numpy()
    autoencoders = inputs.given or {
        i: _trained(i, x[in_train], config, checkpointed) for i, x in seen.items()
    }
    heads, tasks, arrays = {}, {}, Arrays()
    for task, (column, count) in TASKS.items():
        labels = rows[column].to_numpy()
        train, dev = in_train & (labels >= 0), ~in_train & (labels >= 0)
        if len(np.unique(labels[train])) < 2:
            continue
        features = rank(
            autoencoders,
            {i: x[train] for i, x in seen.items()},
            labels[train],
            config.features.keep,
        )
        own = latents(autoencoders, seen, features)
        fit = functools.partial(
            _fitted, labels=labels, train=train, dev=dev, count=count, settings=config.probe
        )
        heads[task] = fit(own)._replace(features=features)
        for name, table in baselines(task, opener, seen).items():
            arrays |= {f"{name}_{task}-{key}": x for key, x in head_arrays(fit(table)).items()}
        tasks[task] = {
            "shares": (np.bincount(labels[train], minlength=count) / train.sum()).tolist(),
            **_explained(
                heads[task], own[train], rows["text"][train].tolist(), inputs, checkpointed
            ),
        }
    monitor = Monitor(autoencoders, heads, config.features.last, config.probe.band)
    health = [
        {"layer": i, "trained": not inputs.given}
        | quality(autoencoders[i], x[in_train], x[~in_train])
        for i, x in seen.items()
    ]
    return {"tasks": tasks, "autoencoders": health}, arrays | monitor.arrays(), rows


def baselines(
    task: str, opener: Float[np.ndarray, " rows"], seen: Activations
) -> dict[str, np.ndarray]:
    """What the simpler probes read."""
    return {"raw": np.hstack([*seen.values()])} | (
        {"opener": opener[:, None]} if task == "need" else {}
    )


def _trained(
    layer: int, x: Float[np.ndarray, "rows D"], config: FrozenConfigDict, checkpointed: Checkpointed
) -> sae.Autoencoder:
    def remember(step: int, compute: Any) -> Arrays:
        return checkpoints.remembered(checkpointed.folder / f"sae-{layer}-{step}", compute)

    options = {key: config.sae[key] for key in ("latents", "k", "steps", "learning_rate")}
    return train_in_stages(remember, x, **options, batch=min(256, len(x)), seed=config.seed)


def quality(
    model: sae.Autoencoder, train: Float[np.ndarray, "n D"], dev: Float[np.ndarray, "m D"]
) -> dict:
    """Variance explained on dev rows, and the share of latents that no train row uses."""
    used = np.any(
        [(np.asarray(model.encode(train[r])) > 0).any(0) for r in row_chunks(len(train))], axis=0
    )
    missed = sum(
        float(np.square(model.decode(model.encode(dev[r])) - dev[r]).sum())
        for r in row_chunks(len(dev))
    )
    spread = float(np.square(dev - train.mean(axis=0)).sum())
    return {
        "explained_variance": 1 - missed / spread if spread else None,
        "dead": float(1 - used.mean()),
    }


def rank(
    autoencoders: dict[int, sae.Autoencoder],
    seen: Activations,
    labels: Int[np.ndarray, " rows"],
    keep: int,
) -> Int[np.ndarray, "n 2"]:
    """The (layer, latent) pairs with the largest ANOVA F, best first."""
    members, places, values = np.equal.outer(np.unique(labels), labels).astype(float), [], []
    for layer, x in seen.items():
        sums, squares = np.zeros((len(members), 1)), np.zeros(1)
        for rows in row_chunks(len(x)):
            own = np.asarray(autoencoders[layer].encode(x[rows]), float)
            sums, squares = sums + members[:, rows] @ own, squares + np.square(own).sum(axis=0)
        mean_part = np.square(sums.sum(axis=0)) / len(x)
        between = (np.square(sums) / members.sum(axis=1, keepdims=True)).sum(axis=0) - mean_part
        # The share of variance between classes orders latents as F does, and is never infinite.
        values.append(between / np.maximum(squares - mean_part, 1e-30) - (squares == 0))
        places += [(layer, latent) for latent in range(len(between))]
    ranked = np.concatenate(values)
    return np.array(places)[
        np.argsort(-ranked, kind="stable")[: max(1, min(keep, (ranked >= 0).sum()))]
    ]


def _fitted(
    table: Float[np.ndarray, "rows n"],
    labels: Int[np.ndarray, " rows"],
    train: Mask,
    dev: Mask,
    count: int,
    settings: FrozenConfigDict,
) -> Head:
    """With the penalty that gives dev rows the most likelihood."""
    classes, coded = np.unique(labels[train], return_inverse=True)
    fit = probes.fit_logistic if len(classes) == 2 else probes.fit_softmax
    heads = [
        Head(np.zeros((1, 2), int), fit(table[train], coded, c, settings.l1_ratio), classes)
        for c in settings.c
    ]

    def likelihood(head: Head) -> float:
        return np.log(
            1e-12 + head.chances(table[dev], count)[np.arange(dev.sum()), labels[dev]]
        ).sum()

    return max(heads, key=likelihood)


def by_importance(head: Head, table: Float[np.ndarray, "rows n"]) -> tuple[np.ndarray, np.ndarray]:
    """The features' places, most important first, and their sizes: weight times spread."""
    sizes = np.linalg.norm(head.probe.weight.reshape(len(head.features), -1), axis=1) * table.std(
        axis=0
    )
    return np.argsort(-sizes, kind="stable"), sizes


def _explained(
    head: Head,
    table: Float[np.ndarray, "rows n"],
    texts: list[str],
    inputs: Inputs,
    checkpointed: Checkpointed,
) -> dict:
    settings, model, (order, sizes) = (
        inputs.config.explain,
        inputs.model,
        by_importance(head, table),
    )
    top: list[dict[str, Any]] = [
        {
            "layer": int(head.features[i, 0]),
            "latent": int(head.features[i, 1]),
            "importance": float(sizes[i]),
        }
        | {
            "contexts": [
                *dict.fromkeys(
                    texts[r] for r in np.argsort(-table[:, i], kind="stable") if table[r, i] > 0
                )
            ][: settings.contexts]
        }
        for i in order[: settings.features]
    ]
    if settings.name and top:
        questions = [_NAMING.format("\n\n".join(feature["contexts"])) for feature in top]
        prompts = [model.encode([{"role": "user", "content": q}], []) for q in questions]
        (names,) = generate(checkpointed, "Naming features", prompts, _NAME_TOKENS)
        top = [f | {"name": reply.text.strip()} for f, reply in zip(top, names, strict=True)]
    layers = [
        {
            "layer": layer,
            "features": int(own.sum()),
            "importance": float(sizes[own].sum() / (sizes.sum() or 1)),
        }
        for layer in inputs.layers
        for own in [head.features[:, 0] == layer]
    ]
    return {"top": top, "layers": layers, "order": order.tolist()}
