"""The model's decisions on an audit's rows: unedited, and with a direction added."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from sakiko_jax.engine.scoring import Point
from sakiko_jax.interventions import Edit
from sakiko_jax.stats.selection import shuffle_by_group
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.examples import Example
from sakiko_jax.studies.repair import rows
from sakiko_jax.studies.repair.paper.inputs import PaperInputs
from sakiko_jax.studies.repair.verdicts.terms import Channel

Mask = Bool[np.ndarray, " rows"]
Addition = tuple[Float[np.ndarray, " D"], float]
"""A unit direction, and the length at which it is added."""


@dataclasses.dataclass(frozen=True)
class Baseline:
    """Some rows, and what the unedited model made of them. Actions are indices.

    Attributes:
      examples: The rows.
      gold: The right actions, `[rows]`.
      scores: Of each action, `[rows, K]`.
      observed: Each prompt's last token where the gate reads, `[rows, D]`.
      injected: The same where the direction is added, with several layers side by side.
    """

    examples: list[Example]
    gold: Int[np.ndarray, " rows"]
    scores: Float[np.ndarray, "rows K"]
    observed: Float[np.ndarray, "rows D"]
    injected: Float[np.ndarray, "rows D"]

    @classmethod
    def joined(cls, parts: Sequence["Baseline"]) -> "Baseline":
        """The rows of all parts, in order."""
        arrays = (np.concatenate(x) for x in zip(*(part._arrays() for part in parts), strict=True))
        return cls([example for part in parts for example in part.examples], *arrays)

    @property
    def prediction(self) -> Int[np.ndarray, " rows"]:
        """The action with the highest score on each row."""
        return self.scores.argmax(axis=-1)

    @property
    def correct(self) -> Mask:
        """Which rows the model gets right."""
        return self.prediction == self.gold

    @property
    def units(self) -> list[str]:
        """Each row's group, or else the row itself."""
        return [example.decision.unit for example in self.examples]

    def relabelled(self, stream: np.random.RandomState) -> "Baseline":
        """The same rows with `gold` moved by `shuffle_by_group`, which draws from `stream`."""
        return dataclasses.replace(self, gold=self.gold[shuffle_by_group(self.units, stream)])

    def cell(self, cell: Channel) -> Mask:
        """Which rows are in a (gold, prediction) cell of the confusion matrix."""
        return (self.gold == cell[0]) & (self.prediction == cell[1])

    def references(self, channel: Channel) -> Mask:
        """The rows on which the model rightly takes a channel's gold action."""
        return self.cell((channel[0], channel[0]))

    def where(self, chosen: Mask) -> "Baseline":
        """Only the chosen rows."""
        examples = [self.examples[i] for i in np.flatnonzero(chosen)]
        return Baseline(examples, *(array[chosen] for array in self._arrays()))

    def table(self, split: str | list[str], actions: Sequence[str]) -> pd.DataFrame:
        """As `rows.table`, given the names of the actions."""
        texts = [example.decision.messages[-1]["content"] for example in self.examples]
        return rows.table(self.examples, split, [actions[k] for k in self.prediction], texts)

    def _arrays(self) -> tuple[np.ndarray, ...]:
        return self.gold, self.scores, self.observed, self.injected


def on_train_and_dev(inputs: PaperInputs, checkpointed: Checkpointed) -> tuple[Baseline, Baseline]:
    """The baselines of train and of dev, from one pass so that they share prefixes."""
    train, dev = inputs.splits["train"], inputs.splits["dev"]
    both = _measure("Baseline on train and dev", train + dev, inputs, checkpointed)
    is_train = np.arange(len(both.examples)) < len(train)
    return both.where(is_train), both.where(~is_train)


def on_test(inputs: PaperInputs, checkpointed: Checkpointed) -> Baseline:
    """The baseline of the test rows, which the caller has opened."""
    return _measure("Baseline on test", inputs.splits["test"], inputs, checkpointed)


def scores_with(
    title: str,
    examples: Sequence[Example],
    points: Sequence[Point],
    additions: Sequence[Addition],
    inputs: PaperInputs,
    checkpointed: Checkpointed,
) -> Float[np.ndarray, "arms rows K"]:
    """Reads decisions with a direction added at every position.

    Args:
      title: Of the progress bar.
      examples: The rows.
      points: Where to add. Each gets an equal part of a direction, in order.
      additions: One for each arm.
      inputs: For the readout.
      checkpointed: The model, and where its work is kept.

    Returns:
      The actions' scores, `[arms, rows, K]`.
    """
    vectors, strengths = (np.array(x, np.float32) for x in zip(*additions, strict=True))
    parts, experts = np.split(vectors, len(points), axis=1), inputs.config.sites.experts
    edits = [
        Edit("add", *point, part, strengths, experts=experts)
        for point, part in zip(points, parts, strict=True)
    ]
    return inputs.readout.edited(title, examples, edits if edits[1:] else edits[0], checkpointed)


def _measure(
    title: str, examples: list[Example], inputs: PaperInputs, checkpointed: Checkpointed
) -> Baseline:
    points = [inputs.sites.observe, *inputs.injected_at]
    scores, (observed, *injected) = inputs.readout.unedited(title, examples, points, checkpointed)
    gold = np.array([row.gold for row in examples])
    return Baseline(examples, gold, scores, observed, np.hstack(injected))
