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
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import Edit, check_site
from sakiko_jax.models.model import Model
from sakiko_jax.probes import Probe


@dataclasses.dataclass(frozen=True, eq=False)
class Gate:
    """An audit's router. It fires where the source scores best and the probe agrees."""

    probe: Probe
    threshold: float
    point: Point
    source: str
    candidates: dict[str, list[int]]  # By action.
    vocab: int  # Of the model whose token ids those are; 0 if unknown.


@dataclasses.dataclass(frozen=True, eq=False)
class Direction:
    """Adds `budget` times each layer's vector at `site`, at every position.

    Attributes:
      vectors: By layer, counted from zero.
      site: One of `interventions.SITES`.
      budget: The strength.
      model: The name of the model that it was made for, if known.
      gate: An audit's router.
      verdict: That audit's verdict.
      experts: As in `Edit`.
    """

    vectors: dict[int, Float[np.ndarray, " D"]]
    site: str
    budget: float = 1.0
    model: str = ""
    gate: Gate | None = None
    verdict: str = ""
    experts: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        check_site(self.site)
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
        """For `score` and `generate`, at `scale` times the budget. The gate is not applied."""
        strength = self.budget * np.asarray(scale, np.float32)
        return [
            Edit("add", self.site, i, v, strength, experts=self.experts)
            for i, v in sorted(self.vectors.items())
        ]

    def fires(self, model: Any, prompts: Prompts) -> Bool[np.ndarray, " rows"]:
        """Which rows the gate takes, by an unedited pass; with no gate, all."""
        if (gate := self.gate) is None:
            return np.ones(len(prompts), bool)
        language_model = as_language_model(model)
        other_tokens = isinstance(model, Model) and gate.vocab not in (0, model.spec.vocab)
        if len(gate.probe.weight) != model.width or other_tokens:
            raise InputError(
                f"This gate is for {self.model or 'another model'}: {model.name} has a different "
                "width or vocabulary."
            )
        candidates = [list(gate.candidates.values())] * len(prompts)
        scores, seen = language_model.score_and_capture(
            prompts, candidates, [gate.point], 1, ignore_progress
        )
        on_source = np.argmax(scores, axis=-1) == list(gate.candidates).index(gate.source)
        return on_source & (gate.probe.probability(seen[gate.point]) >= gate.threshold)

    def generate(self, model: Model, prompts: Prompts, **options: Any) -> list[list[int]]:
        """Replies, steered on the rows that fire. `options` are `sj.generate`'s for sampling."""
        if not isinstance(model, Model):
            raise InputError("This needs a model from `load`. With yours, use `fires` and `edits`.")
        fired = self.fires(model, prompts)
        replies: dict[int, list[int]] = {}
        for mask, edit in ((fired, self.edits()), (~fired, None)):
            if rows := np.flatnonzero(mask).tolist():
                made = generation.generate(
                    model, [prompts[i] for i in rows], edit, indices=rows, **options
                )
                replies.update(zip(rows, made, strict=True))
        return [replies[row] for row in range(len(prompts))]
