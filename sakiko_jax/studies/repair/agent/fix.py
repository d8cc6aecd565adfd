"""A fix: for each action that it repairs, a gate and a vector."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from sakiko_jax.probes import Probe
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.runs.files import array_digest, digest
from sakiko_jax.studies.repair.agent.answers import Activations, Answers, Variants, Written
from sakiko_jax.studies.repair.gates import NOBODY


class Remedy(NamedTuple):
    """Makes the model take `action` on rows where it should, and might not.

    Its gate is two linear probes of the last prompt token. The second lets a row that the model
    would get right anyway keep its own reply.

    Attributes:
      need: The chance that the row needs the action.
      miss: The chance that the unedited model takes another.
      vector: What is added, at a dose of 1.
    """

    action: str
    need: Probe
    miss: Probe
    vector: Float[np.ndarray, " D"]


class Setting(NamedTuple):
    """A gate fires where its `need` reaches `threshold`. Its vector is then added `dose` times."""

    threshold: float
    dose: float


class Outcome(NamedTuple):
    """Rows under one setting: which remedy took each, or `NOBODY`, and the reply that resulted."""

    remedy: Int[np.ndarray, " rows"]
    replies: list[Written]

    @property
    def fired(self) -> Bool[np.ndarray, " rows"]:
        return self.remedy != NOBODY

    @property
    def after(self) -> np.ndarray:
        return np.array([written.action for written in self.replies], object)


@dataclasses.dataclass(frozen=True)
class Fix:
    """Some remedies, the settings at which they are tried, and the least `miss` that fires."""

    remedies: list[Remedy]
    settings: list[Setting]
    min_miss: float

    @classmethod
    def from_arrays(
        cls, arrays: Arrays, actions: Sequence[str], settings: list[Setting], min_miss: float
    ) -> "Fix":
        def probe(name: str, i: int) -> Probe:
            return Probe(arrays[f"{name}_weights"][i], arrays[f"{name}_biases"][i])

        remedies = [
            Remedy(action, probe("need", i), probe("miss", i), arrays["vectors"][i])
            for i, action in enumerate(actions)
        ]
        return cls(remedies, settings, min_miss)

    def arrays(self) -> Arrays:
        found = {"vectors": np.stack([remedy.vector for remedy in self.remedies])}
        for name in ("need", "miss"):
            weights, biases = zip(*(getattr(remedy, name) for remedy in self.remedies), strict=True)
            found |= {f"{name}_weights": np.stack(weights), f"{name}_biases": np.stack(biases)}
        return found

    def sureness(self, activations: Activations) -> Float[np.ndarray, "rows remedies"]:
        """Each gate's `need`, or -1 where the model is too unlikely to miss for it to fire."""
        columns = [
            np.where(
                miss.probability(activations) >= self.min_miss, need.probability(activations), -1
            )
            for _, need, miss, _ in self.remedies
        ]
        return np.stack(columns, axis=1)

    def variants(self, whole: bool) -> Variants:
        """The replies from which every setting's outcome follows, with any of the remedies.

        A tighter threshold fires on a subset of a looser one's rows, so it needs none of its own.
        """
        loosest = [min(s.threshold for s in self.settings if s.dose == d) for d in self._doses]
        vectors = [dose * remedy.vector for remedy in self.remedies for dose in self._doses]

        def wanted(activations: Activations) -> Bool[np.ndarray, "rows variants"]:
            fired = self.sureness(activations)[:, :, None] >= np.array(loosest)
            return fired.reshape(len(activations), -1)

        key = digest([array_digest(*self.arrays().values()), loosest, self.min_miss])
        return Variants(np.array(vectors, np.float32), wanted, key, whole)

    def outcome(
        self, answers: Answers, setting: Setting, only: Sequence[int] | None = None
    ) -> Outcome:
        """The surest gate that fires takes a row, so vectors are never summed.

        Args:
          answers: Written with `variants`.
          setting: One of `settings`.
          only: The remedies that take part; by default all.
        """
        taking_part = np.arange(len(self.remedies)) if only is None else np.array(only)
        sureness = self.sureness(answers.activations)[:, taking_part]
        fired = sureness.max(axis=1) >= setting.threshold
        remedy = np.where(fired, taking_part[sureness.argmax(axis=1)], NOBODY)
        variants = remedy * len(self._doses) + self._doses.index(setting.dose)
        rows = zip(fired, variants, answers.edited, answers.baseline, strict=True)
        return Outcome(remedy, [edited[v] if on else before for on, v, edited, before in rows])

    @property
    def _doses(self) -> list[float]:
        return sorted({setting.dose for setting in self.settings})
