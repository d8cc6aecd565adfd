"""The kinds of fix that a run tries. Each has settings, and says what a row gets under one."""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Shaped
from typing_extensions import override

from sakiko_jax.engine.decoding import LogitBias
from sakiko_jax.engine.prefill import Steering
from sakiko_jax.probes import Probe
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.runs.files import array_digest, digest
from sakiko_jax.studies.repair import gates
from sakiko_jax.studies.repair.agent.answers import Answers, Cues, Variant, name_of
from sakiko_jax.studies.repair.presets import AGENT
from sakiko_jax.studies.replies import Reply


class Setting(NamedTuple):
    """How boldly a fix acts.

    Attributes:
      threshold: The confidence at which a gate fires; 0 for a fix with no gate.
      value: The edit's dose, the way of forcing, the bias, or the prompt's line.
    """

    threshold: float
    value: Any


class Outcome(NamedTuple):
    """Some rows under one setting.

    Attributes:
      fired: Which rows the fix was applied to, `[rows]`.
      remedies: For each row, the action of the remedy whose gate took it, or else None.
      replies: That resulted.
    """

    fired: Bool[np.ndarray, " rows"]
    remedies: list[str | None]
    replies: list[Reply]

    @classmethod
    def ungated(cls, replies: list[Reply], fired: bool = True) -> "Outcome":
        """That of a fix which is applied to every row or, unless `fired`, to none."""
        return cls(np.full(len(replies), fired), [None] * len(replies), replies)

    @property
    def after(self) -> Shaped[np.ndarray, " rows"]:
        """The names of the replies' actions."""
        return np.array([reply.action for reply in self.replies], object)


@dataclasses.dataclass(frozen=True)
class Entrant(abc.ABC):
    """A kind of fix, at some settings.

    Attributes:
      settings: On dev, all that it may try. On test, its sealed chain.
    """

    settings: list[Setting]

    @abc.abstractmethod
    def variants(self) -> list[Variant]:
        """The replies that `outcome` needs from the pass that all entrants share."""

    @abc.abstractmethod
    def outcome(self, answers: Answers, setting: Setting) -> Outcome:
        """What the rows of some `answers`, written with `variants`, get under one of `settings`."""


class Tried(NamedTuple):
    """An `entrant` at one `setting`, and the `outcome` on the test rows."""

    entrant: Entrant
    setting: Setting
    outcome: Outcome


class Remedy(NamedTuple):
    """Makes the model take an action on rows where it should, and might not.

    Attributes:
      action: Its name.
      gate: Decides which rows those are.
      steerings: What is done there, by a setting's value.
    """

    action: str
    gate: gates.Gate
    steerings: Mapping[Any, Steering]


@dataclasses.dataclass(frozen=True)
class Gated(Entrant):
    """The edit, or forcing. Each row gets the remedy of the most confident gate that fires.

    Attributes:
      remedies: One or more.
    """

    remedies: list[Remedy]

    def only(self, actions: Sequence[str]) -> "Gated":
        """The same fix with the remedies for these `actions` alone. It needs no new replies."""
        return Gated(self.settings, [r for r in self.remedies if r.action in actions])

    @override
    def variants(self) -> list[Variant]:
        def variant(remedy: Remedy, value: Any) -> Variant:
            # A tighter threshold fires on a subset of these rows, so it needs none of its own.
            gate, loosest = remedy.gate, min(s.threshold for s in self.settings if s.value == value)
            probes = [array for probe in gate.probes.values() for array in probe]
            return Variant(
                remedy.steerings[value],
                lambda cues: gate.confidence(cues.activations) >= loosest,
                digest([array_digest(*probes), loosest, gate.settings["min_miss"]]),
            )

        values = dict.fromkeys(setting.value for setting in self.settings)
        return [variant(remedy, value) for remedy in self.remedies for value in values]

    @override
    def outcome(self, answers: Answers, setting: Setting) -> Outcome:
        confidence = [r.gate.confidence(answers.cues.activations) for r in self.remedies]
        taken = gates.winners(np.stack(confidence, axis=1), setting.threshold, "probability")
        # `NO_GATE` is -1, so it picks the last of each list.
        actions = [*(remedy.action for remedy in self.remedies), None]
        written = [answers.steered[name_of(r.steerings[setting.value])] for r in self.remedies]
        replies = [[*written, answers.baseline][remedy][i] for i, remedy in enumerate(taken)]
        return Outcome(taken != gates.NO_GATE, [actions[remedy] for remedy in taken], replies)


@dataclasses.dataclass(frozen=True)
class Biased(Entrant):
    """A constant on the opener's logit. It can only bring the opener in or keep it out.

    So a row has just one reply besides its unedited one, however many constants are tried.

    Attributes:
      opener: The token's id.
    """

    opener: int

    @override
    def variants(self) -> list[Variant]:
        def variant(bias: float) -> Variant:
            return Variant(self._steering(bias), lambda cues: _flips(cues, bias), repr(bias))

        return [variant(setting.value) for setting in self.settings]

    @override
    def outcome(self, answers: Answers, setting: Setting) -> Outcome:
        flipped = answers.steered[name_of(self._steering(setting.value))]
        rows = zip(_flips(answers.cues, setting.value), flipped, answers.baseline, strict=True)
        return Outcome.ungated([other if flips else plain for flips, other, plain in rows])

    def _steering(self, bias: float) -> Steering:
        return Steering(opening=(self.opener,)) if bias > 0 else banning(self.opener)


@dataclasses.dataclass(frozen=True)
class Prompted(Entrant):
    """A line in the system prompt. Each line changes every prompt, so it needs a pass of its own.

    Attributes:
      rewrite: From some answers and a line to the replies that their rows get with that line.
    """

    rewrite: Callable[[Answers, str], list[Reply]]

    @override
    def variants(self) -> list[Variant]:
        return []

    @override
    def outcome(self, answers: Answers, setting: Setting) -> Outcome:
        return Outcome.ungated(self.rewrite(answers, setting.value))


def banning(token: int) -> Steering:
    """Keeps a token from beginning the reply."""
    return Steering(bias=LogitBias(token, -np.inf))


def adding(vector: Float[np.ndarray, " D"], doses: Sequence[float]) -> dict[float, Steering]:
    """The `Remedy.steerings` of an edit with this `vector`, at these `doses`."""
    return {dose: Steering(np.asarray(dose * vector, np.float32)) for dose in doses}


def gate_arrays(fitted: Sequence[gates.Gate], prefix: str = "") -> Arrays:
    """The probes of the `fitted` gates, each stacked, under names with this `prefix`."""
    arrays = {}
    for name in AGENT.gate.PROBES:
        probes = [gate.probes[name] for gate in fitted]
        arrays[f"{prefix}{name}_weights"] = np.stack([probe.weight for probe in probes])
        arrays[f"{prefix}{name}_biases"] = np.stack([probe.bias for probe in probes])
    return arrays


def sealed_gates(
    arrays: Arrays, actions: Sequence[str], router: Mapping[str, Any], prefix: str = ""
) -> list[gates.Gate]:
    """The inverse of `gate_arrays`.

    Args:
      arrays: Of a seal.
      actions: That the gates are for, in order.
      router: The config's section of that name.
      prefix: As it was given.
    """

    def probe(name: str, i: int) -> Probe:
        return Probe(arrays[f"{prefix}{name}_weights"][i], arrays[f"{prefix}{name}_biases"][i])

    return [
        AGENT.gate({name: probe(name, i) for name in AGENT.gate.PROBES}, gates.Errors(a), router)
        for i, a in enumerate(actions)
    ]


def _flips(cues: Cues, bias: float) -> Bool[np.ndarray, " rows"]:
    return (cues.margins + np.float32(bias) > 0) != (cues.margins > 0)
