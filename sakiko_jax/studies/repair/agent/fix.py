"""A fix: for each action that it repairs, a gate and a vector."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from sakiko_jax.probes import Probe
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.runs.files import array_digest, digest
from sakiko_jax.studies.repair import gates
from sakiko_jax.studies.repair.agent.answers import Activations, Answers, Variants
from sakiko_jax.studies.repair.presets import AGENT
from sakiko_jax.studies.replies import Reply


class Remedy(NamedTuple):
    """Makes the model take an action on rows where it should, and might not.

    Attributes:
      action: Its name.
      gate: Decides which rows those are.
      vector: What is added there at a dose of 1, `[D]`.
    """

    action: str
    gate: gates.Gate
    vector: Float[np.ndarray, " D"]


class Setting(NamedTuple):
    """How boldly a fix acts.

    Attributes:
      threshold: The confidence at which a gate fires.
      dose: What its vector is multiplied by.
    """

    threshold: float
    dose: float


class Outcome(NamedTuple):
    """Some rows under one setting.

    Attributes:
      remedy: The index of the one that took each row, or `gates.NO_GATE`, `[rows]`.
      replies: That resulted.
    """

    remedy: Int[np.ndarray, " rows"]
    replies: list[Reply]

    @property
    def fired(self) -> Bool[np.ndarray, " rows"]:
        """Which rows were edited."""
        return self.remedy != gates.NO_GATE

    @property
    def after(self) -> Shaped[np.ndarray, " rows"]:
        """The names of the replies' actions."""
        return np.array([reply.action for reply in self.replies], object)


@dataclasses.dataclass(frozen=True)
class Fix:
    """Some remedies, and the settings at which they are tried.

    Attributes:
      remedies: One or more.
      settings: On dev, the whole grid. On test, the sealed chain.
    """

    remedies: list[Remedy]
    settings: list[Setting]

    @classmethod
    def from_arrays(
        cls,
        arrays: Arrays,
        actions: Sequence[str],
        settings: list[Setting],
        router: Mapping[str, Any],
    ) -> "Fix":
        """Rebuilds a sealed fix.

        Args:
          arrays: As `arrays` gave them.
          actions: Of its remedies, in order.
          settings: To try.
          router: The config's section of that name.
        """

        def remedy(i: int, action: str) -> Remedy:
            probes = {
                name: Probe(arrays[f"{name}_weights"][i], arrays[f"{name}_biases"][i])
                for name in AGENT.gate.PROBES
            }
            gate = AGENT.gate(probes, gates.Errors(action), router)
            return Remedy(action, gate, arrays["vectors"][i])

        return cls([remedy(i, action) for i, action in enumerate(actions)], settings)

    def arrays(self) -> Arrays:
        """The vectors and the gates' probes, each stacked by remedy, for the seal."""
        arrays = {"vectors": np.stack([remedy.vector for remedy in self.remedies])}
        for name in AGENT.gate.PROBES:
            probes = [remedy.gate.probes[name] for remedy in self.remedies]
            arrays[f"{name}_weights"] = np.stack([probe.weight for probe in probes])
            arrays[f"{name}_biases"] = np.stack([probe.bias for probe in probes])
        return arrays

    def variants(self, whole: bool) -> Variants:
        """The replies from which every setting's outcome follows, with any of the remedies.

        A tighter threshold fires on a subset of a looser one's rows, so it needs none of its own.

        Args:
          whole: As in `Variants`.
        """
        loosest = [min(s.threshold for s in self.settings if s.dose == d) for d in self._doses]
        vectors = [dose * remedy.vector for remedy in self.remedies for dose in self._doses]

        def wanted(activations: Activations) -> Bool[np.ndarray, "rows variants"]:
            fired = self._confidence(activations)[:, :, None] >= np.array(loosest)
            return fired.reshape(len(activations), -1)

        min_miss = self.remedies[0].gate.settings["min_miss"]
        key = digest([array_digest(*self.arrays().values()), loosest, min_miss])
        return Variants(np.array(vectors, np.float32), wanted, key, whole)

    def outcome(
        self, answers: Answers, setting: Setting, only: Sequence[int] | None = None
    ) -> Outcome:
        """Picks each row's reply: that of the most confident gate that fires, or the unedited one.

        Args:
          answers: Written with `variants`.
          setting: One of `settings`.
          only: The indices of the remedies that take part; by default all.
        """
        confidence = self._confidence(answers.activations)
        if only is not None:
            confidence = np.where(
                np.isin(range(len(self.remedies)), only), confidence, gates.CLOSED
            )
        remedy = gates.winners(confidence, setting.threshold, "probability")
        variant = remedy * len(self._doses) + self._doses.index(setting.dose)
        replies = [
            answers.baseline[i] if remedy[i] == gates.NO_GATE else answers.edited[i][variant[i]]
            for i in range(len(remedy))
        ]
        return Outcome(remedy, replies)

    def _confidence(self, activations: Activations) -> Float[np.ndarray, "rows remedies"]:
        return np.stack([remedy.gate.confidence(activations) for remedy in self.remedies], axis=1)

    @property
    def _doses(self) -> list[float]:
        return sorted({setting.dose for setting in self.settings})
