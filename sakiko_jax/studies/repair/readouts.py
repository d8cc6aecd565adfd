"""Readouts: how the decision that a model makes on a row is read.

Both give each action a score, and the decision is the action with the highest. They serve the
paper's preset. `sakiko repair` keeps whole replies instead, in `agent/answers.py`.
"""

import abc
import dataclasses
from collections.abc import Sequence
from typing import ClassVar, Self

import numpy as np
from jaxtyping import Float
from ml_collections import FrozenConfigDict
from typing_extensions import override

from sakiko_jax.backends.interface import LanguageModel
from sakiko_jax.chat import parsers
from sakiko_jax.chat.actions import UNPARSED
from sakiko_jax.data.decisions import Decision
from sakiko_jax.engine.scoring import Point
from sakiko_jax.errors import InputError
from sakiko_jax.interventions import Edit, Edits
from sakiko_jax.studies import replies
from sakiko_jax.studies.checkpointing import Checkpointed
from sakiko_jax.studies.examples import Example
from sakiko_jax.studies.scored_actions import CandidateTexts

Scores = Float[np.ndarray, "rows K"]
Activations = Float[np.ndarray, "rows D"]


class Readout(abc.ABC):
    """One way to read decisions. K is the number of `readout.actions`.

    Attributes:
      IS_CONTINUOUS: Whether its scores move smoothly with an edit. Only then is there a gradient,
        a margin to shift, or rounding to allow for in the zero arm.
    """

    IS_CONTINUOUS: ClassVar[bool]

    @classmethod
    @abc.abstractmethod
    def of(
        cls, settings: FrozenConfigDict, model: LanguageModel, decisions: Sequence[Decision]
    ) -> Self:
        """Prepares to read these rows.

        Args:
          settings: The config's `readout` section, with its actions filled in.
          model: That decides.
          decisions: Every row.

        Raises:
          InputError: If the settings do not suit the rows or the parser.
        """

    @property
    def shared_candidates(self) -> dict[str, str]:
        """By action, the text that is scored for rows that bring none."""
        return {}

    @property
    def longest_reply(self) -> int:
        """How many tokens the model may write after a prompt."""
        return 0

    @abc.abstractmethod
    def candidates(self, decision: Decision) -> list[list[int]]:
        """The token ids that are scored for each of a row's K actions."""

    @abc.abstractmethod
    def unedited(
        self,
        title: str,
        rows: Sequence[Example],
        points: Sequence[Point],
        checkpointed: Checkpointed,
    ) -> tuple[Scores, list[Activations]]:
        """Reads the baseline.

        Args:
          title: Of the progress bar.
          rows: To decide on.
          points: At which to read each prompt's last token.
          checkpointed: The model, and where its work is kept.

        Returns:
          The scores, `[rows, K]`, and the activations at each point, `[rows, D]`.
        """

    @abc.abstractmethod
    def edited(
        self,
        title: str,
        rows: Sequence[Example],
        edit: Edit | list[Edit],
        checkpointed: Checkpointed,
    ) -> Float[np.ndarray, "arms rows K"]:
        """Reads the decisions under an edit.

        Args:
          title: Of the progress bar.
          rows: To decide on.
          edit: Or several that apply together, with an arm axis on each direction and strength.
          checkpointed: The model, and where its work is kept.

        Returns:
          The scores, `[arms, rows, K]`.
        """


@dataclasses.dataclass(frozen=True)
class Scored(Readout):
    """An action's score is the mean log-probability of a reply that takes it, its *candidate*.

    Attributes:
      texts: Finds each row's candidates.
    """

    IS_CONTINUOUS = True

    texts: CandidateTexts

    @override
    @classmethod
    def of(
        cls, settings: FrozenConfigDict, model: LanguageModel, decisions: Sequence[Decision]
    ) -> Self:
        return cls(CandidateTexts.of(settings, model, decisions))

    @property
    @override
    def shared_candidates(self) -> dict[str, str]:
        return self.texts.shared

    @override
    def candidates(self, decision: Decision) -> list[list[int]]:
        return self.texts.token_ids(decision)

    @override
    def unedited(
        self,
        title: str,
        rows: Sequence[Example],
        points: Sequence[Point],
        checkpointed: Checkpointed,
    ) -> tuple[Scores, list[Activations]]:
        return checkpointed.baseline(title, [row.encoded for row in rows], points)

    @override
    def edited(
        self,
        title: str,
        rows: Sequence[Example],
        edit: Edit | list[Edit],
        checkpointed: Checkpointed,
    ) -> Float[np.ndarray, "arms rows K"]:
        return checkpointed.edited(title, [row.encoded for row in rows], [edit])[0]


@dataclasses.dataclass(frozen=True)
class Generated(Readout):
    """The model writes a greedy reply. The action that a parser reads in it scores 1, the rest 0.

    Attributes:
      settings: The config's `readout` section.
      parser: That it names.
    """

    IS_CONTINUOUS = False

    settings: FrozenConfigDict
    parser: parsers.Parser

    @override
    @classmethod
    def of(
        cls, settings: FrozenConfigDict, model: LanguageModel, decisions: Sequence[Decision]
    ) -> Self:
        parser = parsers.find(settings.parser)
        for action in (*parser.actions, UNPARSED):
            if action not in settings.actions:
                raise InputError(
                    f"With this readout.parser, readout.actions must include {action!r}."
                )
        return cls(settings, parser)

    @property
    @override
    def longest_reply(self) -> int:
        return self.settings.max_tokens

    @override
    def candidates(self, decision: Decision) -> list[list[int]]:
        return [[] for _ in self.settings.actions]

    @override
    def unedited(
        self,
        title: str,
        rows: Sequence[Example],
        points: Sequence[Point],
        checkpointed: Checkpointed,
    ) -> tuple[Scores, list[Activations]]:
        (scores,) = self._scores(title, rows, None, checkpointed)
        prompts = [row.encoded for row in rows]
        return scores, checkpointed.activations(f"{title}: activations", prompts, points)

    @override
    def edited(
        self,
        title: str,
        rows: Sequence[Example],
        edit: Edit | list[Edit],
        checkpointed: Checkpointed,
    ) -> Float[np.ndarray, "arms rows K"]:
        return self._scores(title, rows, edit, checkpointed)

    def _scores(
        self, title: str, rows: Sequence[Example], edit: Edits, checkpointed: Checkpointed
    ) -> Float[np.ndarray, "arms rows K"]:
        actions = self.settings.actions

        def grade(row: int, text: str) -> str:
            action = self.parser.read(text, rows[row].decision.tool_names)
            if action not in actions:
                raise InputError(f"The parser gave {action!r}, which is not in readout.actions.")
            return action

        prompts = [row.encoded.prompt for row in rows]
        written = replies.generate(checkpointed, title, prompts, self.longest_reply, edit, grade)
        taken = [[actions.index(reply.action) for reply in arm] for arm in written]
        return np.eye(len(actions), dtype=np.float32)[np.array(taken)]


READOUTS: dict[str, type[Readout]] = {"scored": Scored, "generated": Generated}


def readout_for(config: FrozenConfigDict) -> type[Readout]:
    """Replies are generated if the config names a parser to read them, and else scored."""
    return READOUTS["generated" if config.readout.parser else "scored"]
