"""A steering direction with all that is needed to apply it."""

import dataclasses
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Bool, Float

from sakiko_jax.backends.interface import ignore_progress
from sakiko_jax.backends.own import as_language_model
from sakiko_jax.engine import generation
from sakiko_jax.engine.request import Prompts
from sakiko_jax.engine.scoring import Point
from sakiko_jax.errors import InputError, expect
from sakiko_jax.interventions import Edit, check_site
from sakiko_jax.models.model import Model
from sakiko_jax.probes import Probe

GATE_LOST = (
    "The gate that was tested is not in this file, so the edit applies to every request, and the "
    "audit's verdict does not carry over."
)
"""The `caveat` of a direction that was tested with a gate, and has none."""


@dataclasses.dataclass(frozen=True, eq=False)
class Gate:
    """An audit's router, which picks the rows to steer from one unedited pass.

    It fires where the model would take the mistaken action, so that `source` has the likeliest
    candidate, and the probe's probability is at least `threshold`.

    Attributes:
      probe: Gives the probability that the model is making the error that was audited.
      threshold: On that probability.
      point: The site and layer that the probe reads, at the prompt's last token.
      source: The action that the model takes in that error.
      candidates: The token ids of a reply's opening, for each action by name.
      vocab: The size of the vocabulary that those ids belong to; 0 if unknown.
    """

    probe: Probe
    threshold: float
    point: Point
    source: str
    candidates: dict[str, list[int]]
    vocab: int


@dataclasses.dataclass(frozen=True, eq=False)
class Direction:
    """A steering edit: `h <- h + budget * vectors[layer]` at `site`, at every position.

    An audit saves one, which `load_direction` reads. One can also be made from any vectors.

    >>> direction = Direction({2: np.array([0.6, 0.8])}, "resid_post", budget=4.0)
    >>> (edit,) = direction.edits(scale=np.array([0.5, 1.0]))
    >>> edit.op, edit.site, edit.layer, edit.strength.tolist()
    ('add', 'resid_post', 2, [2.0, 4.0])

    Attributes:
      vectors: `[D]` for each layer, counted from zero. They are used as they are, not made unit.
        A PyTorch tensor becomes a NumPy array.
      site: One of `interventions.SITES`.
      budget: The strength.
      model: The name of the model that it was made for, if known.
      gate: Picks the rows to steer. With None, all are steered.
      verdict: That of the audit which it comes from; empty if there was none. It holds for this
        direction only if there is no `caveat`.
      experts: As in `Edit`.
      caveat: Says how the gate differs from the one that was tested; empty if it does not. A
        direction with a verdict and no gate always has one.
      family: The architecture that another tool's file names, such as "llama"; else empty.

    Raises:
      InputError: For an unknown site, a negative layer, vectors that are not of one width, or one
        that is zero or not finite.
    """

    vectors: dict[int, Float[np.ndarray, " D"]]
    site: str
    budget: float = 1.0
    model: str = ""
    gate: Gate | None = None
    verdict: str = ""
    experts: tuple[int, ...] = ()
    caveat: str = ""
    family: str = ""

    def __post_init__(self) -> None:
        check_site(self.site)
        expect(hasattr(self.vectors, "items"), "vectors by layer, as in {12: v}", self.vectors)
        object.__setattr__(self, "vectors", {i: _from_torch(v) for i, v in self.vectors.items()})
        if self.verdict and self.gate is None:
            object.__setattr__(self, "caveat", GATE_LOST)
        shapes = {np.shape(vector) for vector in self.vectors.values()}
        if len(shapes) != 1 or len(next(iter(shapes))) != 1:
            raise InputError(
                f"A direction needs vectors of one width, not shapes {sorted(shapes)}."
            )
        for layer, vector in self.vectors.items():
            if layer < 0:
                raise InputError(f"Layers count from zero, so there is no layer {layer}.")
            if not (np.isfinite(vector).all() and np.any(vector)):
                raise InputError(f"The vector for layer {layer} is zero or not finite.")

    def edits(self, scale: Float[ArrayLike, "*arms"] = 1.0) -> list[Edit]:
        """The direction as edits for `score` and `generate`. The gate is not applied.

        Args:
          scale: Multiplies the budget. A scalar, or `[arms]` to run several strengths at once.

        Returns:
          One additive `Edit` for each layer, lowest first, to be applied together.
        """
        strength = self.budget * np.asarray(scale, np.float32)
        return [
            Edit("add", self.site, layer, vector, strength, experts=self.experts)
            for layer, vector in sorted(self.vectors.items())
        ]

    def fires(self, model: Any, prompts: Prompts) -> Bool[np.ndarray, " rows"]:
        """Which rows the gate would steer, from one unedited pass.

        Args:
          model: From `load`, or an `Auditable`.
          prompts: Token ids for each row, as from `encode`.

        Returns:
          `[rows]`, true where the gate fires. With no gate, all are true and the model is not run.

        Raises:
          InputError: If the gate was made for a model of another width or vocabulary.
        """
        if (gate := self.gate) is None:
            return np.ones(len(prompts), bool)
        language_model = as_language_model(model)
        other_vocabulary = isinstance(model, Model) and gate.vocab not in (0, model.spec.vocab)
        if len(gate.probe.weight) != model.width or other_vocabulary:
            raise InputError(
                f"This gate is for {self.model or 'another model'}: {model.name} has a different "
                "width or vocabulary."
            )
        candidates = [list(gate.candidates.values())] * len(prompts)
        scores, activations = language_model.score_and_capture(
            prompts, candidates, [gate.point], 1, ignore_progress
        )
        takes_source = np.argmax(scores, axis=-1) == list(gate.candidates).index(gate.source)
        probe_agrees = gate.probe.probability(activations[gate.point]) >= gate.threshold
        return takes_source & probe_agrees

    def generate(self, model: Model, prompts: Prompts, **options: Any) -> list[list[int]]:
        """Writes replies, steered on the rows where the gate fires and unedited on the others.

        Args:
          model: From `load`.
          prompts: Token ids for each row, as from `encode`.
          **options: Of `sakiko_jax.generate`, such as `max_tokens`, `temperature` and `seed`.

        Returns:
          Each row's reply as token ids, in the order of `prompts`.

        Raises:
          InputError: If `model` is not from `load`, or the gate was made for another model.
        """
        if not isinstance(model, Model):
            raise InputError("This needs a model from `load`. With yours, use `fires` and `edits`.")
        fired = self.fires(model, prompts)
        replies: dict[int, list[int]] = {}
        for mask, edit in ((fired, self.edits()), (~fired, None)):
            if rows := np.flatnonzero(mask).tolist():
                written = generation.generate(
                    model, [prompts[i] for i in rows], edit, indices=rows, **options
                )
                replies.update(zip(rows, written, strict=True))
        return [replies[row] for row in range(len(prompts))]


def _from_torch(vector: Any) -> Any:
    return vector.detach().float().cpu().numpy() if hasattr(vector, "detach") else vector
