"""The one way in which studies generate replies, keep them, and read the action that they take.

Replies are kept in checkpoints as token ids, and decoded and graded on the way out. So a resumed
run writes none twice, and a grader is no part of a checkpoint's key.
"""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from sakiko_jax.backends.interface import LanguageModel
from sakiko_jax.engine.scoring import Progress
from sakiko_jax.interventions import Edits, as_edits
from sakiko_jax.runs.checkpoints import Arrays
from sakiko_jax.studies.checkpointing import Checkpointed, Encoded, fingerprint

COMPLETE, REFUSED, EMPTY, CUT_OFF = "complete", "refused", "empty", "cut off"
NO_TOKEN = -1  # Pads kept replies to one length.

Grader = Callable[[int, str], str]
"""From a row's index and a reply's text to the action that the reply takes."""


class Reply(NamedTuple):
    """What a model wrote for one row.

    Attributes:
      text: With no end token.
      status: `COMPLETE`, `EMPTY`, `CUT_OFF` at the limit of tokens, or `REFUSED` by an endpoint.
      action: What a grader read in it; empty if there was none.
      tokens: Its ids, if it was written here.
      logits: Of each of those tokens, where they were kept.
    """

    text: str
    status: str
    action: str = ""
    tokens: Sequence[int] = ()
    logits: Sequence[float] = ()

    @classmethod
    def of(cls, text: str | None, cut_off: bool = False) -> "Reply":
        """A reply from its text alone. Half of a character, from text cut short, becomes "?"."""
        whole = (text or "").encode(errors="replace").decode()
        return cls(whole, CUT_OFF if cut_off else COMPLETE if whole.strip() else EMPTY)

    @property
    def cut_off(self) -> bool:
        """Whether it reached the limit of tokens before the model ended it."""
        return self.status == CUT_OFF


def generate(
    checkpointed: Checkpointed,
    title: str,
    prompts: Sequence[list[int]],
    max_tokens: int,
    edit: Edits = None,
    grade: Grader | None = None,
) -> list[list[Reply]]:
    """Writes greedy replies in resumable pieces, and grades them.

    Args:
      checkpointed: The model, and where its work is kept.
      title: Of the progress bar. The same prompts under another title are written again.
      prompts: Token ids for each row.
      max_tokens: Where a reply is cut off.
      edit: As for `LanguageModel.generate`.
      grade: Gives each reply's `action`.

    Returns:
      The replies, by arm and then by row.
    """
    model, edits = checkpointed.model, as_edits(edit)
    arms = len(edits[0].strength) if edits else 1

    def compute(part: list[Encoded], progress: Progress) -> Arrays:
        written = model.generate([row.prompt for row in part], edit, max_tokens, progress)
        kept = [[padded(tokens, max_tokens) for tokens in arm] for arm in written]
        return {"tokens": np.array(kept).swapaxes(0, 1)}

    rows = [Encoded(prompt, []) for prompt in prompts]
    key = [title, fingerprint(edit) if edit else None, max_tokens]
    tokens = checkpointed.by_rows(title, rows, key, compute, extra=max_tokens * arms)["tokens"]

    def graded(row: int, arm: int) -> Reply:
        reply = decoded(model, unpadded(tokens[row, arm]), max_tokens)
        return reply._replace(action=grade(row, reply.text)) if grade else reply

    return [[graded(row, arm) for row in range(len(rows))] for arm in range(arms)]


def decoded(
    model: LanguageModel, tokens: Sequence[int], max_tokens: int, end_tokens: Collection[int] = ()
) -> Reply:
    """A reply from its tokens, before it is graded.

    Args:
      model: That wrote it.
      tokens: What was written.
      max_tokens: The limit under which it was written.
      end_tokens: If the last token is one of these, the model ended the reply, and it is not text.
    """
    ended = bool(tokens) and tokens[-1] in end_tokens
    text = model.decode(tokens[: len(tokens) - ended])
    return Reply.of(text, cut_off=not ended and len(tokens) == max_tokens)._replace(tokens=tokens)


def padded(tokens: Sequence[int], length: int) -> Int[np.ndarray, " length"]:
    """A reply's tokens as they are kept, with `NO_TOKEN` after them."""
    return np.array([*tokens, *[NO_TOKEN] * (length - len(tokens))], np.int32)


def unpadded(kept: Int[np.ndarray, " length"]) -> list[int]:
    """The inverse of `padded`."""
    return kept[kept != NO_TOKEN].tolist()
