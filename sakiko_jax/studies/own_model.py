"""Someone else's JAX model as the subject of a study."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from jaxtyping import ArrayLike, Float
from ml_collections import FrozenConfigDict

from sakiko_jax.data.chat import Message, Tool
from sakiko_jax.engine.request import Candidates, Prompts
from sakiko_jax.engine.scoring import Captures, Point, Progress
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import Edit, Edits, as_edits
from sakiko_jax.models.model import Model
from sakiko_jax.studies.subject import Identity, Ported, Subject


class Auditable(Protocol):
    """What `run` needs of a model. Each method means what the function of its name does.

    `revision` must change with the weights, and `max_length` bounds a prompt with its reply.
    """

    name: str
    revision: str
    dtype: str
    layers: int
    width: int
    max_length: int

    def encode(self, messages: Sequence[Message], tools: Sequence[Tool]) -> list[int]: ...

    def tokenize(self, text: str) -> list[int]: ...

    def decode(self, ids: Sequence[int]) -> str: ...

    def call_text(self, name: str, arguments: Any) -> str: ...

    def score(self, prompts: Prompts, candidates: Candidates, edit: Edits) -> ArrayLike:
        """`[rows, K]` with no edit. Edits always have an arm axis: `[arms, rows, K]`."""

    def capture(self, prompts: Prompts, points: Sequence[Point], last: int) -> Captures: ...

    def gradient(
        self, prompts: Prompts, candidates: Candidates, weights: ArrayLike, site: str, layer: int
    ) -> ArrayLike: ...

    def generate(self, prompts: Prompts, edit: Edit | None, max_tokens: int) -> list:
        """Greedy replies with no end token, by row; with an edit, by arm and then by row."""


_NEEDED = (*Auditable.__annotations__, "encode")


def subject_for(config: FrozenConfigDict, model: Any) -> Subject:
    if model is None or isinstance(model, Model):
        return Ported(config, model)
    return model if isinstance(model, Ported) else Guest(model)


@dataclasses.dataclass(frozen=True)
class _Encoder:
    model: Auditable

    def describe(self) -> dict[str, str]:
        return {}

    def prompt_ids(self, messages: Sequence[Message], tools: Sequence[Tool]) -> list[int]:
        return [int(token) for token in self.model.encode(messages, tools)]

    def text_ids(self, text: str) -> list[int]:
        return [int(token) for token in _method(self.model, "tokenize")(text)]

    def reply_text(self, ids: Sequence[int]) -> str:
        return _method(self.model, "decode")(ids)

    def call_text(self, name: str, arguments: Any) -> str:
        if not hasattr(self.model, "call_text"):
            raise InputError("the model has no `call_text`, so give that reply in the config")
        return self.model.call_text(name, arguments)


class Guest:
    """Fills in the rest of what a study uses. Methods that a study never calls may be missing."""

    wave_tokens = 8192

    def __init__(self, model: Auditable) -> None:
        if missing := [name for name in _NEEDED if not hasattr(model, name)]:
            raise InputError(
                f"The model lacks {', '.join(missing)}. Give one from `load` or `adapt`, or an "
                "object with the members of `Auditable`."
            )
        self._model, self.encoder = model, _Encoder(model)
        sizes = model.layers, model.width, model.max_length, 0, model.max_length
        names = model.name, model.revision, np.dtype(model.dtype).name
        self.identity = Identity(*names, *sizes, experts=(0,) * model.layers)

    def score_each(
        self, prompts: Prompts, candidates: Candidates, edits: Sequence[Edits], progress: Progress
    ) -> Iterator[tuple[int, Float[np.ndarray, "arms rows K"]]]:
        for i, edit in enumerate(edits):
            shape = len(as_edits(edit)[0].strength), len(prompts), len(candidates[0])
            yield (
                i,
                _shaped("score", _method(self._model, "score")(prompts, candidates, edit), shape),
            )
            progress(1 / len(edits))

    def score_and_capture(
        self,
        prompts: Prompts,
        candidates: Candidates,
        points: Sequence[Point],
        last: int,
        progress: Progress,
    ) -> tuple[Float[np.ndarray, "rows K"], Captures]:
        shape = len(prompts), len(candidates[0])
        scores = _shaped("score", _method(self._model, "score")(prompts, candidates, None), shape)
        captures = self.capture(prompts, points, last) if points else {}
        progress(1)
        return scores, captures

    def capture(self, prompts: Prompts, points: Sequence[Point], last: int) -> Captures:
        found = _method(self._model, "capture")(prompts, points, last)
        return {p: _shaped("capture", found[p], (len(prompts), self._model.width)) for p in points}

    def gradient(
        self,
        prompts: Prompts,
        candidates: Candidates,
        weights: Float[np.ndarray, " K"],
        point: Point,
        progress: Progress,
    ) -> Float[np.ndarray, "rows D"]:
        table = np.broadcast_to(weights, (len(prompts), len(weights)))
        pulls = _method(self._model, "gradient")(prompts, candidates, table, *point)
        progress(1)
        return _shaped("gradient", pulls, (len(prompts), self._model.width))

    def generate(
        self, prompts: Prompts, edit: Edit | None, max_tokens: int, progress: Progress
    ) -> list[list[list[int]]]:
        replies = _method(self._model, "generate")(prompts, edit, max_tokens)
        progress(1)
        return replies if edit else [replies]

    def forecast(self, prompts: Prompts, candidates: Candidates, arms: Mapping[int, float]) -> None:
        return None


def _method(model: Auditable, name: str) -> Any:
    if not hasattr(model, name):
        raise InputError(f"This study needs the model to have a method `{name}`.")
    return getattr(model, name)


def _shaped(method: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    if np.shape(values) != shape:
        raise InputError(f"The model's `{method}` gave shape {np.shape(values)}, not {shape}.")
    return np.asarray(values, np.float32)
