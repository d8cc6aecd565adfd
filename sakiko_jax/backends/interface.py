"""What a study or an artifact can ask of a model."""

import abc
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from sakiko_jax.chat.messages import Message, Tool
from sakiko_jax.engine import generation
from sakiko_jax.engine.request import Candidates, Prompts
from sakiko_jax.engine.scoring import Captures, Point, Progress
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import Edits


@dataclasses.dataclass(frozen=True)
class Identity:
    """What a plan records of a model.

    Attributes:
      name: Its hub name, or words that stand for a local folder, whose path is no part of a plan.
      revision: The hub's commit, or a hash of the weights.
      dtype: Of the weights.
      layers: How many blocks it has.
      width: Of its residual stream.
      max_length: The most tokens that a prompt and its reply may have.
      vocab: The size of its vocabulary; 0 if unknown.
      short_length: The length beyond which it changes its position encoding, as in `Spec`.
      experts: How many each layer has; 0 for a dense layer.
    """

    name: str
    revision: str
    dtype: str
    layers: int
    width: int
    max_length: int
    vocab: int
    short_length: int
    experts: tuple[int, ...]

    def no_room(self, length: int, max_tokens: int) -> str | None:
        """Why a prompt of `length` tokens has no room for a reply of `max_tokens`; else None."""
        return generation.no_room(length, max_tokens, self.short_length, self.max_length)

    def check_width(self, name: str, width: int) -> None:
        """Raises InputError, naming the file `name`, unless its vectors' `width` is the model's."""
        if width != self.width:
            raise InputError(f"{name} has width {width}, and the model has width {self.width}.")


class Forecast(NamedTuple):
    """What some scoring will cost.

    Attributes:
      tokens: How many are computed, once prefixes are shared.
      seconds: On this machine, without compiling.
      peak_bytes: On each device.
    """

    tokens: int
    seconds: float
    peak_bytes: int


class LanguageModel(abc.ABC):
    """A model as every study sees it: text to tokens, and passes with or without edits.

    `PortedModel` runs a Hugging Face model on this package's engine, and `OwnModel` wraps a user's
    `Auditable`. Prompts and candidates are token ids. Each `progress` is called with the share of
    the work that has just finished.
    """

    @property
    @abc.abstractmethod
    def identity(self) -> Identity:
        """What a plan records of the model."""

    @property
    @abc.abstractmethod
    def wave_tokens(self) -> int:
        """How many tokens of rows keep every device busy."""

    @abc.abstractmethod
    def rendering(self) -> dict[str, str]:
        """The choices that applying the chat template has needed so far, for a plan to record."""

    @abc.abstractmethod
    def encode(self, messages: Sequence[Message], tools: Sequence[Tool]) -> list[int]:
        """A conversation and the tools on offer as a prompt, which ends where the reply begins."""

    @abc.abstractmethod
    def tokenize(self, text: str) -> list[int]:
        """Part of a reply as token ids, with no special tokens added."""

    @abc.abstractmethod
    def decode(self, ids: Sequence[int]) -> str:
        """A reply's text. Special tokens are kept, since some open a tool call."""

    @abc.abstractmethod
    def call_text(self, name: str, arguments: Any) -> str:
        """A call to the tool `name` as this model writes it, with no end token."""

    @abc.abstractmethod
    def score_each(
        self, prompts: Prompts, candidates: Candidates, edits: Sequence[Edits], progress: Progress
    ) -> Iterator[tuple[int, Float[np.ndarray, "arms rows K"]]]:
        """Scores candidates under each of several edits, each applied alone.

        Args:
          prompts: One for each row.
          candidates: K replies for each row.
          edits: Each has an arm axis on its direction and strength.
          progress: As in the class.

        Yields:
          An edit's index and its candidates' mean log-probabilities, in any order of edits.
        """

    @abc.abstractmethod
    def score_and_capture(
        self,
        prompts: Prompts,
        candidates: Candidates,
        points: Sequence[Point],
        last: int,
        progress: Progress,
    ) -> tuple[Float[np.ndarray, "rows K"], Captures]:
        """Unedited scores, and what `capture` gives, from one pass where the model allows it.

        Args:
          prompts: One for each row.
          candidates: K replies for each row.
          points: Each is a site and a layer. There may be none.
          last: How many of each prompt's final tokens to average.
          progress: As in the class.

        Returns:
          The candidates' mean log-probabilities `[rows, K]`, and `[rows, D]` for each point.
        """

    @abc.abstractmethod
    def capture(self, prompts: Prompts, points: Sequence[Point], last: int) -> Captures:
        """Reads unedited activations.

        Args:
          prompts: One for each row.
          points: Each is a site and a layer.
          last: How many of each prompt's final tokens to average.

        Returns:
          `[rows, D]` for each point.
        """

    @abc.abstractmethod
    def gradient(
        self,
        prompts: Prompts,
        candidates: Candidates,
        weights: Float[np.ndarray, " K"],
        point: Point,
        progress: Progress,
    ) -> Float[np.ndarray, "rows D"]:
        """Each row's gradient of its weighted scores, with respect to a vector added at `point`.

        Args:
          prompts: One for each row.
          candidates: K replies for each row.
          weights: Of the candidates' scores, `[K]`.
          point: The site and layer at which the vector is added, at every position.
          progress: As in the class.

        Returns:
          The gradients at a vector of zero, `[rows, D]`.
        """

    @abc.abstractmethod
    def generate(
        self, prompts: Prompts, edit: Edits, max_tokens: int, progress: Progress
    ) -> list[list[list[int]]]:
        """Writes greedy replies.

        Args:
          prompts: One for each row.
          edit: With an arm axis. None stands for one unedited arm. Only a `PortedModel` takes
            several, which it applies together.
          max_tokens: Where a reply is cut off.
          progress: As in the class.

        Returns:
          Token ids by arm and row, with no end tokens.
        """

    def forecast(
        self, prompts: Prompts, candidates: Candidates, arms: Mapping[int, float]
    ) -> Forecast | None:
        """What scoring will cost, worked out without the weights.

        Args:
          prompts: One for each row.
          candidates: K replies for each row.
          arms: How many edited passes start at each layer, beyond one unedited pass.

        Returns:
          None for a model whose cost cannot be told.
        """
        return None


def ignore_progress(share: float) -> None:
    """A `progress` for work that is too short to report."""
