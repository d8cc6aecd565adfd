"""Reads decisions from free generation: the action taken scores 1, and the others 0."""

from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from jaxtyping import Float
from ml_collections import FrozenConfigDict

from sakiko_jax.backends.interface import LanguageModel
from sakiko_jax.chat import parsers
from sakiko_jax.engine.request import Candidates, Prompts
from sakiko_jax.engine.scoring import Captures, Point, Progress
from sakiko_jax.errors import InputError


class Generated:
    """Stands in for a subject, so that the rest of the protocol needs no second form."""

    def __init__(self, model: LanguageModel, readout: FrozenConfigDict) -> None:
        self.identity = model.identity
        self._model = model
        self._readout, self._read = readout, parsers.find(readout.parser)

    def parser_hash(self) -> str | None:
        """Of the file that holds a user's parser, which is part of the plan."""
        return parsers.source_hash(self._readout.parser)

    @property
    def wave_tokens(self) -> int:
        return self._model.wave_tokens

    def score_each(
        self, prompts: Prompts, candidates: Candidates, edits: Sequence[Any], progress: Progress
    ) -> Iterator[tuple[int, Float[np.ndarray, "arms rows K"]]]:
        for i, edit in enumerate(edits):
            replies = self._model.generate(
                prompts, edit, self._readout.max_tokens, lambda share: progress(share / len(edits))
            )
            yield i, np.array([self._scores(arm) for arm in replies])

    def score_and_capture(
        self,
        prompts: Prompts,
        candidates: Candidates,
        points: Sequence[Point],
        last: int,
        progress: Progress,
    ) -> tuple[Float[np.ndarray, "rows K"], Captures]:
        (replies,) = self._model.generate(prompts, None, self._readout.max_tokens, progress)
        return self._scores(replies), self._model.capture(prompts, points, last)

    def gradient(self, *_: object) -> NoReturn:
        raise InputError("A generated decision has no gradient.")

    def _scores(self, replies: list[list[int]]) -> Float[np.ndarray, "rows K"]:
        actions = self._readout.actions
        taken = [self._read(self._model.decode(reply)) for reply in replies]
        if unknown := [action for action in taken if action not in actions]:
            raise InputError(f"The parser gave {unknown[0]!r}, which is not in readout.actions.")
        return np.eye(len(actions), dtype=np.float32)[[actions.index(a) for a in taken]]
