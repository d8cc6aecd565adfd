"""The unedited model's decisions and activations."""

import dataclasses
import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from ml_collections import FrozenConfigDict

from sakiko_jax.engine.scoring import Point
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import Edit
from sakiko_jax.models.model import check_layer
from sakiko_jax.studies.checkpointing import Checkpointed, Encoded
from sakiko_jax.studies.examples import Example
from sakiko_jax.studies.repair.verdicts.terms import Channel

Mask = Bool[np.ndarray, " rows"]


class Sites(NamedTuple):
    observe: Point
    inject: Point


def sites_for(config: FrozenConfigDict, layers: int) -> Sites:
    points = []
    for role in Sites._fields:
        layer = config.sites[f"{role}_layer"]
        if layer is None:
            layer = round(config.sites[f"{role}_depth"] * (layers - 1))
        try:
            check_layer(layer, layers)
        except InputError as error:
            raise InputError(f"sites.{role}_layer: {error}") from error
        points.append((config.sites.site, layer))
    return Sites(*points)


@dataclasses.dataclass(frozen=True)
class Baseline:
    examples: list[Example]
    gold: Int[np.ndarray, " rows"]
    scores: Float[np.ndarray, "rows K"]
    observed: Float[np.ndarray, "rows D"]
    injected: Float[np.ndarray, "rows D"]

    @classmethod
    def measure(
        cls, title: str, examples: list[Example], sites: Sites, checkpointed: Checkpointed
    ) -> "Baseline":
        scores, activations = checkpointed.baseline(title, [e.encoded for e in examples], sites)
        return cls(examples, np.array([e.gold for e in examples]), scores, *activations)

    @classmethod
    def joined(cls, parts: Sequence["Baseline"]) -> "Baseline":
        arrays = (np.concatenate(x) for x in zip(*(part._arrays() for part in parts), strict=True))
        return cls([example for part in parts for example in part.examples], *arrays)

    def _arrays(self) -> tuple[np.ndarray, ...]:
        return self.gold, self.scores, self.observed, self.injected

    @property
    def prediction(self) -> Int[np.ndarray, " rows"]:
        return self.scores.argmax(axis=-1)

    @property
    def correct(self) -> Mask:
        return self.prediction == self.gold

    def cell(self, cell: Channel) -> Mask:
        return (self.gold == cell[0]) & (self.prediction == cell[1])

    def references(self, channel: Channel) -> Mask:
        return self.cell((channel[0], channel[0]))

    def encoded(self, rows: Mask) -> list[Encoded]:
        return [self.examples[i].encoded for i in np.flatnonzero(rows)]

    def part(self, rows: Int[np.ndarray, " some"]) -> "Baseline":
        return Baseline([self.examples[i] for i in rows], *(x[rows] for x in self._arrays()))

    def table(self, split: str | list[str], actions: Sequence[str]) -> pd.DataFrame:
        """What a report needs to know of each row."""
        decisions = [example.decision for example in self.examples]
        return pd.DataFrame(
            {
                "id": [d.id for d in decisions],
                "split": split,
                "gold": [d.gold for d in decisions],
                "baseline": [actions[k] for k in self.prediction],
                "group": pd.array([d.group for d in decisions], "string"),
                "text": [d.messages[-1]["content"] for d in decisions],
                "tools": [d.tool_names for d in decisions],
                "prompt_tokens": [len(example.encoded.prompt) for example in self.examples],
                "metadata": [json.dumps(d.metadata) for d in decisions],
            }
        )


def added(
    title: str,
    rows: list[Encoded],
    point: Point,
    arms: Sequence[tuple[Float[np.ndarray, " D"], float]],
    config: FrozenConfigDict,
    checkpointed: Checkpointed,
) -> Float[np.ndarray, "arms rows K"]:
    """Scores with each arm's direction added, at its strength, at every position."""
    vectors, strengths = (np.array(x, np.float32) for x in zip(*arms, strict=True))
    edit = Edit("add", *point, vectors, strengths, experts=config.sites.experts)
    return checkpointed.edited(title, rows, [edit])[0]
