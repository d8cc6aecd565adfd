"""The model under study, as a study sees it."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from jaxtyping import Float
from ml_collections import FrozenConfigDict

from sakiko_jax.data.chat import Chat, Message, Tool
from sakiko_jax.engine import generation, gradients, scoring
from sakiko_jax.engine.batching import Batching
from sakiko_jax.engine.request import Candidates, Prompts
from sakiko_jax.engine.scoring import Captures, Point, Progress
from sakiko_jax.interventions import Edit
from sakiko_jax.models import loading
from sakiko_jax.models.model import Model, load_tokenizer

DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"
LOCAL = "local folder"


@dataclasses.dataclass(frozen=True)
class Identity:
    """What a plan records of a model."""

    name: str
    revision: str
    dtype: str
    layers: int
    width: int
    max_length: int
    vocab: int
    short_length: int  # See `Spec`.
    experts: tuple[int, ...]  # How many each layer has.


class Encoder(Protocol):
    def describe(self) -> dict[str, str]: ...
    def prompt_ids(self, messages: Sequence[Message], tools: Sequence[Tool]) -> list[int]: ...
    def text_ids(self, text: str) -> list[int]: ...
    def reply_text(self, ids: Sequence[int]) -> str: ...
    def call_text(self, name: str, arguments: Any) -> str: ...
    @property
    def call_opener(self) -> str: ...


class Scorer(Protocol):
    """The methods mean what the engine's functions of the same names do."""

    @property
    def identity(self) -> Identity: ...

    @property
    def encoder(self) -> Encoder: ...

    def score(
        self, prompts: Prompts, candidates: Candidates, edit: Edit, progress: Progress
    ) -> Float[np.ndarray, "arms rows K"]: ...

    def score_and_capture(
        self, prompts: Prompts, candidates: Candidates, points: Sequence[Point], progress: Progress
    ) -> tuple[Float[np.ndarray, "rows K"], Captures]: ...

    def gradient(
        self,
        prompts: Prompts,
        candidates: Candidates,
        weights: Float[np.ndarray, " K"],
        point: Point,
        progress: Progress,
    ) -> Float[np.ndarray, "rows D"]: ...


class Subject(Scorer, Protocol):
    def capture(self, prompts: Prompts, points: Sequence[Point]) -> Captures: ...

    def generate(
        self, prompts: Prompts, edit: Edit | None, max_tokens: int, progress: Progress
    ) -> list[list[list[int]]]:
        """By arm, of which there is one with no edit, and by row. End tokens are left off."""


def model_keys() -> dict[str, Any]:
    """The config sections that every study of a model has."""
    return {
        "model": {"name": DEFAULT_MODEL, "revision": "", "dtype": "auto"},
        "execution": {"block": 0, "tree": 0, "arms": 0, "checkpoint_tokens": 0},
    }


def subject_for(config: FrozenConfigDict, model: Model | Subject | None, date: str) -> Subject:
    return Ported(config, model, date) if model is None or isinstance(model, Model) else model


class Ported:
    """A Hugging Face model on our engine. Its weights load when they are first needed."""

    def __init__(self, config: FrozenConfigDict, model: Model | None, date: str) -> None:
        execution, wanted = config.execution, config.model
        self._batching = Batching(execution.block, execution.tree, execution.arms)
        if model:
            name, folder, dtype, spec = model.name, Path(model.folder), model.dtype, model.spec
        else:
            name, dtype = wanted.name, loading.resolve_dtype(wanted.dtype)
            folder = loading.locate(name, wanted.revision or None)
            spec, _ = loading.read_architecture(folder)
        revision = loading.revision_of(folder)
        self._load = functools.cache(lambda: model or loading.load(name, dtype.name, revision))
        # A path is no part of a plan; the revision then holds a hash of the files.
        shown = LOCAL if Path(name).is_dir() else name
        self.identity = Identity(
            shown,
            revision,
            dtype.name,
            len(spec.blocks),
            spec.width,
            spec.max_length,
            spec.vocab,
            spec.short_length,
            tuple(b.experts.count if b.experts else 0 for b in spec.blocks),
        )
        self.encoder = Chat(load_tokenizer(str(folder)), date)

    def score(
        self, prompts: Prompts, candidates: Candidates, edit: Edit, progress: Progress
    ) -> Float[np.ndarray, "arms rows K"]:
        return scoring.score(
            self._load(), prompts, candidates, edit, batching=self._batching, progress=progress
        )

    def score_and_capture(
        self, prompts: Prompts, candidates: Candidates, points: Sequence[Point], progress: Progress
    ) -> tuple[Float[np.ndarray, "rows K"], Captures]:
        return scoring.score_and_capture(
            self._load(), prompts, candidates, points, batching=self._batching, progress=progress
        )

    def gradient(
        self,
        prompts: Prompts,
        candidates: Candidates,
        weights: Float[np.ndarray, " K"],
        point: Point,
        progress: Progress,
    ) -> Float[np.ndarray, "rows D"]:
        model, batching = self._load(), self._batching
        return gradients.gradient(
            model, prompts, candidates, weights, *point, batching=batching, progress=progress
        )

    def capture(self, prompts: Prompts, points: Sequence[Point]) -> Captures:
        return scoring.capture(self._load(), prompts, points, batching=self._batching)

    def generate(
        self, prompts: Prompts, edit: Edit | None, max_tokens: int, progress: Progress
    ) -> list[list[list[int]]]:
        model, batching = self._load(), self._batching
        replies = generation.generate(
            model, prompts, edit, max_tokens=max_tokens, batching=batching, progress=progress
        )
        ends, arms = model.end_tokens, replies if edit else [replies]
        return [[[token for token in reply if token not in ends] for reply in arm] for arm in arms]
