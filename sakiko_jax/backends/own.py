"""A JAX model that the user brings: what it must offer, and its `LanguageModel`."""

from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from jaxtyping import ArrayLike, Float
from typing_extensions import override

from sakiko_jax.backends.interface import Identity, LanguageModel
from sakiko_jax.backends.ported import PortedModel
from sakiko_jax.chat.messages import Message, Tool
from sakiko_jax.engine.batching import Batching
from sakiko_jax.engine.request import Candidates, Prompts
from sakiko_jax.engine.scoring import Captures, Point, Progress
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import Edit, Edits, as_edits
from sakiko_jax.models.model import Model


class Auditable(Protocol):
    """What `run` needs of a model of your own. `adapt` builds one from a forward function.

    The attributes and `encode` are always needed. A method that a study never calls may be left
    out, and a study that needs it says so.

    Attributes:
      name: For reports.
      revision: Any text that changes whenever the weights do. It is part of the plan.
      dtype: Of the weights, such as "float32".
      layers: How many blocks can be edited.
      width: Of the activations there.
      max_length: The most tokens that a prompt and its reply may have.
    """

    name: str
    revision: str
    dtype: str
    layers: int
    width: int
    max_length: int

    def encode(self, messages: Sequence[Message], tools: Sequence[Tool]) -> list[int]:
        """OpenAI-style messages and tools as a prompt, which ends where the reply begins."""

    def tokenize(self, text: str) -> list[int]:
        """Part of a reply as token ids, with no special tokens added."""

    def decode(self, ids: Sequence[int]) -> str:
        """A reply's token ids as text, with any special tokens that open a tool call."""

    def call_text(self, name: str, arguments: Any) -> str:
        """A call to the tool `name` with these `arguments`, as the model writes it."""

    def score(self, prompts: Prompts, candidates: Candidates, edit: Edits) -> ArrayLike:
        """Each candidate's mean log-probability, as `sj.score` gives it.

        Args:
          prompts: Token ids for each row.
          candidates: K lists of token ids for each row.
          edit: None, or edits that all have an arm axis.

        Returns:
          `[rows, K]` with no edit, and `[arms, rows, K]` with one.
        """

    def capture(self, prompts: Prompts, points: Sequence[Point], last: int) -> Captures:
        """Unedited activations, as `sj.capture` gives them.

        Args:
          prompts: Token ids for each row.
          points: Each is a site and a layer.
          last: How many of each prompt's final tokens to average.

        Returns:
          `[rows, D]` for each point.
        """

    def gradient(
        self, prompts: Prompts, candidates: Candidates, weights: ArrayLike, site: str, layer: int
    ) -> ArrayLike:
        """Each row's gradient with respect to an added vector, as `sj.gradient` gives it.

        Args:
          prompts: Token ids for each row.
          candidates: K lists of token ids for each row.
          weights: Of the candidates' scores, `[rows, K]`.
          site: Where in the block the vector is added.
          layer: Which block.

        Returns:
          `[rows, D]`.
        """

    def generate(self, prompts: Prompts, edit: Edit | None, max_tokens: int) -> list:
        """Greedy replies, with no end token.

        Args:
          prompts: Token ids for each row.
          edit: None, or an edit with an arm axis.
          max_tokens: Where a reply is cut off.

        Returns:
          Token ids by row; with an edit, by arm and then by row.
        """


_ALWAYS_NEEDED = (*Auditable.__annotations__, "encode")


def as_language_model(model: Any, batching: Batching = Batching()) -> LanguageModel:
    """Gives any model that a user may pass the one interface that the package uses.

    Args:
      model: From `load` or `adapt`, or an `Auditable`.
      batching: For a model from `load`.

    Raises:
      InputError: If it lacks a member that every `Auditable` needs.
    """
    if isinstance(model, LanguageModel):
        return model
    return PortedModel.loaded(model, batching) if isinstance(model, Model) else OwnModel(model)


class OwnModel(LanguageModel):
    """An `Auditable` as a `LanguageModel`. It checks the shape of everything that comes back."""

    def __init__(self, model: Auditable) -> None:
        if missing := [name for name in _ALWAYS_NEEDED if not hasattr(model, name)]:
            raise InputError(
                f"The model lacks {', '.join(missing)}. Give one from `load` or `adapt`, or an "
                "object with the members of `Auditable`."
            )
        self._model = model

    @property
    @override
    def identity(self) -> Identity:
        model = self._model
        return Identity(
            name=model.name,
            revision=model.revision,
            dtype=np.dtype(model.dtype).name,
            layers=model.layers,
            width=model.width,
            max_length=model.max_length,
            vocab=0,
            short_length=model.max_length,
            experts=(0,) * model.layers,
        )

    @property
    @override
    def wave_tokens(self) -> int:
        return 8192

    @override
    def rendering(self) -> dict[str, str]:
        return {}

    @override
    def encode(self, messages: Sequence[Message], tools: Sequence[Tool]) -> list[int]:
        return [int(token) for token in self._model.encode(messages, tools)]

    @override
    def tokenize(self, text: str) -> list[int]:
        return [int(token) for token in self._method("tokenize")(text)]

    @override
    def decode(self, ids: Sequence[int]) -> str:
        return self._method("decode")(ids)

    @override
    def call_text(self, name: str, arguments: Any) -> str:
        if not hasattr(self._model, "call_text"):
            raise InputError("the model has no `call_text`, so give that reply in the config")
        return self._model.call_text(name, arguments)

    @override
    def score_each(
        self, prompts: Prompts, candidates: Candidates, edits: Sequence[Edits], progress: Progress
    ) -> Iterator[tuple[int, Float[np.ndarray, "arms rows K"]]]:
        for index, edit in enumerate(edits):
            shape = len(as_edits(edit)[0].strength), len(prompts), len(candidates[0])
            scores = self._method("score")(prompts, candidates, edit)
            yield index, _with_shape("score", scores, shape)
            progress(1 / len(edits))

    @override
    def score_and_capture(
        self,
        prompts: Prompts,
        candidates: Candidates,
        points: Sequence[Point],
        last: int,
        progress: Progress,
    ) -> tuple[Float[np.ndarray, "rows K"], Captures]:
        shape = len(prompts), len(candidates[0])
        scores = _with_shape("score", self._method("score")(prompts, candidates, None), shape)
        captures = self.capture(prompts, points, last) if points else {}
        progress(1)
        return scores, captures

    @override
    def capture(self, prompts: Prompts, points: Sequence[Point], last: int) -> Captures:
        captures, shape = self._method("capture")(prompts, points, last), self._per_row(prompts)
        return {point: _with_shape("capture", captures[point], shape) for point in points}

    @override
    def gradient(
        self,
        prompts: Prompts,
        candidates: Candidates,
        weights: Float[np.ndarray, " K"],
        point: Point,
        progress: Progress,
    ) -> Float[np.ndarray, "rows D"]:
        by_row = np.broadcast_to(weights, (len(prompts), len(weights)))
        gradients = self._method("gradient")(prompts, candidates, by_row, *point)
        progress(1)
        return _with_shape("gradient", gradients, self._per_row(prompts))

    @override
    def generate(
        self, prompts: Prompts, edit: Edits, max_tokens: int, progress: Progress
    ) -> list[list[list[int]]]:
        replies = self._method("generate")(prompts, edit, max_tokens)
        progress(1)
        return [[reply[:max_tokens] for reply in arm] for arm in (replies if edit else [replies])]

    def _per_row(self, prompts: Prompts) -> tuple[int, int]:
        return len(prompts), self._model.width

    def _method(self, name: str) -> Any:
        if not hasattr(self._model, name):
            raise InputError(f"This study needs the model to have a method `{name}`.")
        return getattr(self._model, name)


def _with_shape(method: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    if np.shape(values) != shape:
        raise InputError(f"The model's `{method}` gave shape {np.shape(values)}, not {shape}.")
    return np.asarray(values, np.float32)
